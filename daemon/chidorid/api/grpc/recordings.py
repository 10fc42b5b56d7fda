"""The methods of `Runs` that treat a run as a recording: export, import and replay."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace

from chidori_journal.errors import Forbidden, Invalid, LeaseHeld, NotFound
from chidori_journal.model.state import RunState, Terms
from chidori_journal.storage.store import Store
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.api.grpc.errors import Context, rpc, statuses
from chidorid.operations.views import runs as views
from chidorid.runs import programs
from chidorid.runs.launcher import Job
from chidorid.runs.replays import Replay, Replays
from chidorid.runs.run import Run
from chidorid.runs.secrets import dummies_of
from chidorid.runs.supervisor import Supervisor
from chidorid.runs.trials import trial

_PIECE_BYTES = 2**20
_IMPORT_BYTES = 2**30
_IMPORT_FILES = 100_000


class Recordings:
    def __init__(self, supervisor: Supervisor, replays: Replays) -> None:
        self._engine = supervisor.engine
        self._launcher = supervisor.launcher
        self._replays = replays

    @rpc
    async def Replay(self, request: pb.ReplayRequest, context: Context) -> pb.ReplayResponse:
        run = self._engine.find(request.run_id)
        program = programs.given(request.source, request.launch, self._engine.runners)
        if refusal := self._launcher.refusal(Terms(isolate=not request.no_isolate)):
            raise Forbidden(refusal)
        await run.journal.synced()
        env = {**request.env, "PYTHONDONTWRITEBYTECODE": "1"}
        output, state = self._launcher.output(f"trial-{secrets.token_hex(8)}"), run.state
        job = Job(state.recorded_as or run.id, program, env, output, not request.no_isolate, arguments=state.arguments)
        replay = replace(Replay.of(run, request.env), lax=request.lax, exact=request.exact)
        return await trial(self._launcher, self._replays, run, replay, job)

    async def Export(self, request: pb.ExportRequest, context: Context) -> AsyncIterator[pb.ExportResponse]:
        async with statuses(context):
            run = self._engine.find(request.run_id)
            states = [await self._engine.visible_state(member) for member in run.family.traced()]
            if leased := next((state for state in states if state.lease), None):
                raise LeaseHeld(f"run {leased.id} is still leased; export it after `chidorictl wait {run.id}`")
            responses = _exported(self._engine.store, states, request)
            try:
                while response := await asyncio.to_thread(next, responses, None):
                    yield response
            except Exception:
                self._require_still_stored(run)
                raise
            self._require_still_stored(run)  # A deleted run's journal reads as an empty one.

    def _require_still_stored(self, run: Run) -> None:
        try:
            self._engine.store.require_not_deleted(run.state.number)
        except NotFound:
            raise NotFound(f"run {run.id} was deleted during its export") from None

    @rpc
    async def Import(self, request_iterator: AsyncIterator[pb.ImportRequest], context: Context) -> pb.ImportResponse:
        from chidori_journal.fixtures import reading
        from chidorid.runs import imports

        pieces: defaultdict[str, list[bytes]] = defaultdict(list)
        run_id, size, limits = "", 0, self._engine.limits
        async for request in request_iterator:
            run_id, size = run_id or request.id, size + request.ByteSize()
            pieces[request.piece.name].append(request.piece.data)
            if size > _IMPORT_BYTES or len(pieces) > _IMPORT_FILES:
                raise Invalid(f"the recording is over the limit of 1 GiB or {_IMPORT_FILES:,} files")
        files = {name: b"".join(pieces.pop(name)) for name in list(pieces)}
        recording = await asyncio.to_thread(reading.read, files, limits)
        run = imports.store(self._engine, await asyncio.to_thread(imports.prepare, recording, limits), run_id)
        found = recording.manifest
        view = await views.once_committed(run)
        return pb.ImportResponse(run=view, entry=found.entry, source=found.source, child_source=found.child_source)


def _exported(store: Store, states: list[RunState], request: pb.ExportRequest) -> Iterator[pb.ExportResponse]:
    from chidori_journal.fixtures import writing
    from chidorid.redaction.fixtures import Redactor

    known = {name: dummy for state in states for name, dummy in dummies_of(state).items()}
    redactor = Redactor(() if request.verbatim else writing.contents(store, states), request.env, known)
    replaced = [pb.ReplacedSecret(name=each.name, kind=each.kind, where=each.where) for each in redactor.findings]
    for piece in _joined(writing.write(store, states, redactor.dummies, redactor.redact)):
        yield pb.ExportResponse(piece=piece, replaced=replaced)
        replaced = []


def _joined(pieces: Iterator[tuple[str, bytes]]) -> Iterator[pb.FilePiece]:
    """Fewer and larger, since gRPC's cost is for each message."""
    current, data = "", bytearray()
    for name, piece in pieces:
        if current and (name != current or len(data) >= _PIECE_BYTES):
            yield pb.FilePiece(name=current, data=bytes(data))
            data.clear()
        current = name
        data += piece
    yield pb.FilePiece(name=current, data=bytes(data))
