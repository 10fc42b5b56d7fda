"""`Admin`: the daemon itself."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version

import grpc
import orjson

from chidori_common.store_checks import CRASH_SIGNALS, CRASHED_CHECK
from chidori_journal.errors import Invalid, StoreUnavailable
from chidori_journal.storage.writer import Writer
from chidori_proto.v1 import admin_pb2 as pb
from chidori_proto.v1.admin_pb2_grpc import AdminServicer
from chidorid.api.grpc.access import Access
from chidorid.api.grpc.errors import Context, rpc, statuses
from chidorid.clock import now_ms
from chidorid.home import Home
from chidorid.maintenance.backups import Backups
from chidorid.maintenance.mirror import Mirror
from chidorid.maintenance.pruner import Pruner
from chidorid.operations.views import runs as views
from chidorid.providers.registry import Providers
from chidorid.runs import processes
from chidorid.runs.supervisor import Supervisor
from chidorid.systemd import environment
from chidorid.telemetry import settings

_CHECKS_AT_ONCE = 2


@dataclass(frozen=True, slots=True)
class Host:
    """The parts of the daemon that no run deals with."""

    home: Home
    address: str
    writer: Writer
    providers: Providers
    mirror: Mirror | None
    pruner: Pruner
    reload: Callable[[], list[str]]


@asynccontextmanager
async def _until_hangup(context: Context) -> AsyncIterator[None]:
    """A write to a client that has gone fails, which is no error of the daemon's."""
    async with statuses(context):
        with suppress(grpc.aio.InternalError):
            yield


class AdminService(AdminServicer):
    def __init__(self, supervisor: Supervisor, access: Access, host: Host) -> None:
        self.tcp_address = ""
        self._supervisor = supervisor
        self._engine = supervisor.engine
        self._access = access
        self._host = host
        self._backups = Backups(supervisor.engine.store)
        self._check_turns = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self._started_at_ms = now_ms()

    @rpc
    async def Status(self, request: pb.StatusRequest, context: Context) -> pb.StatusResponse:
        host = self._host
        status = pb.StatusResponse(
            pid=os.getpid(),
            address=host.address,
            version=version("chidorid"),
            home=str(host.home.path),
            started_at_ms=self._started_at_ms,
            providers=host.providers.configured(),
            leases=len(self._supervisor.holdings),
            store_bytes=self._engine.store.size_bytes(),
            store_error=host.writer.error,
            tcp_address=self.tcp_address,
        )
        if mirror := host.mirror:
            commits, seconds = mirror.lag
            status.mirror.CopyFrom(
                pb.MirrorStatus(
                    url=mirror.url,
                    lag_commits=commits,
                    lag_ms=round(seconds * 1000),
                    error=mirror.error,
                    stopped=mirror.is_stopped,
                )
            )
        return status

    @rpc
    async def Reload(self, request: pb.ReloadRequest, context: Context) -> pb.ReloadResponse:
        return pb.ReloadResponse(needs_restart=self._host.reload())

    @rpc
    async def ListLeases(self, request: pb.ListLeasesRequest, context: Context) -> pb.ListLeasesResponse:
        states = (holding.run.state for holding in self._supervisor.holdings.values() if holding.run.state.lease)
        return pb.ListLeasesResponse(runs=[views.run_view(self._engine, state, with_waits=False) for state in states])

    @rpc
    async def RevokeLease(self, request: pb.RevokeLeaseRequest, context: Context) -> pb.RevokeLeaseResponse:
        run = self._engine.find(request.run_id)
        self._supervisor.revoke(run)
        return pb.RevokeLeaseResponse(run=await views.once_committed(run))

    async def Backup(self, request: pb.BackupRequest, context: Context) -> None:  # type: ignore[override]
        async with _until_hangup(context):
            await self._host.pruner.finish_deletions()
            store = self._engine.store
            await self._backups.send(lambda data: context.write(pb.BackupResponse(data=data, size=store.size_bytes())))

    async def Check(self, request: pb.CheckRequest, context: Context) -> None:  # type: ignore[override]
        async with _until_hangup(context), self._check_turns:
            argv = (sys.executable, "-P", "-m", "chidorid.maintenance.offline", "check", self._host.home.path)
            checker = await asyncio.create_subprocess_exec(*argv, stdout=asyncio.subprocess.PIPE)
            assert checker.stdout
            try:
                async for line in checker.stdout:
                    said = orjson.loads(line)
                    if said.get("finished"):
                        return
                    if "error" in said and not said["is_damage"]:
                        raise StoreUnavailable(f"cannot check the store: {said['error']}")
                    response = pb.CheckResponse(problem=said["error"]) if "error" in said else pb.CheckResponse(**said)
                    await context.write(response)
                    if "error" in said:
                        return
                if -(code := await checker.wait()) not in CRASH_SIGNALS:
                    raise StoreUnavailable(f"the check's process {processes.how_it_ended(code)}; run it again")
                await context.write(pb.CheckResponse(problem=CRASHED_CHECK))
            finally:
                with suppress(ProcessLookupError):
                    checker.kill()

    async def Prune(self, request: pb.PruneRequest, context: Context) -> AsyncIterator[pb.PruneResponse]:
        async with statuses(context):
            if not request.run_id and not request.HasField("older_than_ms"):
                raise Invalid("give an age or a run")
            before_ms = now_ms() - request.older_than_ms
            pruner = self._host.pruner
            async for news in pruner.prune(before_ms=before_ms, run_id=request.run_id, dry_run=request.dry_run):
                yield news

    @rpc
    async def Compact(self, request: pb.CompactRequest, context: Context) -> pb.CompactResponse:
        if error := self._host.writer.error:  # The restart would lose the results that are waiting to be written.
            raise StoreUnavailable(f"{error}; `chidorictl prune` or `delete` some runs first")
        try:
            self._host.home.compaction_request.touch()
        except OSError as failure:
            raise StoreUnavailable(f"cannot ask for a compaction: {failure.strerror}") from None
        return pb.CompactResponse()

    @rpc
    async def SendTrace(self, request: pb.SendTraceRequest, context: Context) -> pb.SendTraceResponse:
        from chidorid.telemetry.tracer import SpanSender

        run = self._engine.find(request.run_id)
        environ = next((each for each in (request.variables, environment()) if settings.is_on(each, "traces")), None)
        if environ is None:
            raise Invalid("no collector is named; set OTEL_EXPORTER_OTLP_ENDPOINT")
        spans, trace_id = await SpanSender(environ).send_past(run)
        return pb.SendTraceResponse(spans=spans, trace_id=f"{trace_id:032x}")

    @rpc
    async def Sandbox(self, request: pb.SandboxRequest, context: Context) -> pb.SandboxResponse:
        support = self._supervisor.launcher.sandbox.support
        return pb.SandboxResponse(layers=support.layers, problems=support.problems)

    @rpc
    async def CreateToken(self, request: pb.CreateTokenRequest, context: Context) -> pb.CreateTokenResponse:
        return pb.CreateTokenResponse(secret=await self._access.create(request.token.name, request.token.role))

    @rpc
    async def ListTokens(self, request: pb.ListTokensRequest, context: Context) -> pb.ListTokensResponse:
        return pb.ListTokensResponse(tokens=(pb.Token(**asdict(each)) for each in self._access.tokens()))

    @rpc
    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> pb.RevokeTokenResponse:
        await self._access.revoke(request.name)
        return pb.RevokeTokenResponse()
