"""Opens gRPC channels to a daemon. A channel sends its token with every request, and uses TLS off this machine.

An address may be a list, separated by commas, of daemons that share a store. The channel then follows the active one.
"""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import grpc

from chidori_client._process import note_grpc_use, refuse_unsafe_fork
from chidori_client.errors import DaemonUnavailable
from chidori_proto.discovery import is_loopback

if TYPE_CHECKING:  # Few clients have several addresses, and every command would pay for the import.
    from chidori_client._net.tracker import Tracker

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # A restarted daemon is back within a second; gRPC's own backoff would wait far longer.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
# A daemon that is frozen, or whose machine is gone, closes no connection. A load balancer may have another by now.
_TCP_OPTIONS = [
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.min_reconnect_backoff_ms", 5000),  # Despite its name, this limits how long an attempt to connect may take.
]


def split(address: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, address.split(",")))))


def is_local(address: str) -> bool:
    return all(each.startswith("unix:") or is_loopback(each.rpartition(":")[0]) for each in split(address))


def choose_daemon(address: str) -> None:
    """Of several daemons, find the one at which the next channel starts. This may block for a second."""
    if "," in address:
        _tracker(address).refresh()


def blocking(address: str, token: str = "") -> grpc.Channel:
    open_one = partial(_open, grpc, token=lambda: token)
    if "," not in address:
        return cast(grpc.Channel, open_one(address))
    from chidori_client._net.following_channels import BlockingChannel

    choose_daemon(address)
    return cast(grpc.Channel, BlockingChannel(_tracker(address), open_one))


def asynchronous(address: str, token: Callable[[], str]) -> grpc.aio.Channel:
    """Open an asyncio channel. `token` is called for each request, since the token may become known only later."""
    open_one = partial(_open, grpc.aio, token=token)
    if "," not in address:
        return cast(grpc.aio.Channel, open_one(address))
    from chidori_client._net.following_channels import AsyncChannel

    return cast(grpc.aio.Channel, AsyncChannel(_tracker(address), open_one))


@cache
def _tracker(address: str) -> "Tracker":
    """All the channels of a process share one tracker, so that they agree and the daemons get few checks."""
    from chidori_client._net.tracker import Tracker

    return Tracker(split(address), partial(_open_without_token, grpc))


def _open(module: Any, address: str, token: Callable[[], str]) -> Any:
    channel = _open_without_token(module, address)
    # gRPC sends call credentials only over TLS, and an interceptor would be slower than wrapping the methods.
    for kind in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
        setattr(channel, kind, partial(_with_token, getattr(channel, kind), token))
    return channel


def _open_without_token(module: Any, address: str) -> Any:
    refuse_unsafe_fork()
    note_grpc_use()
    # gRPC reads this as it starts. Its fork handlers sometimes abort a child, even one that never uses gRPC.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    options = _OPTIONS if address.startswith("unix:") else _OPTIONS + _TCP_OPTIONS
    if is_local(address):
        return module.insecure_channel(address, options)
    return module.secure_channel(address.removeprefix("tls://"), grpc.ssl_channel_credentials(_roots()), options)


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
