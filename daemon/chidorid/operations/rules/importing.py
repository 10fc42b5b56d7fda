"""Putting a recording into the store. All of it is checked first, and it lands in one commit."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chidori_journal.errors import Conflict, Invalid
from chidori_journal.fixtures import format, reading
from chidori_journal.fixtures.format import Child, Recording
from chidori_journal.model.entries import End, Failure
from chidori_journal.model.lifecycle import FINISHED, Status
from chidori_journal.model.spend import total_spend
from chidori_journal.model.state import Parentage
from chidori_journal.model.values import Limits
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Instant
from chidorid.operations.rules import commands
from chidorid.runs.family import CHILD_SUFFIX
from chidorid.runs.registry import Engine
from chidorid.runs.run import Run


@dataclass(frozen=True, slots=True)
class _Member:
    facts: format.RunSummary
    journal: reading.Journal
    input: bytes
    output: bytes
    manifest: format.Manifest


def prepare(recording: Recording, limits: Limits) -> list[_Member]:
    """The slow part, which needs no engine."""
    journals = reading.journals(recording, limits)

    def member(facts: format.RunSummary, owner: str, input: Any, output: Any) -> _Member:
        dumped = (reading.dumped(*each, limits) for each in ((input, "the input"), (output, "the output")))
        return _Member(facts, journals[owner], next(dumped), next(dumped), recording.manifest)

    children = (member(child, child.run_id, child.input, child.output) for child in recording.manifest.children)
    return [member(recording.manifest, "", recording.input, recording.output), *children]


def store(engine: Engine, members: list[_Member], run_id: str) -> Run:
    ids = _new_ids(members, run_id or members[0].facts.run_id)
    if any(map(engine.get, ids.values())):
        raise Conflict(f"run {next(iter(ids.values()))} exists already; import it under another id with --id")
    runs: dict[str, Run] = {}
    for member in members:
        facts = member.facts
        parentage, parent = None, runs.get(facts.parent_id) if isinstance(facts, Child) else None
        if parent and isinstance(facts, Child):
            parentage = Parentage(
                facts.kind, parent.id, parent.state.number, facts.parent_seq, facts.index, facts.label
            )
            parent.family.child_ids.append(ids[facts.run_id])
        runs[facts.run_id] = run = engine.create(ids[facts.run_id], facts.agent, member.input, parentage)
        _fill(run, member)
        for ancestor in run.family.ancestors():
            ancestor.state.calls_below += len(run.journal.ledger.records)
            ancestor.state.spend_below = total_spend(ancestor.state.spend_below, run.journal.ledger.spend)
            ancestor.state.counter = max(ancestor.state.counter, run.state.counter, run.journal.ledger.last_seq)
    return runs[members[0].facts.run_id]


def _new_ids(members: list[_Member], run_id: str) -> dict[str, str]:
    commands.check_id(CHILD_SUFFIX.split(run_id)[0])
    commands.check_id(CHILD_SUFFIX.sub("", run_id))
    ids = {members[0].facts.run_id: run_id}
    for child in (member.facts for member in members if isinstance(member.facts, Child)):
        assert isinstance(child, Child)
        index = f"-{child.index}" * (child.kind == "branch" or child.index > 0)
        ids[child.run_id] = f"{ids[child.parent_id]}-op{child.parent_seq}-{child.kind}{index}"
        if len(ids[child.run_id]) > commands.MAX_CHILD_ID_CHARACTERS or (
            child.seqs is not None and not 0 < child.seqs.start < child.seqs.stop < 2**53
        ):
            raise format.damaged(child.run_id[:200], "the child nests too deeply, or has no valid range of seqs")
    if len(set(ids.values())) < len(ids):
        raise format.damaged(format.MANIFEST, "two children have the same call and index")
    return ids


def _change_files(run: Run, record: Record) -> None:
    if record.begin.function in ("workspace.write", "workspace.delete"):
        with suppress(Invalid):  # It is another product's record.
            effect, args = run.calls.args_of(record.begin.function, record.begin_position)
            assert isinstance(effect, Instant)
            effect.perform(args, run, record)


def _fill(run: Run, member: _Member) -> None:
    state, facts = run.state, member.facts
    for entry, value in member.journal:
        if isinstance(entry, End) and not entry.failure:
            _change_files(run, run.journal.ledger.records[entry.seq])
        run.journal.append(entry, value)
    state.record_format, state.secret_variables = member.manifest.format, member.manifest.secrets
    state.lacks_files, state.arguments = facts.started_with_files, tuple(facts.arguments)
    ended_ms = max((entry.at_ms for entry, _ in member.journal if isinstance(entry, End)), default=0)
    state.created_at_ms = min(format.to_ms(facts.created_at), ended_ms or state.created_at_ms)
    state.updated_at_ms = max(state.created_at_ms, ended_ms)
    state.running_ms = state.updated_at_ms - state.created_at_ms
    state.model, state.seed, state.epoch = facts.model, facts.seed or state.seed, 1
    state.is_imported = True
    state.recorded_as = facts.run_id * (facts.run_id != run.id)
    if isinstance(facts, Child) and facts.seqs:
        state.seqs, state.counter = facts.seqs, facts.seqs.stop - 1
    if facts.status in FINISHED:
        state.status = facts.status
        state.output = run.journal.put_blob(member.output) if facts.status is Status.COMPLETED else ""
        state.failure = Failure(facts.error or "", facts.error_type) if facts.status is Status.FAILED else None
    elif facts.status is Status.PAUSED:
        asked = facts.pending_prompt if isinstance(facts, Child) else ""
        state.needs_resume, state.reason = True, asked or "it was paused when it was exported"
