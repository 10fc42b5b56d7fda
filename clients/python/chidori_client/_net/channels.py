"""Opens gRPC channels to a daemon. A channel sends its token with every request, and uses TLS off this machine."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import grpc

from chidori_client._process import note_grpc_use, refuse_unsafe_fork
from chidori_client.errors import DaemonUnavailable
from chidori_proto.discovery import is_loopback

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # A restarted daemon is back within a second; gRPC's own backoff would wait far longer.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]


def is_local(address: str) -> bool:
    return address.startswith("unix:") or is_loopback(address.rpartition(":")[0])


def blocking(address: str, token: str = "") -> grpc.Channel:
    return cast(grpc.Channel, _open(grpc, address, lambda: token))


def asynchronous(address: str, token: Callable[[], str]) -> grpc.aio.Channel:
    """Open an asyncio channel. `token` is called for each request, since the token may become known only later."""
    return cast(grpc.aio.Channel, _open(grpc.aio, address, token))


def _open(module: Any, address: str, token: Callable[[], str]) -> Any:
    refuse_unsafe_fork()
    note_grpc_use()
    # gRPC reads this as it starts. Its fork handlers sometimes abort a child, even one that never uses gRPC.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    if is_local(address):
        channel = module.insecure_channel(address, _OPTIONS)
    else:
        channel = module.secure_channel(
            address.removeprefix("tls://"), grpc.ssl_channel_credentials(_roots()), _OPTIONS
        )
    # gRPC sends call credentials only over TLS, and an interceptor would be slower than wrapping the methods.
    for kind in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
        setattr(channel, kind, partial(_with_token, getattr(channel, kind), token))
    return channel


def _with_token(method_of: Callable[..., Any], token: Callable[[], str], *args: Any, **kwargs: Any) -> Any:
    method = method_of(*args, **kwargs)

    def call(*args: Any, **options: Any) -> Any:
        if known := token():
            options.setdefault("metadata", (("authorization", f"Bearer {known}"),))
        return method(*args, **options)

    return call


def _roots() -> bytes | None:
    path = os.environ.get("CHIDORI_CA")
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise DaemonUnavailable(f"cannot read CHIDORI_CA, {path}: {error.strerror}") from None
