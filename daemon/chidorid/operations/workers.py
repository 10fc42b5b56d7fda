"""The operations by which a long-lived process becomes a worker, is handed queued runs, and is listed."""

import asyncio
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass

from chidori_journal.errors import Invalid
from chidori_proto.v1 import runs_pb2 as pb
from chidorid import wire
from chidorid.operations.access import READERS, WORKERS, Guard, Operations, Principal, operation
from chidorid.operations.arguments import MAX_NAME_CHARACTERS, CallerProcess
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.run import Run
from chidorid.scheduling.workers import Worker, Workers
from chidorid.sessions.processes import LeaseHolders


@dataclass(frozen=True, slots=True)
class ConnectedWorker:
    """A worker as readers see it."""

    number: int
    agents: list[str]
    version: str
    host: str
    pid: int
    connected_at_ms: int
    runs_held: int
    room: int


class WorkerOperations(Operations):
    """Connects workers to the queue of runs. A lease that a departing worker has not opened is ended at once."""

    def __init__(self, guard: Guard, workers: Workers, holders: LeaseHolders, lifecycle: Lifecycle) -> None:
        super().__init__(guard)
        self._workers = workers
        self._holders = holders
        self._lifecycle = lifecycle

    @operation(WORKERS)
    async def serve(
        self,
        caller: Principal,
        process: CallerProcess,
        *,
        agents: Collection[str],
        version: str,
        room: int,
        more_room: AsyncIterator[int],
    ) -> AsyncIterator[pb.ServeResponse]:
        """Yield the lease of each run that is handed to this worker.

        The worker gets up to `room` runs, and as many more as each number in `more_room` says. It leaves when
        `more_room` ends.
        """
        if not agents or not 0 < len(version) <= MAX_NAME_CHARACTERS:
            raise Invalid("a worker starts by naming its agents and its version")
        workers = self._workers
        leases: asyncio.Queue[tuple[Run, str] | None] = asyncio.Queue()  # None means that the worker has left.

        def hand_over(run: Run, token: str) -> None:
            if worker in workers.present:
                leases.put_nowait((run, token))
            else:
                self._take_back(run, token)

        async def listen() -> None:
            try:
                async for count in more_room:
                    worker.room += count
                    worker.room_expected_until = 0
                    workers.dispatch_soon()
            finally:
                workers.present.discard(worker)
                leases.put_nowait(None)

        owner, workplace = process.as_owner(), process.workplace(caller)
        worker = Worker(frozenset(agents), version, owner, workplace, caller.is_operator, hand_over, room)
        workers.join(worker)
        listening = asyncio.create_task(listen())
        lease = None
        try:
            while lease := await leases.get():
                caller.require_not_revoked()
                run, token = lease
                yield pb.ServeResponse(run_id=run.id, agent=run.state.identity.agent, token=token)
        finally:
            listening.cancel()
            workers.present.discard(worker)
            maybe_unsent = [lease, *(leases.get_nowait() for _ in range(leases.qsize()))]
            for run, token in filter(None, maybe_unsent):
                # If the worker did open the run, its lease is left to expire, so that the loss counts as a crash.
                if run.is_leased_by(token) and not self._holders.of(run).has_main:
                    self._take_back(run, token)

    @operation(READERS)
    async def list_workers(self, caller: Principal) -> list[ConnectedWorker]:
        """List the workers in the order in which they connected."""
        held = self._workers.runs_held()
        return [
            ConnectedWorker(
                number=worker.number,
                agents=sorted(worker.agents),
                version=worker.version,
                host=worker.owner.host,
                pid=worker.owner.pid,
                connected_at_ms=worker.connected_at_ms,
                runs_held=held[worker],
                room=worker.room,
            )
            for worker in sorted(self._workers.present, key=lambda worker: worker.number)
        ]

    def _take_back(self, run: Run, token: str) -> None:
        if run.is_leased_by(token):
            self._lifecycle.end_lease(run, wire.lease_lost(run.id, "its worker left"))
