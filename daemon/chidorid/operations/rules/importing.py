"""Putting a recording into the store. All of it is checked first, and it lands in one commit."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from chidori_journal.errors import Conflict, Invalid
from chidori_journal.fixtures import format, reading
from chidori_journal.fixtures.format import Child, Recording
from chidori_journal.model import transitions
from chidori_journal.model.entries import End, Failure, FileChanged, WorkspaceVersion
from chidori_journal.model.facts import HostFolder, Parentage, RecordedFolders
from chidori_journal.model.files import Manifest
from chidori_journal.model.lifecycle import FINISHED, Status
from chidori_journal.model.state import Progress, SecretNames
from chidori_journal.model.values import Limits
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Effects, Instant
from chidorid.operations.rules import workspaces
from chidorid.runs import ids
from chidorid.runs.calls import records
from chidorid.runs.context import RunContext
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.run import Run
from chidorid.settings import Settings

# Each branch gets a manifest of all its files, so a small fixture could otherwise ask for any amount of work.
_MAX_STARTING_ENTRIES = 20_000_000


@dataclass(frozen=True, slots=True)
class RecordedRun:
    """One run of a recording, checked and ready to be stored."""

    facts: format.RunSummary
    journal: reading.Journal
    input: bytes
    output: bytes
    manifest: format.Manifest
    workspace: bytes  # This is the manifest of the run's starting files, and is empty if it has none of its own.
    host_folder: HostFolder | None


def prepare(recording: Recording, limits: Limits) -> list[RecordedRun]:
    """Check a recording, and return its runs, the root first. This is slow, and may run on another thread."""
    journals = reading.journals(recording, limits)
    starts, host_folder = _starting_manifests(recording), _host_folder(recording.manifest.workspace)
    _check_workspace_versions(recording, journals)

    def recorded(facts: format.RunSummary, owner: str, input: Any, output: Any) -> RecordedRun:
        dumped = reading.dumped(input, "the input", limits), reading.dumped(output, "the output", limits)
        return RecordedRun(facts, journals[owner], *dumped, recording.manifest, starts.get(owner, b""), host_folder)

    children = (recorded(child, child.run_id, child.input, child.output) for child in recording.manifest.children)
    return [recorded(recording.manifest, "", recording.input, recording.output), *children]


def _starting_manifests(recording: Recording) -> dict[str, bytes]:
    """Check the starting files and the changes of each workspace, and return the former by the id of its branch."""
    if not recording.workspaces:
        return {}
    first = Manifest()
    with _blaming(format.FILES):
        workspaces.put_recorded(first, recording.workspaces[""].start, recording.contents)
    if len(first.entries) * len(recording.workspaces) > _MAX_STARTING_ENTRIES:
        raise Invalid(f"the recording's branches start with over {_MAX_STARTING_ENTRIES:,} files in all")
    starts: dict[str, bytes] = {}
    distinct: dict[bytes, bytes] = {}  # The branches of one call share one manifest.
    for branch, workspace in recording.workspaces.items():
        tree = first.copy()
        with _blaming(format.FILES):
            workspaces.put_recorded(tree, workspace.start if branch else (), recording.contents)
        encoded = tree.encode() if tree.entries else b""
        starts[branch] = distinct.setdefault(encoded, encoded)
        with _blaming(format.CHANGES):
            workspaces.put_recorded(tree, ((each.path, each.file) for each in workspace.changes), recording.contents)
    return starts


def _host_folder(summary: format.WorkspaceSummary | None) -> HostFolder | None:
    """Return where the workspace was, in a form that gives commands nothing of this host."""
    if summary is None:
        return None
    ignored = tuple(summary.ignored_folders)
    with _blaming(format.MANIFEST):
        workspaces.check_recorded_folder("working_folder", summary.working_folder)
        workspaces.check_recorded_folder("source_root", summary.source_root)
        if not summary.path:
            return None
        workspaces.check_host_folder(HostFolder(summary.path, ignored), Manifest())
    return HostFolder(summary.path, recorded=RecordedFolders(ignored, summary.working_folder, summary.source_root))


def _check_workspace_versions(recording: Recording, journals: dict[str, reading.Journal]) -> None:
    """Raise `Invalid` if a run refers to more changes than the workspace that it works on has."""
    own = {owner: len(workspace.changes) for owner, workspace in recording.workspaces.items()}
    changes = {recording.manifest.run_id: own.get("", 0), "": own.get("", 0)}
    for child in recording.manifest.children:
        changes[child.run_id] = own.get(child.run_id, changes.get(child.parent_id, 0))
    for owner, journal in journals.items():
        for entry, _ in journal:
            if isinstance(entry, WorkspaceVersion) and entry.changes > changes[owner]:
                raise format.damaged(f"seq {entry.seq}", "its workspace_version is past the last change")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Report a broken rule as damage to this file of the fixture."""
    try:
        yield
    except Invalid as error:
        raise format.damaged(name, error) from None


def store(runs: RelatedRuns, effects: Effects, settings: Settings, members: list[RecordedRun], run_id: str) -> Run:
    """Create the runs of a recording, and return the root. With no `run_id`, it keeps its recorded id.

    The contents of the recording's files must be in the store already.
    """
    new_ids = _new_ids(members, run_id or members[0].facts.run_id)
    if any(map(runs.related, new_ids.values())):
        raise Conflict(f"run {next(iter(new_ids.values()))} exists already; import it under another id with --id")
    created: dict[str, Run] = {}
    for member in members:
        facts, parentage = member.facts, None
        if isinstance(facts, Child) and (parent := created.get(facts.parent_id)):
            parentage = Parentage(facts.kind, parent.id, parent.number, facts.parent_seq, facts.index, facts.label)
        created[facts.run_id] = run = runs.create(new_ids[facts.run_id], facts.agent, member.input, parentage)
        if member.workspace:
            run.apply(transitions.workspace_given, run.journal.put_blob(member.workspace))
        if member.host_folder:
            run.apply(transitions.host_folder_given, member.host_folder)
        for entry, value in member.journal:
            if isinstance(entry, End) and not entry.failure and member.manifest.workspace is None:
                _change_files(effects, settings, run, run.ledger.records[entry.seq])
            if isinstance(entry, FileChanged) and entry.written_by and entry.written_by in new_ids:
                run.journal.append(replace(entry, written_by=new_ids[entry.written_by]))
            else:
                run.journal.append(entry, value)
        _set_state(run, member)
        for ancestor in run.ancestors():
            ancestor.apply(transitions.descendant_called, len(run.ledger.records))
            ancestor.apply(transitions.descendant_spent, run.ledger.spend)
            ancestor.apply(transitions.seqs_shared, max(run.state.relations.last_shared_seq, run.ledger.last_seq))
    return created[members[0].facts.run_id]


def _new_ids(members: list[RecordedRun], run_id: str) -> dict[str, str]:
    """Return the id that each run gets, by its recorded id."""
    ids.check(ids.CHILD_SUFFIX.split(run_id)[0])
    ids.check(ids.CHILD_SUFFIX.sub("", run_id))
    new_ids = {members[0].facts.run_id: run_id}
    for child in (member.facts for member in members if isinstance(member.facts, Child)):
        assert isinstance(child, Child)
        index = f"-{child.index}" if child.kind == "branch" or child.index > 0 else ""
        new_ids[child.run_id] = f"{new_ids[child.parent_id]}-op{child.parent_seq}-{child.kind}{index}"
        if len(new_ids[child.run_id]) > ids.MAX_STORED_ID_BYTES or (
            child.seqs is not None and not 0 < child.seqs.start < child.seqs.stop < 2**53
        ):
            raise format.damaged(child.run_id[:200], "the child nests too deeply, or has no valid range of seqs")
    if len(set(new_ids.values())) < len(new_ids):
        raise format.damaged(format.MANIFEST, "two children have the same call and index")
    return new_ids


def _change_files(effects: Effects, settings: Settings, run: Run, record: Record) -> None:
    """Repeat a recorded change to the workspace, for a fixture that holds the calls and not the files."""
    if record.begin.function in ("workspace.write", "workspace.delete"):
        with suppress(Invalid):  # The record may be another product's, with other args.
            effect, args = records.effect_and_args(effects, run, record)
            assert isinstance(effect, Instant)
            effect.perform(args, RunContext(run, settings), record)


def _set_state(run: Run, member: RecordedRun) -> None:
    facts, identity = member.facts, run.state.identity
    ended_ms = max((entry.at_ms for entry, _ in member.journal if isinstance(entry, End)), default=0)
    created_ms = min(format.to_ms(facts.created_at), ended_ms or identity.created_at_ms)
    identity = replace(
        identity,
        seed=facts.seed or identity.seed,
        created_at_ms=created_ms,
        record_format=member.manifest.format,
        recorded_as="" if facts.run_id == run.id else facts.run_id,
    )
    updated_ms = max(created_ms, ended_ms)
    progress = Progress(
        updated_ms,
        status=facts.status if facts.status in FINISHED else Status.PENDING,
        running_ms=updated_ms - created_ms,
        output=run.journal.put_blob(member.output) if facts.status is Status.COMPLETED else "",
        failure=Failure(facts.error or "", facts.error_type) if facts.status is Status.FAILED else None,
    )
    seqs, secrets = facts.seqs if isinstance(facts, Child) else None, SecretNames(member.manifest.secrets)
    functions = {record.begin.function for record in run.ledger.records.values()}
    needs_files = facts.started_with_files or not functions.isdisjoint(format.HIDDEN_CHANGES)
    lacks_files = needs_files and member.manifest.workspace is None
    run.apply(transitions.imported, identity, progress, secrets, lacks_files=lacks_files, seqs=seqs)
    run.apply(transitions.arguments_given, tuple(facts.arguments))
    run.apply(transitions.model_chosen, facts.model)
    if facts.clock and not facts.clock.time:
        run.apply(transitions.real_clock_chosen)
    if facts.status is Status.PAUSED:
        asked = facts.pending_prompt if isinstance(facts, Child) else ""
        run.apply(transitions.suspended, asked or "it was paused when it was exported")
