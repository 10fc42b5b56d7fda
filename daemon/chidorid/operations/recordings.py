"""Operations that treat a run as a recording: verifying code against it, exporting it and importing it.

The modules that read and write fixtures are imported on first use, to keep them out of the daemon's start-up time.
"""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass

from chidori_journal.errors import Invalid, LeaseHeld, NotFound
from chidori_journal.model import transitions
from chidori_journal.model.facts import HostFolder, RunPolicy
from chidori_journal.model.files import File, Manifest
from chidori_journal.model.state import RunState
from chidori_journal.model.values import digest
from chidori_journal.storage.store import Store
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.drills_pb2 import DrillResponse
from chidorid import wire
from chidorid.backtests.storage import BACKTEST_LABEL
from chidorid.clock import now_ms
from chidorid.drills.drill import Drill
from chidorid.drills.options import DrillOptions
from chidorid.drills.resuming import Resumer
from chidorid.effects.base import Effects
from chidorid.folders.checkouts import Checkout
from chidorid.launching.launcher import Job, Project
from chidorid.launching.output import Outputs
from chidorid.launching.programs import Program
from chidorid.operations.access import OPERATORS, READERS, Guard, Operations, Principal, operation
from chidorid.operations.launch_checks import LaunchChecks
from chidorid.operations.lookup import RunLookup
from chidorid.operations.rules import workspaces
from chidorid.operations.views.runs import RunViews
from chidorid.persistence.staging import Staging
from chidorid.persistence.uploads import Uploads
from chidorid.runs.family import traced
from chidorid.runs.registry import RunRegistry
from chidorid.runs.resources.secrets import dummies_of
from chidorid.runs.run import Run
from chidorid.scheduling.verifier import Verifier
from chidorid.sessions.verifying import Verification
from chidorid.settings import Settings

_PIECE_BYTES = 2**20
_BATCH_BYTES = 2 * 2**20
_BATCH_FILES = 500
_MAX_IMPORT_BYTES = 2**30
_MAX_IMPORT_FILES = 100_000


@dataclass(frozen=True, slots=True)
class ImportPiece:
    """A piece of one file of a recording. The pieces of a file are joined in the order in which they arrive."""

    name: str
    data: bytes
    run_id: str = ""  # The first piece that has one sets the id of the imported run.
    for_backtest: bool = False


class RecordingOperations(Operations):
    """Verifies, exports and imports runs. No existing run is changed, and no recorded call runs again."""

    def __init__(
        self,
        guard: Guard,
        *,
        runs: RunLookup,
        views: RunViews,
        checks: LaunchChecks,
        registry: RunRegistry,
        store: Store,
        staging: Staging,
        uploads: Uploads,
        settings: Settings,
        outputs: Outputs,
        verifier: Verifier,
        effects: Effects,
    ) -> None:
        super().__init__(guard)
        self._runs = runs
        self._views = views
        self._checks = checks
        self._registry = registry
        self._store = store
        self._staging = staging
        self._uploads = uploads
        self._settings = settings
        self._outputs = outputs
        self._verifier = verifier
        self._effects = effects

    @operation(OPERATORS)
    async def verify(
        self,
        caller: Principal,
        run_id: str,
        program: Program,
        *,
        env: Mapping[str, str],
        isolate: bool,
        lax: bool,
        exact: bool,
        calls_only: bool,
        checkout: HostFolder | None,
        files: Sequence[tuple[str, File]] | None,
        arguments: tuple[str, ...],
    ) -> pb.ReplayResponse:
        """Launch `program` against the run's journal, and report whether it makes the recorded calls.

        `checkout` is the folder that has the run's project here, if that is not where the run was recorded. `files`
        and `arguments`, if given, take the place of those that the run started with.
        """
        run = await self._replayable(caller, run_id, program, checkout, isolate=isolate)
        verification = Verification.of(run, env, launch=program.launch, lax=lax, exact=exact, calls_only=calls_only)
        job = self._job(verification, program, env, checkout, arguments, isolate=isolate)
        if files is None:
            return await self._verifier.verify(verification, job)
        async with self._uploads.using([file.blob for _, file in files]):
            edits = self._edits(verification, files)
            if exact and (divergence := edits.first_edit()):
                return pb.ReplayResponse(divergence=wire.diverged(run.id, divergence).divergence)
            return await self._verifier.verify(verification, job, edits.first_tree())

    @operation(OPERATORS)
    async def drill(
        self,
        caller: Principal,
        run_id: str,
        program: Program,
        options: DrillOptions,
        *,
        env: Mapping[str, str],
        isolate: bool,
        calls_only: bool,
        checkout: HostFolder | None,
        files: Sequence[tuple[str, File]] | None,
        arguments: tuple[str, ...],
    ) -> DrillResponse:
        """Resume `program` from each position of the run, and report where it would diverge. See `verify` too."""
        run = await self._replayable(caller, run_id, program, checkout, isolate=isolate)
        verification = Verification.of(run, env, launch=program.launch, calls_only=calls_only)
        job = self._job(verification, program, env, checkout, arguments, isolate=isolate)
        async with self._uploads.using([file.blob for _, file in files or ()]):
            first_tree = None if files is None else self._edits(verification, files).first_tree()
            resumer = Resumer(self._verifier, self._outputs, verification, job, first_tree, options.jobs)
            return await Drill(resumer, self._effects, options).carry_out()

    @operation(READERS)
    async def export(
        self,
        caller: Principal,
        run_id: str,
        *,
        env: Mapping[str, str],
        verbatim: bool,
        git_commit: str,
        git_paths: Mapping[str, str],
    ) -> AsyncIterator[pb.ExportResponse]:
        """Yield the files of a fixture of the run and its children, in pieces.

        The values in `env` are replaced by placeholders. Unless `verbatim` is set, so is whatever looks like a secret.
        A content whose id is in `git_paths` is left out, since `git_commit` has it at that path.
        """
        run = await self._runs.find(caller, run_id)
        states = [await self._views.committed_state(member) for member in traced(run)]
        if leased := next((state for state in states if state.ownership.lease), None):
            raise LeaseHeld(f"run {leased.id} is still leased; export it after `chidorictl wait {run.id}`")
        pieces = _fixture_pieces(self._store, states, env, git_commit, git_paths, verbatim=verbatim)
        try:
            while piece := await asyncio.to_thread(next, pieces, None):
                yield piece
        except Exception:
            self._require_still_stored(run)  # If the run was deleted, that is the error to report.
            raise
        self._require_still_stored(run)  # A deleted run's journal reads as an empty one, with no error.

    @operation(OPERATORS, needs_writable_store=True)
    async def import_run(self, caller: Principal, pieces: AsyncIterator[ImportPiece]) -> pb.ImportResponse:
        """Store a fixture, or a run of the original Chidori, as a new run."""
        from chidori_journal.fixtures import reading
        from chidorid.operations.rules import importing

        limits = self._settings.value_limits
        run_id, for_backtest, files = await _receive_files(pieces)
        if for_backtest:
            run_id = f"fixture-{await asyncio.to_thread(_digest_of, files)}"
        recording = await asyncio.to_thread(reading.read, files, limits)
        members = await asyncio.to_thread(importing.prepare, recording, limits)
        for batch in _batches(recording.contents):
            await self._staging.store_files(batch)
        if not (for_backtest and (run := self._registry.related(run_id))):
            run = importing.store(self._registry, self._effects, self._settings, members, run_id)
        if for_backtest:
            run.apply(transitions.imported_for_backtest, now_ms())
            run.apply(transitions.labels_changed, {BACKTEST_LABEL: "fixtures"})
        manifest, workspace = recording.manifest, recording.manifest.workspace
        return pb.ImportResponse(
            run=await self._views.once_committed(run),
            entry=manifest.entry,
            source=manifest.source,
            child_source=manifest.child_source,
            workspace_path=workspace.path if workspace else "",
            working_folder=workspace.working_folder if workspace else "",
            source_root=workspace.source_root if workspace else "",
        )

    async def _replayable(
        self, caller: Principal, run_id: str, program: Program, checkout: HostFolder | None, *, isolate: bool
    ) -> Run:
        """Return the run once it is on disk, or raise if `program` may not be launched against it."""
        run = await self._runs.find(caller, run_id)
        self._checks.require_runnable(program.source, program.launch)
        self._checks.require_policy_allowed(RunPolicy(isolate=isolate))
        if checkout:
            workspaces.check_host_folder(checkout, Manifest())
        await run.journal.synced()
        return run

    def _edits(self, verification: Verification, files: Sequence[tuple[str, File]]) -> Checkout:
        """Set the uploaded files against those that the run started with."""
        given = workspaces.manifest_of(files, self._store)
        return Checkout(verification.run.workspace.manifest_after(0), given, verification.rules, self._store.blob)

    def _job(
        self,
        verification: Verification,
        program: Program,
        env: Mapping[str, str],
        checkout: HostFolder | None,
        arguments: tuple[str, ...],
        *,
        isolate: bool,
    ) -> Job:
        run, state = verification.run, verification.run.state
        return Job(
            state.identity.recorded_as or run.id,
            program,
            {**env, "PYTHONDONTWRITEBYTECODE": "1"},
            self._outputs.of(f"verification-{secrets.token_hex(8)}"),
            isolate,
            arguments=tuple(map(verification.vault.conceal_text, arguments)) or state.inputs.arguments,
            input=run.journal.blob(state.inputs.input),
            project=Project.of(run.owner.state, checkout),
        )

    def _require_still_stored(self, run: Run) -> None:
        try:
            self._store.require_not_deleted(run.number)
        except NotFound:
            raise NotFound(f"run {run.id} was deleted during its export") from None


async def _receive_files(pieces: AsyncIterator[ImportPiece]) -> tuple[str, bool, dict[str, bytes]]:
    """Return the caller's choice of id, if any, whether the run is for a backtest, and the files by their names."""
    parts: defaultdict[str, list[bytes]] = defaultdict(list)
    run_id, for_backtest, size = "", False, 0
    async for piece in pieces:
        run_id, for_backtest = run_id or piece.run_id, for_backtest or piece.for_backtest
        size += len(piece.name) + len(piece.data) + len(piece.run_id)
        parts[piece.name].append(piece.data)
        if size > _MAX_IMPORT_BYTES or len(parts) > _MAX_IMPORT_FILES:
            raise Invalid(f"the recording is over the limit of 1 GiB or {_MAX_IMPORT_FILES:,} files")
    # Each file's parts are dropped as they are joined, so that the recording is never in memory twice.
    return run_id, for_backtest, {name: b"".join(parts.pop(name)) for name in list(parts)}


def _digest_of(files: Mapping[str, bytes]) -> str:
    return digest("".join(f"{digest(files[name])}{name}\0" for name in sorted(files)).encode())[:20]


def _batches(contents: Mapping[str, bytes]) -> Iterator[dict[str, bytes]]:
    """Split contents into small writes, since the commits of other runs wait while one is stored."""
    batch, size = {}, 0
    for blob_id, content in contents.items():
        batch[blob_id] = content
        size += len(content)
        if size >= _BATCH_BYTES or len(batch) == _BATCH_FILES:
            yield batch
            batch, size = {}, 0
    yield batch


def _fixture_pieces(
    store: Store,
    states: list[RunState],
    env: Mapping[str, str],
    git_commit: str,
    git_paths: Mapping[str, str],
    *,
    verbatim: bool,
) -> Iterator[pb.ExportResponse]:
    from chidori_journal.fixtures import writing
    from chidori_journal.fixtures.workspace_writing import GitCommit
    from chidorid.redaction.fixtures import Redactor

    commit = GitCommit(git_commit, dict(git_paths))
    known = {name: dummy for state in states for name, dummy in dummies_of(state).items()}
    redactor = Redactor(() if verbatim else writing.contents(store, states, commit), env, known)
    replaced = [pb.ReplacedSecret(name=each.name, kind=each.kind, where=each.where) for each in redactor.findings]
    for piece in _joined(writing.write(store, states, redactor.dummies, redactor.redact, commit)):
        yield pb.ExportResponse(piece=piece, replaced=replaced)
        replaced = []  # Only the first message lists them.


def _joined(pieces: Iterator[tuple[str, bytes]]) -> Iterator[pb.FilePiece]:
    """Regroup each file into pieces of 1 to 2 MiB, because a message has a fixed cost and a largest size."""
    current, data = "", bytearray()
    for name, piece in pieces:
        for start in range(0, max(1, len(piece)), _PIECE_BYTES):  # An empty piece still starts its file.
            if current and (name != current or len(data) >= _PIECE_BYTES):
                yield pb.FilePiece(name=current, data=bytes(data))
                data.clear()
            current = name
            data += piece[start : start + _PIECE_BYTES]
    yield pb.FilePiece(name=current, data=bytes(data))
