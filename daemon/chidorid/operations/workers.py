"""One worker's `Serve` stream."""

import asyncio
from collections.abc import AsyncIterator, Callable

from chidori_journal.errors import Invalid
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.api.grpc.access import Principal
from chidorid.operations.starting import NAME_CHARACTERS, owner_of, workplace_of
from chidorid.runs import wire
from chidorid.runs.engine import Engine
from chidorid.runs.run import Run
from chidorid.runs.workers import Worker


async def serve(
    engine: Engine, requests: AsyncIterator[pb.ServeRequest], caller: Callable[[], Principal]
) -> AsyncIterator[pb.ServeResponse]:
    requests = aiter(requests)
    hello = await anext(requests, None)
    if hello is None or not hello.agents or not 0 < len(hello.version) <= NAME_CHARACTERS:
        raise Invalid("a worker starts by naming its agents and its version")
    leases: asyncio.Queue[tuple[Run, str] | None] = asyncio.Queue()

    def hand_over(run: Run, token: str) -> None:
        if worker in engine.workers.present:
            leases.put_nowait((run, token))
        elif run.is_leased_by(token):
            run.end_lease(wire.lease_lost(run.id, "its worker left"))

    async def listen() -> None:
        try:
            async for request in requests:
                worker.room += request.room
                engine.workers.wake()
        finally:
            engine.workers.present.discard(worker)
            leases.put_nowait(None)

    is_operator = caller().is_operator
    workplace = workplace_of(hello.owner) if is_operator else None
    worker = Worker(
        frozenset(hello.agents), hello.version, owner_of(hello.owner), workplace, is_operator, hand_over, hello.room
    )
    engine.workers.present.add(worker)
    engine.workers.wake()
    listening = asyncio.create_task(listen())
    lease = None
    try:
        while lease := await leases.get():
            caller()  # Its token may have been revoked.
            yield pb.ServeResponse(run_id=lease[0].id, agent=lease[0].state.agent, token=lease[1])
    finally:
        listening.cancel()
        engine.workers.present.discard(worker)
        for unsent in filter(None, [lease, *(leases.get_nowait() for _ in range(leases.qsize()))]):
            # A run that the worker has opened waits for its lease to lapse, so that this counts as a crash.
            if not unsent[0].guest.has_main:
                hand_over(*unsent)
