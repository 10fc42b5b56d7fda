"""Finding where a backtest's run first left the recorded run."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from chidori_common.views.backtests import FirstChange
from chidori_journal.errors import Invalid
from chidori_journal.model.divergence import Difference
from chidori_journal.model.lifecycle import Status
from chidori_journal.replay.divergence import first_difference
from chidorid.effects.base import Effects, Outcome
from chidorid.matching.ignore import IgnoreRules
from chidorid.runs.backtesting.index import Recorded, calls_of, contents_after, with_recorded_ids
from chidorid.runs.backtesting.recordings import model_of
from chidorid.runs.run import Run
from chidorid.sessions.messages import explain
from chidorid.sessions.turns.rules import rules_for

_LABEL_CHARACTERS, _DIFF_CHARACTERS = 60, 400


@dataclass(frozen=True, slots=True)
class Change:
    """A first change. The recorded run's calls from `from_seq` on come at or after it."""

    view: FirstChange
    from_seq: int


def first_change(old: Run, new: Run, effects: Effects) -> Change | None:
    """Return None if the new run made the recorded calls, and ended with the same output and files.

    A run that was stopped is compared only as far as it got.
    """
    recorded, is_whole = calls_of(old), new.status is not Status.CANCELLED
    by_seq, made = {each.seq: each for each in recorded}, calls_of(new)
    left_out = _left_out(recorded, made)
    latest = dict[str, int]()  # For each new run, this is the highest seq that it has taken a record from.
    for call in made:
        source, reached = by_seq.get(call.record.begin.origin_seq), latest.get(call.run.id, 0)
        if source and _is_repeat(call, source):
            if source.seq <= reached and not _may_be_reordered(source):
                return _of_call("new_call", call, source, f"{_name(call, effects)} came again, or later", source.seq)
            skipped = (each for each in left_out if each.run is source.run and each.seq < source.seq)
            if is_whole and not _may_be_reordered(source) and (missing := next(skipped, None)):
                return _missing(missing, effects)
            latest[call.run.id] = max(reached, 0 if _may_be_reordered(source) else source.seq)
        elif source or _is_new(call, is_whole=is_whole):
            instead = source or next((each for each in left_out if each.function == call.function), None)
            return _changed(call, instead, max(latest.values(), default=0) + 1, effects)
    if not is_whole:
        return None
    if missing := next((each for each in left_out if not each.record.begin.optional), None):
        return _missing(missing, effects)
    rules = rules_for(new.state.placement.launch)
    view = _other_output(old, new, rules) or _other_files(old, new, rules)
    return view and Change(view, max(by_seq, default=0) + 1)


def _left_out(recorded: list[Recorded], made: list[Recorded]) -> list[Recorded]:
    """Return the recorded calls that the new run should have made, and has not."""
    by_seq, taken = {each.seq: each for each in recorded}, set[int]()
    for call in made:
        if source := by_seq.get(call.record.begin.origin_seq):
            taken.add(source.seq)
            if not call.has_outcome or call.end.reused:
                taken.update(each.seq for each in source.records_inside())
    wanted = (each for each in recorded if each.has_outcome and each.seq not in taken)
    return [each for each in wanted if each.function == "prompt" or not each.record.begin.optional]


def _may_be_reordered(source: Recorded) -> bool:
    return source.is_concurrent or source.record.begin.optional or bool(source.record.begin.parent_seq)


def _is_repeat(call: Recorded, source: Recorded) -> bool:
    if not call.has_outcome:
        return call.function != "prompt" or not source.has_outcome or call.run.status is not Status.CANCELLED
    return source.has_outcome and (call.function != "prompt" or (call.end.reused and call.result == source.result))


def _is_new(call: Recorded, *, is_whole: bool) -> bool:
    """A request that a program sends in the background, and that is refused, is no change."""
    if not call.has_outcome:
        return not is_whole
    return not (call.record.begin.optional and call.function == "http" and call.end.failure)


def _changed(call: Recorded, instead: Recorded | None, from_seq: int, effects: Effects) -> Change:
    name = _name(call, effects)
    if instead is None:
        return _of_call("new_call", call, None, f"{name} is new", from_seq)
    if not call.record.begin.origin_seq and (difference := first_difference(instead.args, call.args, "args")):
        how = f"was called with other arguments: {_described(difference)}"
    elif call.function == "prompt" and instead.has_outcome:
        how = f"went to {call.run.state.inputs.model}, not {model_of(instead) or 'the recorded model'}"
    else:
        how = "ended, which it had not in the recorded run"
    return _of_call("changed_call", call, instead, f"{name} {how}", min(from_seq, instead.seq))


def _of_call(
    kind: Literal["changed_call", "new_call"], call: Recorded, source: Recorded | None, summary: str, from_seq: int
) -> Change:
    old_seq = source.seq if source else None
    return Change(
        FirstChange(kind=kind, seq=call.seq, old_seq=old_seq, function=call.function, summary=summary), from_seq
    )


def _missing(call: Recorded, effects: Effects) -> Change:
    summary = f"{_name(call, effects)} was left out"
    view = FirstChange(kind="missing_call", seq=None, old_seq=call.seq, function=call.function, summary=summary)
    return Change(view, call.seq)


def _other_output(old: Run, new: Run, rules: IgnoreRules) -> FirstChange | None:
    progress = new.state.progress
    output = with_recorded_ids(new, new.journal.blob(progress.output)) if progress.output else b""
    found = explain.changed_output(old, Outcome(output, progress.failure), new.vault, rules, exact=False)
    if found is None:
        return None
    summary = _described(found.difference)
    return FirstChange(kind="output", seq=None, old_seq=None, function="", summary=summary)


def _other_files(old: Run, new: Run, rules: IgnoreRules) -> FirstChange | None:
    before, after = (contents_after(change for _, change in run.workspace.changes) for run in (old, new))
    host = old.state.inputs.host_folder
    ignored = tuple(f"{folder}/" for folder in (host.ignored_at_start if host else ()))
    for path in sorted(before | after):
        was, now = old.workspace.manifest.entries.get(path), new.workspace.manifest.entries.get(path)
        if (was and was.blob) == (now and now.blob) or path.startswith(ignored) or rules.ignores_file(path):
            continue
        if not (
            was
            and now
            and was.blob
            and now.blob
            and rules.same_file(path, old.workspace.read(was), new.workspace.read(now))
        ):
            return FirstChange(kind="files", seq=None, old_seq=None, function="", summary=f"the file {path} differs")
    return None


def _described(difference: Difference) -> str:
    change = difference.diff or f"was {difference.recorded} and is now {difference.issued}"
    return f"{difference.path} {change[:_DIFF_CHARACTERS]}"


def _name(call: Recorded, effects: Effects) -> str:
    effect, label = effects.get(call.function), ""
    with suppress(Invalid):  # An imported record may be of any shape.
        label = " ".join(effect.label(effect.read(call.args))[: 2 * _LABEL_CHARACTERS].split()) if effect else ""
    label = f"{label[:_LABEL_CHARACTERS]}…" if len(label) > _LABEL_CHARACTERS else label
    return f'{call.function} "{label}"' if label else call.function
