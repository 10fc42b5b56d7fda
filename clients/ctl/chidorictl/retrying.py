"""Getting a command's requests through a restart of the daemon or a failover, without doing anything twice."""

import math
import sys
import time
from collections.abc import Callable
from functools import partialmethod
from typing import Any

import grpc

from chidori_client.errors import DaemonUnavailable
from chidori_client.tooling import Daemon, error_from_rpc, is_daemon_lost
from chidori_proto.release import VERSION
from chidori_proto.v1.host_call_pb2 import HelloRequest
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub
from chidorictl.views.output import say

_LONGEST_OUTAGE_S = 20
_RETRY_S = 0.1
_FIRST_CONTACT_S = 2  # An address that has never answered may be wrong, so it is not tried for long.
_STILL_THERE_S = 0.5
_EXPLAIN_AFTER_S = 3

# Sending one of these twice does no harm. The commands give each `Signal` a key.
_SAFE_TO_REPEAT = frozenset(
    {"Blame", "Commits", "Compare", "CompleteId", "Diff", "Get", "GetSource", "ReadOutput", "Records", "Sandbox"}
    | {"CheckDatabase", "Show", "Stats", "Status", "CreateSignInLink", "Pause", "PauseSchedule", "Signal", "Upload"}
)
# An ask's timeout shrinks with each try, and a person's decision is asked for again only if its wait is still open.
_RETRIED_BY_CALLER = frozenset({"Ask", "Answer", "Approve"})

_STOPPED = "the daemon has stopped; its runs go on after `chidorictl daemon start`"
_IN_DOUBT = "the daemon was lost during the request, which may have taken effect; check that before you repeat it"


class RetryingChannel:
    """A channel whose requests wait for a daemon. One that may have arrived is sent again only if that is safe."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._channel = daemon.channel()
        self._hello = HostCallStub(self._channel).Hello
        self._answered_at = -math.inf
        self._has_explained = False

    def reconnect(self, error: grpc.RpcError) -> None:
        if not is_daemon_lost(error):
            raise error
        self._await_daemon()

    def unary_unary(self, path: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        send, name = self._channel.unary_unary(path, *args, **kwargs), path.rpartition("/")[2]

        def call(request: Any, **options: Any) -> Any:
            self._await_daemon_if_quiet()
            while True:
                try:
                    response = send(request, **options)
                    self._answered_at = time.monotonic()
                    return response
                except grpc.RpcError as error:
                    if not is_daemon_lost(error) or name in _RETRIED_BY_CALLER:
                        raise
                    if not _is_safe_to_repeat(name, request):
                        raise DaemonUnavailable(_IN_DOUBT) from None
                self._await_daemon()

        return call

    def _streaming(self, kind: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        send = getattr(self._channel, kind)(*args, **kwargs)

        def call(request: Any, **options: Any) -> Any:
            self._await_daemon_if_quiet()
            return send(request, **options)

        return call

    unary_stream = partialmethod(_streaming, "unary_stream")
    stream_unary = partialmethod(_streaming, "stream_unary")
    stream_stream = partialmethod(_streaming, "stream_stream")

    def _await_daemon_if_quiet(self) -> None:
        """A request that fails cannot tell whether it was sent, so a harmless one goes first."""
        if time.monotonic() - self._answered_at > _STILL_THERE_S:
            self._await_daemon()

    def _await_daemon(self) -> None:
        address, is_first = self._daemon.named_address, self._answered_at == -math.inf
        patience_s = _FIRST_CONTACT_S if is_first and address and "," not in address else _LONGEST_OUTAGE_S
        lost_at = math.inf
        while True:
            asked_at = time.monotonic()
            try:
                self._hello(HelloRequest(release=VERSION), timeout=_EXPLAIN_AFTER_S)
                break
            except grpc.RpcError as error:
                if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:  # A standby holds requests while none is active.
                    lost_at = math.inf
                    self._explain_wait()
                elif not is_daemon_lost(error):  # The daemon is too old.
                    raise error_from_rpc(error, address or str(self._daemon.home)) from None
                elif time.monotonic() - (lost_at := min(lost_at, asked_at)) > patience_s:
                    if is_first:
                        raise
                    raise DaemonUnavailable(_STOPPED) from None
            self._daemon.revive()
            time.sleep(_RETRY_S)
        self._answered_at = time.monotonic()

    def _explain_wait(self) -> None:
        if sys.stderr.isatty() and not self._has_explained:
            self._has_explained = True
            say("waiting for the daemon to answer; `chidorictl daemon status` may say why")


def _is_safe_to_repeat(name: str, request: Any) -> bool:
    return name in _SAFE_TO_REPEAT or name.startswith("List") or (name == "Start" and bool(request.id))
