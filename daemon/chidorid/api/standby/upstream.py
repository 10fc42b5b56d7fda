"""A standby's connection to the active daemon."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import grpc
import structlog

from chidori_journal.storage.postgres.members import Member
from chidori_proto.v1.admin_pb2 import StatusRequest
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidorid.background import cancel_and_wait
from chidorid.failover.addresses import is_local, name_in

log = structlog.get_logger(__name__)

# A standby refuses a request that has this, so that two which take each other for active cannot pass it round.
FORWARDED = ("chidori-forwarded", "1")
LOST = "the active daemon was lost during the request, which may have taken effect"

_POLL_S = 0.05
_RETRY_S = 0.1
_PROBE_EVERY_S = 1.0
_PROBE_TIMEOUT_S = 2.0
_WARN_AFTER_S = 10.0
_NONE_ACTIVE = "no daemon is active"
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # A new channel must not inherit the last one's connection or its backoff.
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Upstream:
    """Has a channel to the active daemon while that answers. When another takes over, the old one's RPCs are ended.

    The probe is made with this daemon's operator token. So no client is forwarded before that token is accepted.
    """

    def __init__(self, operator_token: str, active: Callable[[], Member | None]) -> None:
        self.operator_metadata = (("authorization", f"Bearer {operator_token}"), FORWARDED)
        self.address = ""
        self.error = _NONE_ACTIVE  # This is empty while requests are forwarded.
        self._active = active
        self._channel: grpc.aio.Channel | None = None
        self._is_ready = asyncio.Event()
        self._following: asyncio.Task[None] | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._answered_at = 0.0

    def start(self) -> None:
        self._following = asyncio.create_task(self._follow())

    async def stop(self) -> None:
        await cancel_and_wait(self._following)
        await cancel_and_wait(self._connecting)

    async def turn_to(self, member: Member) -> None:
        """Forward to `member` from now on, and stop looking up which daemon is active."""
        await self.stop()
        self._active = lambda: member
        self.start()

    async def channel(self) -> grpc.aio.Channel:
        """Wait until the active daemon answers."""
        while not (self._is_ready.is_set() and self._channel):
            await self._is_ready.wait()
        return self._channel

    async def _follow(self) -> None:
        member = None
        while True:
            # If only this standby has lost the database, the daemon that it knew may well be active still.
            if (newest := self._active() or member) and newest != member:
                await cancel_and_wait(self._connecting)
                member, self.address = newest, newest.address
                self._connecting = asyncio.create_task(self._stay_connected(newest))
            await asyncio.sleep(_POLL_S)

    async def _stay_connected(self, member: Member) -> None:
        loop, warned = asyncio.get_running_loop(), ""
        self._answered_at = loop.time()
        while True:
            async with _open(member) as channel:
                try:
                    await self._offer_while_connected(channel)
                finally:
                    self._hold_requests(self.error or "connecting to the active daemon")
                    self._channel = None
            if loop.time() - self._answered_at > _WARN_AFTER_S and self.error != warned:
                warned = self.error
                log.warning("cannot forward to the active daemon", address=member.address, error=self.error)
            await asyncio.sleep(_RETRY_S)

    async def _offer_while_connected(self, channel: grpc.aio.Channel) -> None:
        admin = AdminStub(channel)
        while True:
            try:
                await admin.Status(StatusRequest(), metadata=self.operator_metadata, timeout=_PROBE_TIMEOUT_S)
            except grpc.aio.AioRpcError as error:
                self._hold_requests(f"{self.address}: {error.details()}" if self._active() else _NONE_ACTIVE)
                # A daemon that is only busy must keep the requests that it has.
                if not (self._channel and error.code() is grpc.StatusCode.DEADLINE_EXCEEDED):
                    return
            else:
                self._channel, self.error, self._answered_at = channel, "", asyncio.get_running_loop().time()
                self._is_ready.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PROBE_EVERY_S):
                        await channel.wait_for_state_change(grpc.ChannelConnectivity.READY)
                    self._hold_requests("the connection to the active daemon has broken")

    def _hold_requests(self, why: str) -> None:
        self.error = why
        self._is_ready.clear()


def _open(member: Member) -> grpc.aio.Channel:
    """Use TLS off this machine, and trust only the very certificate that the daemon has published in the database."""
    if is_local(member.address) and not member.certificate:
        return grpc.aio.insecure_channel(member.address, _OPTIONS)
    # The certificate may be for the name of a load balancer, and not for the daemon's own address.
    options = [*_OPTIONS, ("grpc.ssl_target_name_override", name_in(member.certificate))]
    credentials = grpc.ssl_channel_credentials(member.certificate.encode())
    return grpc.aio.secure_channel(member.address.removeprefix("tls://"), credentials, options)
