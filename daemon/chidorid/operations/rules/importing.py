"""Putting a recording into the store. All of it is checked first, and it lands in one commit."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from chidori_journal.errors import Conflict, Invalid
from chidori_journal.fixtures import format, reading
from chidori_journal.fixtures.format import Child, Recording
from chidori_journal.model import transitions
from chidori_journal.model.entries import End, Failure
from chidori_journal.model.facts import Parentage
from chidori_journal.model.lifecycle import FINISHED, Status
from chidori_journal.model.state import Progress, SecretNames
from chidori_journal.model.values import Limits
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Effects, Instant
from chidorid.runs import ids
from chidorid.runs.calls import records
from chidorid.runs.context import RunContext
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.run import Run
from chidorid.settings import Settings


@dataclass(frozen=True, slots=True)
class RecordedRun:
    """One run of a recording, checked and ready to be stored."""

    facts: format.RunSummary
    journal: reading.Journal
    input: bytes
    output: bytes
    manifest: format.Manifest


def prepare(recording: Recording, limits: Limits) -> list[RecordedRun]:
    """Check a recording, and return its runs, the root first. This is slow, and may run on another thread."""
    journals = reading.journals(recording, limits)

    def recorded(facts: format.RunSummary, owner: str, input: Any, output: Any) -> RecordedRun:
        dumped = reading.dumped(input, "the input", limits), reading.dumped(output, "the output", limits)
        return RecordedRun(facts, journals[owner], *dumped, recording.manifest)

    children = (recorded(child, child.run_id, child.input, child.output) for child in recording.manifest.children)
    return [recorded(recording.manifest, "", recording.input, recording.output), *children]


def store(runs: RelatedRuns, effects: Effects, settings: Settings, members: list[RecordedRun], run_id: str) -> Run:
    """Create the runs of a recording, and return the root. With no `run_id`, it keeps its recorded id."""
    new_ids = _new_ids(members, run_id or members[0].facts.run_id)
    if any(map(runs.related, new_ids.values())):
        raise Conflict(f"run {next(iter(new_ids.values()))} exists already; import it under another id with --id")
    created: dict[str, Run] = {}
    for member in members:
        facts, parentage = member.facts, None
        if isinstance(facts, Child) and (parent := created.get(facts.parent_id)):
            parentage = Parentage(facts.kind, parent.id, parent.number, facts.parent_seq, facts.index, facts.label)
        created[facts.run_id] = run = runs.create(new_ids[facts.run_id], facts.agent, member.input, parentage)
        for entry, value in member.journal:
            if isinstance(entry, End) and not entry.failure:
                _change_files(effects, settings, run, run.ledger.records[entry.seq])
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
    """Repeat a recorded change to the workspace, since a fixture holds the calls and not the files."""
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
    # A fixture holds what a command printed, but not what it wrote.
    functions = {record.begin.function for record in run.ledger.records.values()}
    lacks_files = facts.started_with_files or not functions.isdisjoint(("exec", "workspace.adopt"))
    run.apply(transitions.imported, identity, progress, secrets, lacks_files=lacks_files, seqs=seqs)
    run.apply(transitions.arguments_given, tuple(facts.arguments))
    run.apply(transitions.model_chosen, facts.model)
    if facts.status is Status.PAUSED:
        asked = facts.pending_prompt if isinstance(facts, Child) else ""
        run.apply(transitions.suspended, asked or "it was paused when it was exported")
