"""A client's connection to the daemon."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

import grpc

from chidori_client import errors
from chidori_client._net import channels
from chidori_client._net.daemon import Daemon
from chidori_client._net.multiplexer import Multiplexer
from chidori_client._net.rpc_errors import error_from_rpc, is_daemon_lost
from chidori_proto.release import VERSION
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.host_call_pb2 import HelloRequest
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub

T = TypeVar("T")

_RETRIES = 20  # These are for an address that has never answered, and so may be wrong.
_RETRY_S = 0.1
_LONGEST_OUTAGE_S = 30
_FAILS_AT_ONCE_S = 2  # A request that has lasted longer had reached the daemon.


class Connection:
    """One gRPC channel, which carries both requests and the sessions of any number of runs."""

    def __init__(self, daemon: Daemon, address: str) -> None:
        self._daemon = daemon
        self.address = address
        self.is_local = channels.is_local(address)
        self._token = daemon.token()
        self._channel = channels.asynchronous(address, lambda: self._token)
        self.runs = RunsStub(self._channel)
        self.history = HistoryStub(self._channel)
        self.sessions = Multiplexer(daemon, address, self._channel)
        self._has_answered = False

    async def close(self) -> None:
        await self.sessions.close()
        await self._channel.close()

    async def greet(self) -> None:
        """Check, once, that the daemon is not too old. Call it before any RPC; it fails as that RPC would."""
        if not self._has_answered:
            await HostCallStub(self._channel).Hello(HelloRequest(release=VERSION))
            self._has_answered = True

    async def request(self, method: Callable[[Any], Awaitable[T]], request: Any) -> T:
        """Send a request that is safe to repeat, and retry it through a restart or a failover."""
        for tries in count(1):
            try:
                await self.greet()
                return await method(request)
            except grpc.RpcError as error:
                is_temporary = self._found_token() or is_daemon_lost(error)
                may_fail_over = "," in self.address or (self._daemon.named_address and self._has_answered)
                if not is_temporary or tries >= (_LONGEST_OUTAGE_S / _RETRY_S if may_fail_over else _RETRIES):
                    raise error_from_rpc(error, self.address) from None
            await asyncio.to_thread(self._daemon.address)
            await asyncio.sleep(_RETRY_S)
        raise AssertionError

    async def await_daemon(self, error: grpc.RpcError) -> None:
        """Prepare to open a stream again after `error` broke it. Any error but a lost daemon is raised."""
        if self._found_token():
            return
        if not is_daemon_lost(error) and error.code() is not grpc.StatusCode.INTERNAL:
            raise error_from_rpc(error, self.address) from None
        await asyncio.sleep(_RETRY_S)
        with suppress(errors.DaemonUnavailable):
            await asyncio.to_thread(self._daemon.revive)

    def _found_token(self) -> bool:
        """Look again for a missing token. The per-user daemon may have first started after this process did."""
        if self._token:
            return False
        self._token = self._daemon.token()
        return bool(self._token)


class Outage:
    """Lets a long request wait for a daemon that restarts, but not for one that stays away."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._began: float | None = None
        self._last_try = time.monotonic()

    def end(self) -> None:
        """Note that the daemon has answered."""
        self._began = None

    async def wait_out(self, error: grpc.RpcError) -> None:
        """Return when the request that `error` broke should be sent again. Raise if that cannot help."""
        now = time.monotonic()
        if self._began is None or now - self._last_try > _FAILS_AT_ONCE_S:
            self._began = now
        if now - self._began > _LONGEST_OUTAGE_S:
            raise error_from_rpc(error, self._connection.address) from None
        await self._connection.await_daemon(error)
        self._last_try = time.monotonic()
