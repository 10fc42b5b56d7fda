"""Deciding which calls of a backtest's run take a recorded outcome, and which record each takes.

A call looks in the recorded run first, and then in the runs of earlier backtests, so that nothing is paid for twice.
A call that finds nothing goes on to the gate.
"""

from collections import Counter
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import orjson

from chidori_journal.model.entries import RUN_BY_AGENT
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.effects.base import Effects, FileChanges, Outcome
from chidorid.effects.http_args import HttpArgs
from chidorid.providers.passthrough.requests import NativeRequest
from chidorid.runs import family
from chidorid.runs.backtesting import memory
from chidorid.runs.backtesting.index import Index, Recorded, calls_of, contents_after
from chidorid.runs.counterparts import Counterpart
from chidorid.runs.gating import confinement
from chidorid.runs.gating.holds import Hold, release_hold
from chidorid.runs.run import Run

# The targets of the holds that keep concurrent calls in their recorded order.
IN_ORDER, UNTIL_CANCELLED = "order", "cancel"

# These are always made anew. They are cheap, and what they do depends on the run's new code and files.
_NEVER_TAKEN = frozenset(
    {
        *("workspace.read", "workspace.write", "workspace.list", "workspace.delete", "workspace.adopt"),
        *("template", "label", "call_agent", "branch", "continue_with"),
    }
)
# A step that made one of these calls runs again, since the change may be inside it.
_MAY_CHANGE = frozenset({"prompt", "template", "call_agent", "branch", "actors.spawn", "actors.send"})
# One of these that is made more often than it was gets the last result again. A loop that waits for another ends.
_REPEATABLE, _MOST_REPEATS = ("tool", "call_tool", "list_tools", "http"), 20
_TIMERS = ("sleep", "timeout")
_EMBEDDINGS = "/v1/embeddings"


class _Sources:
    """The records that one family may take. It must not refer to that family, or that stays in memory."""

    def __init__(self, root: Run, effects: Effects) -> None:
        role, source = root.state.relations.backtest, root.backtested
        assert role
        recorded = calls_of(source) if source else []
        self.by_seq = {each.seq: each for each in recorded}
        members = family.traced(source, with_earlier=True) if source else ()
        self.member_ids = {each.state.identity.recorded_as or each.id for each in members}
        self.old = Index(recorded, effects)
        self.writes = memory.Writes(recorded)
        self.repeats = Counter[int]()
        self.released: set[int] = set()  # The new calls with these seqs are not held for their order again.
        tries = [run for run in map(root.other, role.earlier_ids) if run]
        code = root.versions.first_tree()
        made = (each for run in tries for each in calls_of(run) if _is_worth_keeping(each, run is tries[-1], code))
        self.earlier = Index(made, effects)
        for own in calls_of(root):  # There are some if the daemon has restarted.
            self._note(own)

    @cached_property
    def refused_endpoints(self) -> set[tuple[str, str]]:
        """The endpoints to which the recorded program has tried to send requests, and has never got one out."""
        tried, reached = set[tuple[str, str]](), set[tuple[str, str]]()
        for each in self.old.by_function["http"]:
            args, record = orjson.loads(each.args), each.record
            is_refused = record.begin.optional and record.phase is not Phase.SUCCEEDED and not record.may_have_happened
            (tried if is_refused else reached).add(_endpoint(args.get("method", "GET"), args.get("url", "")))
        return tried - reached

    def take(self, recorded: Recorded) -> None:
        inner = (self.by_seq.get(each.seq) for each in recorded.record.walk())
        self.old.taken.update(filter(None, inner))

    def _note(self, own: Recorded) -> None:
        was_reused = own.has_outcome and own.end.reused
        if (recorded := self.by_seq.get(own.record.begin.origin_seq)) and was_reused:
            self.take(recorded)
        elif recorded:
            self.old.taken.add(recorded)
        elif was_reused:
            earlier = self.earlier.unused(self.earlier.by_function[own.function])
            self.earlier.taken.update([each for each in earlier if each.result == own.result][:1])
        else:
            self.writes.note_live(own.function, own.args)


class Recordings:
    """Gives the calls of backtests their records. The runs that have those records are only read."""

    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._sources: WeakKeyDictionary[Run, _Sources] = WeakKeyDictionary()

    def counterpart(self, run: Run, call: Call, args: Any, *, keeps_order: bool) -> Counterpart:
        """Return what a live call takes. With `keeps_order`, a call that was concurrent waits for its turn."""
        role = run.state.relations.backtest
        if role is None:
            return Counterpart()
        sources = self._sources_of(run)
        may_wait = keeps_order and not (call.record and call.record.seq in sources.released)
        recorded = self._find(run, sources, call)
        if recorded and not recorded.has_outcome and may_wait and call.function not in _TIMERS:
            sources.old.taken.add(recorded)
            hold = Hold("backtest", "the recorded run did not wait for its end", UNTIL_CANCELLED)
            return Counterpart(recorded.seq, hold=hold)
        if recorded and self._is_valid(run, sources, recorded, args):
            if may_wait and recorded.is_concurrent:
                sources.old.taken.add(recorded)
                return Counterpart(recorded.seq, hold=Hold("backtest", "it waits for its recorded turn", IN_ORDER))
            return self._take(run, sources, recorded)
        seq = 0
        if recorded and recorded not in sources.old.taken:
            sources.old.taken.add(recorded)
            seq = recorded.seq
        elif recorded and call.record:
            seq = call.record.begin.origin_seq
        sources.writes.note_live(call.function, call.args)
        other_model = bool(role.model) and _takes_other_model(call.function, args)
        earlier = next(sources.earlier.unused(sources.earlier.alike(run, call)), None)
        if earlier and (call.function not in ("step", "exec") or _has_same_files(run, earlier)):
            sources.earlier.taken.add(earlier)
            return Counterpart(seq, _outcome(earlier), earlier.deltas)
        return Counterpart(seq, _refusal_on_record(sources, args), other_model=other_model)

    def recorded_end(self, run: Run, record: Record) -> int:
        """Return the position at which the record of a call that waits for its turn ended."""
        recorded = self._sources_of(run).by_seq.get(record.begin.origin_seq)
        return recorded.record.end_position if recorded else 0

    def release(self, run: Run, record: Record) -> None:
        """End a hold that `counterpart` has asked for."""
        self._sources_of(run).released.add(record.seq)
        release_hold(run, record)

    def _sources_of(self, run: Run) -> _Sources:
        if run.root not in self._sources:
            self._sources[run.root] = _Sources(run.root, self._effects)
        return self._sources[run.root]

    def _find(self, run: Run, sources: _Sources, call: Call) -> Recorded | None:
        if call.record and call.record.begin.origin_seq:
            return sources.by_seq.get(call.record.begin.origin_seq)
        alike, role = sources.old.alike(run, call), run.state.relations.backtest
        assert role
        if unused := list(sources.old.unused(alike)):
            return min(unused, key=lambda each: (each.run.id != role.source_id, each.record.begin.key != call.key))
        last = next((each for each in reversed(alike) if each.has_outcome), None)
        if last and call.function in _REPEATABLE and sources.repeats[last.seq] < _MOST_REPEATS:
            sources.repeats[last.seq] += 1
            return last
        return None

    def _is_valid(self, run: Run, sources: _Sources, recorded: Recorded, args: Any) -> bool:
        """Whether the call would still have the recorded outcome, or else may not be made."""
        role, function = run.state.relations.backtest, recorded.function
        assert role
        if not recorded.has_outcome or function in _NEVER_TAKEN or confinement.is_within_family(run, function, args):
            return False
        if function == "prompt":
            return keeps_recorded_model(recorded, role.model) and not 0 < role.live_from_seq <= recorded.seq
        if function == "step":
            must_run = _may_change(recorded) or _has_step_named(sources, recorded, role.rerun_steps)
            return not run.state.placement.isolation or (not must_run and _has_same_files(run, recorded))
        if function == "exec":
            return _has_same_files(run, recorded)
        if function.startswith("memory."):
            return sources.writes.leave_valid(recorded, sources.old.taken)
        if function in ("wait_signal", "poll_signal"):  # A signal from within the family is really sent again.
            signal = orjson.loads(recorded.result or b"null")
            return not (isinstance(signal, dict) and signal.get("sender") in sources.member_ids)
        return True

    def _take(self, run: Run, sources: _Sources, recorded: Recorded) -> Counterpart:
        sources.take(recorded)
        for seq in sorted(each.seq for each in recorded.record.walk()):
            if (inner := sources.by_seq.get(seq)) and inner.function.startswith("memory."):
                memory.apply(run, inner)
        return Counterpart(recorded.seq, _outcome(recorded), recorded.deltas)


def model_of(prompt: Recorded) -> str:
    """Return the model that gave a recorded reply, or nothing if the call failed."""
    reply = orjson.loads(prompt.result or b"null")
    return str(reply.get("model") or "") if isinstance(reply, dict) else ""


def keeps_recorded_model(prompt: Recorded, model: str) -> bool:
    """Whether a backtest with this `--model` would ask the model that gave a recorded reply."""
    return not model or model == model_of(prompt) or orjson.loads(prompt.args).get("path") == _EMBEDDINGS


def _takes_other_model(function: str, args: Any) -> bool:
    return function == "prompt" and not (isinstance(args, NativeRequest) and args.path == _EMBEDDINGS)


def _may_change(step: Recorded) -> bool:
    return any(each.begin.function in _MAY_CHANGE for each in step.records_inside())


def _has_step_named(sources: _Sources, step: Recorded, names: tuple[str, ...]) -> bool:
    inner = (sources.by_seq.get(each.seq) for each in step.record.walk())
    return bool(names) and any(each and each.function == "step" and each.name in names for each in inner)


def _has_same_files(run: Run, recorded: Recorded) -> bool:
    before, _ = recorded.file_changes()
    has_same_changes = contents_after(before) == contents_after(each for _, each in run.workspace.changes)
    return has_same_changes and _has_same_start(run.owner, recorded.run.owner)


def _has_same_start(one: Run, other: Run) -> bool:
    if one.state.inputs.workspace == other.state.inputs.workspace:
        return True
    # Two manifests may differ only in their times.
    ours, theirs = (
        {path: file.blob for path, file in each.workspace.manifest_after(0).entries.items()} for each in (one, other)
    )
    return ours == theirs


def _outcome(recorded: Recorded) -> Outcome:
    end, files = recorded.end, None
    if recorded.function in (*RUN_BY_AGENT, "exec") and (written := recorded.file_changes()[1]):
        files = FileChanges({change.path: change.file for change in written}, [])
    return Outcome(recorded.result, end.failure, warning=end.warning, soft_failure=end.soft_failure, files=files)


def _is_worth_keeping(made: Recorded, is_latest_try: bool, code: str) -> bool:
    """Whether a later backtest takes this call: it was paid for, or what was paid for may depend on its result."""
    record = made.record
    if made.function == "prompt" and made.has_outcome:
        failure = made.end.failure  # A reply that cannot be used, such as a refusal, has been paid for too.
        return not made.end.reused and (failure is None or failure.type == "chidori.ReplyError")
    if record.phase is not Phase.SUCCEEDED:
        return False
    if not is_latest_try or (record.begin.origin_seq and made.end.reused) or made.end.warning:
        return False
    if made.function == "step":
        return made.run.root.versions.first_tree() == code and not record.children and not _may_change(made)
    return made.function in ("now", "uuid", "provider_query", "exec", "http")


def _endpoint(method: str, url: str) -> tuple[str, str]:
    return method, url.partition("?")[0]


def _refusal_on_record(sources: _Sources, args: Any) -> Outcome | None:
    """A program's telemetry differs each time. If the recorded run never got such a request out, nor does this one."""
    if not (isinstance(args, HttpArgs) and args.proxied):
        return None
    if _endpoint(args.method, args.url) not in sources.refused_endpoints:
        return None
    return Outcome.failed("Denied", "the recorded run did not send this request either")
