"""Operations on the store as a whole: backing it up, checking it, pruning it and compacting it."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import orjson

from chidori_common.store_checks import CRASH_SIGNALS, CRASHED_CHECK
from chidori_journal.errors import Invalid, StoreUnavailable
from chidori_journal.storage.store import Store
from chidori_proto.v1 import admin_pb2 as pb
from chidorid import systemd
from chidorid.clock import now_ms
from chidorid.home import Home
from chidorid.launching import processes
from chidorid.maintenance.backups import Backups
from chidorid.maintenance.pruner import Pruner
from chidorid.maintenance.purging import Purger
from chidorid.maintenance.shared_store import SharedStore
from chidorid.operations.access import OPERATORS, Guard, Operations, Principal, operation

_MAX_CONCURRENT_CHECKS = 2


class MaintenanceOperations(Operations):
    """Maintains the store while runs go on. All of it is for operators only."""

    def __init__(
        self,
        guard: Guard,
        *,
        home: Home,
        store: Store,
        store_error: Callable[[], str],
        backups: Backups,
        pruner: Pruner,
        purger: Purger,
        shared: SharedStore | None,
    ) -> None:
        super().__init__(guard)
        self._purger = purger
        self._shared = shared
        self._home = home
        self._store = store
        self._store_error = store_error
        self._backups = backups
        self._pruner = pruner
        self._check_slots = asyncio.Semaphore(_MAX_CONCURRENT_CHECKS)

    @operation(OPERATORS)
    async def backup(self, caller: Principal, write: Callable[[pb.BackupResponse], Awaitable[None]]) -> None:
        """Hand a consistent copy of the store to `write`, in pieces. Fails if `write` stalls for long."""
        await self._pruner.finish_deletions()  # The copy must not hold the values of runs that were deleted.
        await self._backups.send(lambda data: write(pb.BackupResponse(data=data, size=self._store.size_bytes())))

    @operation(OPERATORS)
    async def check(self, caller: Principal, report: Callable[[pb.CheckResponse], Awaitable[None]]) -> None:
        """Check the whole store, and `report` the progress and each problem.

        The check has a process of its own, because reading a damaged file can crash the reader.
        """
        async with self._check_slots:
            action = "check-database" if self._shared else "check"
            argv = (sys.executable, "-P", "-m", "chidorid.maintenance.offline", action, self._home.path)
            pipe = asyncio.subprocess.PIPE
            checker = await asyncio.create_subprocess_exec(*argv, stdin=pipe, stdout=pipe, env=systemd.environment())
            assert checker.stdin and checker.stdout
            if self._shared:
                checker.stdin.write(f"{self._shared.url}\n".encode())
            try:
                async for line in checker.stdout:
                    message = orjson.loads(line)
                    if message.get("finished"):
                        return
                    if "error" in message:
                        if not message["is_damage"]:
                            raise StoreUnavailable(f"cannot check the store: {message['error']}")
                        await report(pb.CheckResponse(problem=message["error"]))
                        return
                    await report(pb.CheckResponse(**message))
                code = await checker.wait()
                if -code not in CRASH_SIGNALS:
                    raise StoreUnavailable(f"the check's process {processes.how_it_ended(code)}; run it again")
                await report(pb.CheckResponse(problem=CRASHED_CHECK))
            finally:
                with suppress(ProcessLookupError):
                    checker.kill()

    @operation(OPERATORS)
    async def check_database(self, caller: Principal) -> pb.CheckDatabaseResponse:
        return await self._shared.check_settings() if self._shared else pb.CheckDatabaseResponse()

    @operation(OPERATORS)
    async def prune(
        self, caller: Principal, *, run_id: str, older_than_ms: int | None, dry_run: bool
    ) -> AsyncIterator[pb.PruneResponse]:
        """Delete one run, or the runs that finished long enough ago. Yields which runs go, and ends once they have."""
        if not run_id and older_than_ms is None:
            raise Invalid("give an age or a run")
        before_ms = now_ms() - (older_than_ms or 0)
        async for report in self._pruner.prune(before_ms=before_ms, run_id=run_id, dry_run=dry_run):
            yield report

    @operation(OPERATORS)
    async def request_compaction(self, caller: Principal) -> pb.CompactResponse:
        """Shrink a shared store now, or else have the store's file shrink the next time that the daemon starts."""
        if error := self._store_error():  # A restart now would lose the results that are waiting to be written.
            raise StoreUnavailable(f"{error}; `chidorictl prune` or `delete` some runs first")
        try:
            self._home.compaction_request.touch()
        except OSError as failure:
            raise StoreUnavailable(f"cannot ask for a compaction: {failure.strerror}") from None
        if not self._shared:
            return pb.CompactResponse()
        await self._pruner.finish_deletions()
        return pb.CompactResponse(problems=await self._pruner.run_exclusively(self._purger.compact))
