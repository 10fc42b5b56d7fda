"""What a fork's live calls take from the run that it was forked from."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from chidori_journal.model import values
from chidori_journal.model.entries import End
from chidori_journal.model.facts import Origin
from chidori_journal.model.files import is_scratch
from chidori_journal.replay.ledger import Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.effects.base import Effects, FileChanges, Outcome, Waiting
from chidorid.runs import family
from chidorid.runs.calls import records
from chidorid.runs.context import RunContext
from chidorid.runs.counterparts import Counterpart
from chidorid.runs.run import Run
from chidorid.settings import Settings

_NO_COUNTERPART = Counterpart()
_LOOK_AHEAD = 16


class _Index:
    """What has been worked out about one fork's origin. It must not refer to the fork, or that stays in memory."""

    def __init__(self, origin: Run, facts: Origin) -> None:
        self.origin = origin
        self.facts = facts
        self.ledger = origin.journal.ledger_at(facts.position)  # The origin may have continued since.
        self.unsafe_targets = facts.unsafe_targets
        self.unsafe_targets_as_of = (0, 0)

    @cached_property
    def later(self) -> dict[tuple[str, str, str], list[Record]]:
        """The origin's records after the fork point, by function, key and args. Each list has its earliest last."""
        later = defaultdict(list)
        for record in reversed(list(self.ledger.after(0))):
            if record.rank > self.facts.position and not record.is_note and not record.set_aside:
                args = values.fingerprint(self.origin.journal.args_of(record))
                later[record.begin.function, record.begin.key, args].append(record)
        return later


class ForkOrigins:
    """Matches a fork's calls with its origin's, to reuse a result or to keep an unsafe effect from being repeated."""

    def __init__(self, effects: Effects, settings: Settings) -> None:
        self._effects = effects
        self._settings = settings
        self._indexes: WeakKeyDictionary[Run, _Index] = WeakKeyDictionary()

    def counterpart(self, run: Run, call: Call, args: Any) -> Counterpart:
        """Return what a live call takes from the run's origin. A run that is no fork takes nothing."""
        index = self._index(run)
        # A fork that has continued since its fork point has no call in common with its origin.
        record = self._match(run, index, call) if index and run.ledger.start == index.ledger.start else None
        if index is None or record is None:
            return _NO_COUNTERPART
        facts = index.facts
        if record.seq == facts.seq:
            warning = "its result was given by `chidorictl fork`"
            given = Outcome(run.journal.blob(facts.result), warning=warning) if facts.result else None
            return Counterpart(record.seq, given, other_model=facts.other_model and call.function == "prompt")
        if not self._may_reuse(run, facts, record, args):
            return Counterpart(record.seq)
        seqs = {each.seq for each in record.walk()}
        written = [change for _, change in index.ledger.file_changes if change.seq in seqs]
        if not all(is_scratch(change.path) for change in written):
            return Counterpart(record.seq)  # The fork's files may differ from those that the call started with.
        files = FileChanges({change.path: change.file for change in written}, []) if written else None
        journal = index.origin.journal
        warning = journal.entry_of(End, record.end_position).warning
        deltas = journal.value(record.deltas_position) if record.deltas_position else b""
        return Counterpart(
            record.seq, Outcome(journal.value(record.end_position), warning=warning, files=files), deltas
        )

    def took_old_path(self, run: Run, patch: Call) -> bool:
        """Whether a fork must still make its origin's call again, and the origin got false from this `patched`."""
        index = self._index(run)
        if index is None:
            return False
        facts, origin = index.facts, index.origin.ledger
        must_repeat_call = (facts.reuse or facts.result or facts.other_model) and not facts.other_source
        if not must_repeat_call or facts.seq not in origin.records or run.ledger.taken_from_origin:
            return False
        asked = patch.function, patch.key, patch.digest
        return all((each.begin.function, each.begin.key, each.begin.digest) != asked for each in origin.after(0))

    def has_done(self, run: Run, target: str) -> bool:
        """Whether the run's origin has had this unsafe effect since the fork point. It may have gone on since."""
        index = self._index(run)
        if index is None:
            return False
        origin = index.origin
        progress = origin.ledger.position, origin.state.spending.calls_below
        if progress != index.unsafe_targets_as_of:
            index.unsafe_targets_as_of = progress
            index.unsafe_targets = self.unsafe_targets_since(origin, index.facts.position)
        return target in index.unsafe_targets

    def unsafe_targets_since(self, origin: Run, position: int) -> tuple[str, ...]:
        """Return the policy targets of the unsafe calls that a run and its children had not ended by `position`."""
        earlier = origin.state.relations.origin
        targets = set(earlier.unsafe_targets if earlier else ())
        later = [(origin, each) for each in _records_since(origin, position) if not 0 < each.end_position <= position]
        seqs = {record.seq for _, record in later}
        for child in family.traced(origin, with_earlier=position < origin.ledger.start):
            if child is not origin and (family.parent_seq(child) in seqs or child.parent is not origin):
                later += ((child, record) for record in _records_since(child, 1))
        for run, record in later:
            if record.begin.unsafe and (record.failed_attempts or not record.hold):
                effect, args = records.effect_and_args(self._effects, run, record)
                if subject := effect.subject(args, RunContext(run, self._settings)):
                    targets.add(subject.target)
        return tuple(sorted(targets))

    def _index(self, run: Run) -> _Index | None:
        facts = run.state.relations.origin
        if facts is None:
            return None
        index = self._indexes.get(run)
        if index is None or index.origin.journal.is_refused:  # An evicted copy no longer follows the origin.
            index = self._indexes[run] = _Index(run.relative(facts.run_id), facts)
        return index

    def _match(self, run: Run, index: _Index, call: Call) -> Record | None:
        origin, facts, taken = index.origin, index.facts, run.ledger.taken_from_origin
        if call.record and call.record.positions[0] <= facts.position:  # The call was open at the fork point.
            return index.ledger.records.get(call.record.seq)
        if call.record:
            return index.ledger.records.get(call.record.begin.origin_seq)
        is_format_1 = origin.state.identity.record_format == 1
        for args in (call.args, *(self._effects[call.function].format_1_forms(call.args) if is_format_1 else ())):
            alike = index.later.get((call.function, call.key, values.fingerprint(args)), [])
            while alike and alike[-1].seq in taken:
                alike.pop()
            if alike:
                return alike[-1]
        if turn := self._same_turn(run, index, call):
            return turn
        chosen = index.ledger.records.get(facts.seq)
        is_edited = chosen and facts.other_source and chosen.begin.function == call.function
        return chosen if is_edited and facts.seq not in taken else None

    def _same_turn(self, run: Run, index: _Index, call: Call) -> Record | None:
        """Return the origin's record of a gateway request, which the fork's rerun does not repeat byte for byte."""
        origin, facts, taken = index.origin, index.facts, run.ledger.taken_from_origin
        if call.resembles is None or call.matches is None:
            return None
        chosen = index.ledger.records.get(facts.seq)
        if chosen and facts.seq not in taken and call.resembles(origin.journal.args_of(chosen)):
            return chosen
        if not facts.reuse:
            return None
        later = (each for each in index.ledger.after(facts.seq) if each.seq not in taken and not each.set_aside)
        turns = islice((each for each in later if each.begin.function == call.function), _LOOK_AHEAD)
        return next((each for each in turns if call.matches(origin.journal.args_of(each))), None)

    def _may_reuse(self, run: Run, facts: Origin, record: Record, args: Any) -> bool:
        effects = self._effects
        effect = effects[record.begin.function]
        # A call from before the fork point is shared, even if it ended after it. An answer that came later is not.
        is_wanted = facts.reuse or (record.seq < facts.seq and not isinstance(effect, Waiting))
        inner = list(record.walk())[1:]
        return (
            is_wanted
            and record.phase is Phase.SUCCEEDED
            and effect.can_reuse(args, RunContext(run, self._settings), facts.run_id, record)
            and all(each.begin.function in effects and effects[each.begin.function].reusable for each in inner)
            and all(each.seq != facts.seq for each in inner)
        )


def _records_since(run: Run, position: int) -> Iterator[Record]:
    """Yield the records of the journal that has this position, and of the later journals."""
    first = run.journal.ledger_at(position)
    for ledger in run.journal.ledgers(after_seq=first.last_seq - 1):
        if ledger.start >= first.start:
            yield from ledger.records.values()
