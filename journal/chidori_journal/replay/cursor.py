"""Replay: what to do with each call of one lease.

The cursor is told what the agent and the journal did, and queues actions for its caller to carry out. The
run itself has a scope, and so has each step or tool while its function runs. Within a scope:

- A call claims the first unclaimed record that matches it. A finished record answers for all the
  calls under it, which are not made again.
- Outcomes are released in the order in which they ended, each once its record is claimed. Live outcomes
  take the same queue, so the agent sees the same order in a replay as it did the first time.
- Nothing starts until every record is claimed, every outcome is handed over, and the agent has blocked.
  An outcome still to be handed over may be the one that makes the agent cancel the call.
- A scope that cannot advance is stuck. At the top level that is a divergence. A step or tool need not be
  deterministic, so there the unclaimed records are set aside, unless one is unsafe to repeat.

A reconnect builds a new cursor with a head start: the calls that the journal knows by number are claimed,
and the outcomes that the client has are not released again.
"""

from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter

from chidori_journal.model.entries import PATCHED, RUN_BY_AGENT
from chidori_journal.replay.actions import (
    Abandon,
    Action,
    Copy,
    Diverge,
    Doubt,
    Eager,
    Recheck,
    Release,
    Rerun,
    Start,
    Tolerate,
    WentLive,
)
from chidori_journal.replay.ledger import Ledger, Phase, Record
from chidori_journal.replay.matching import Call, Pool, ReadArgs

_NO_NOTES: Counter[tuple[str, str]] = Counter()


@dataclass(slots=True, eq=False)
class _Scope:
    """The progress of replay among the direct children of one parent."""

    parent: Call | None
    unclaimed: Pool
    reusable: Pool  # records that replay does not wait for, but that a live call may take over
    outcomes: deque[Record]  # ended and not yet released, in the order of their ends
    notes: Counter[tuple[str, str]]  # the recorded notes that have not been seen again, by function and digest
    held: dict[int, Call] = field(default_factory=dict)  # the calls that wait for the scope to go live
    unreleased: int = 0  # claimed records among the outcomes
    # A report that the agent is blocked counts for this scope only once the agent has received this many messages.
    sent: int = 0
    live: bool = False
    doubted: bool = False  # A person has to agree before the unclaimed records are set aside.
    patches: Mapping[tuple[str, str], Record] | None = None  # the first record of each `patched`, by key and digest

    @property
    def number(self) -> int:
        return self.parent.number if self.parent else 0

    @property
    def exhausted(self) -> bool:
        return not self.unclaimed and not self.outcomes

    def unmatched(self) -> list[Call]:
        return [call for call in self.held.values() if call.record is None]


class Cursor:
    """Decides, for one connection of an agent, whether each call is replayed, started or a divergence.

    After each call of a method, the caller carries out and removes what is in `actions`.

    `received` has the seqs whose outcomes a reconnecting agent already has. With `lax`, a call may take the next record
    of its function though their args differ. A `read_only` cursor starts nothing. `eager` allows the action `Eager`.
    The steps with the seqs in `reruns` get a `Rerun`, and their recorded outcomes wait until that has ended.
    """

    def __init__(
        self,
        ledger: Ledger,
        read_args: ReadArgs,
        *,
        epoch: int,
        received: Container[int] = (),
        lax: bool = False,
        read_only: bool = False,
        eager: bool = True,
        reruns: Container[int] = (),
    ) -> None:
        self.actions: deque[Action] = deque()
        # By number: the calls whose outcome has not been released.
        self.calls: dict[int, Call] = {}
        self._read_args = read_args
        self._epoch = epoch
        self._received = received
        self._lax = lax
        self._read_only = read_only
        self._eager = eager
        self._reruns = reruns
        self._rerunning: set[int] = set()  # by seq
        self._nothing = Pool(read_args)
        self._blocked_at = 0
        self._claims: dict[int, Call] = {}
        self._scopes: dict[int, _Scope] = {}
        self._replaying: dict[int, _Scope] = {}
        self._open_scope(None, ledger.top_level)

    @property
    def is_replaying(self) -> bool:
        return bool(self._stalled())

    @property
    def has_claimed_all(self) -> bool:
        return self._scopes[0].exhausted

    @property
    def has_allowed_eager_steps(self) -> bool:
        """Whether the action `Eager` has been given for the top level."""
        scope = self._scopes[0]
        return self._eager and scope.live and not scope.reusable

    @property
    def is_at_rest(self) -> bool:
        """True if steps may start without asking and no call is open, so a finished step can bypass the cursor."""
        scope = self._scopes[0]
        return self._eager and scope.live and not (self.calls or scope.outcomes or scope.reusable)

    @property
    def next_unclaimed(self) -> Record | None:
        return next(iter(self._scopes[0].unclaimed), None)

    @property
    def unclaimed(self) -> Pool:
        """The top-level records that replay still waits for. Only the cursor may take from these."""
        return self._scopes[0].unclaimed

    @property
    def unmatched(self) -> list[Call]:
        """The top-level calls that are held and have no record."""
        return self._scopes[0].unmatched()

    @property
    def has_nested_scope(self) -> bool:
        """True while the function of any step or tool is running."""
        return len(self._scopes) > 1

    def claimant(self, record: Record) -> Call | None:
        return self._claims.get(record.seq)

    def has_scope(self, number: int) -> bool:
        """Return whether calls may be made under this parent: 0, or a step or tool whose function is running."""
        return number in self._scopes

    def has_started(self, call: Call) -> bool:
        """Return whether the call has had its `Start`."""
        return call.number not in self._scopes[call.parent].held

    def claim(self, call: Call) -> bool:
        """Give the call its record, and return whether the journal has one. If not, pass the call to `admit`."""
        scope = self._scopes[call.parent]
        if call.find_record is None:
            record = None if scope.live or call.started else scope.unclaimed.take(call)
        elif record := call.find_record():
            scope.unclaimed.remove(record)
        if record is None:
            return False
        self.calls[call.number] = call
        scope.held.pop(call.number, None)  # A call that found no record may try again.
        self._claim(scope, call, record)
        return True

    def prefetchable(self) -> Iterator[Record]:
        """Yield the next records whose calls did not overlap, so that their outcomes can be sent in advance."""
        scope = self._scopes[0]
        for ended, unclaimed in zip(() if self.calls else scope.outcomes, scope.unclaimed, strict=False):
            if ended is not unclaimed or ended.seq in self._reruns:
                return
            yield ended

    def skip(self, records: Iterable[Record]) -> None:
        """Take note that the agent has used these records, the first of `prefetchable`, without issuing their calls."""
        scope = self._scopes[0]
        for record in records:
            scope.unclaimed.remove(record)
            scope.outcomes.popleft()
        self._release(scope)  # A request to the gateway may have claimed the next.

    def admit(self, call: Call) -> None:
        """Accept a valid call that claimed nothing. It starts at once if its scope is live, and else is held."""
        scope = self._scopes[call.parent]
        self.calls[call.number] = call
        if call.started and not scope.live and not self._read_only:
            # The client was live before it reconnected, and has acted on that.
            self._tolerate_all(scope)
            if not scope.unclaimed:
                self._go_live(scope)
        if scope.live:
            self._start(scope, call)
        else:
            scope.held[call.number] = call

    def withdraw(self, call: Call) -> None:
        """Undo the `admit` of a call that is held, so that it can be refused."""
        del self._scopes[call.parent].held[call.number]
        self._forget(call)

    def should_record(self, note: Call) -> bool:
        """Return whether to record a note. During replay, that needs an unrecorded note after the last outcome."""
        scope = self._scopes[note.parent]
        if scope.live:
            return True
        if scope.notes[note.function, note.digest] > 0:
            scope.notes[note.function, note.digest] -= 1
            return False
        return scope.exhausted and not self._read_only

    def recorded_patch(self, call: Call, *, is_counted: bool) -> Record | None:
        """Return the record which shows that this call of `patched` was answered with true.

        A call that `is_counted` says in its args which occurrence it is, so it has a record of its own. Any other call
        gets the first record of its name, once replay has reached that.
        """
        scope = self._scopes[call.parent]
        record = scope.patches.get((call.key, call.digest)) if scope.patches else None
        upcoming = next(iter(scope.unclaimed), None)
        return record if record and (is_counted or upcoming is None or record.rank < upcoming.rank) else None

    def has_replayed(self, parent: int) -> bool:
        """Return whether no recorded call is left to be made, or to be answered, under this parent."""
        scope = self._scopes[parent]
        return scope.live or scope.exhausted

    def due_records(self) -> Iterator[Record]:
        """Yield the unclaimed top-level records that began before the next outcome, and so do not depend on it."""
        scope = self._scopes[0]
        limit = scope.outcomes[0].end_position if scope.outcomes else float("inf")
        return takewhile(lambda record: record.rank < limit, scope.unclaimed)

    def give(self, call: Call, record: Record) -> None:
        """Give an unclaimed record to a held call that has matched none."""
        scope = self._scopes[call.parent]
        scope.unclaimed.remove(record)
        del scope.held[call.number]
        self._claim(scope, call, record)

    def cancel(self, call: Call) -> bool:
        """Cancel a call, and return whether to record that now. A held call's cancel waits for its `Start`."""
        call.cancelled = True
        scope = self._scopes[call.parent]
        self._release(scope)
        return call.number not in scope.held and call.record is not None and call.record.is_open

    def bind(self, call: Call, record: Record) -> None:
        """Make this the call's record."""
        call.record = record
        self._claims[record.seq] = call

    def enter_scope(self, call: Call) -> None:
        """Open the scope of a step or tool whose function is about to run."""
        assert call.record
        if call.started and not call.record.children:  # The common case, and there is nothing to replay.
            self._scopes[call.number] = _Scope(call, self._nothing, self._nothing, deque(), _NO_NOTES, live=True)
        else:
            self._open_scope(call, call.record.children)

    def leave_scope(self, call: Call) -> None:
        """Close the scope of a step or tool whose attempt has failed. Its call stays open for another."""
        self._close_scope(call.number)

    def rerun_ended(self, call: Call) -> list[Record]:
        """Let a step that has run again have its recorded outcome. Returns the recorded calls that it left out."""
        assert call.record
        left_out = list(self._scopes[call.number].unclaimed)
        self._close_scope(call.number)
        self._rerunning.remove(call.record.seq)
        self._release(self._scopes[call.parent])
        return left_out

    def ended(self, record: Record, parent_number: int | None) -> None:
        """Queue the outcome of a record that has just ended. `parent_number` is None if its parent has no scope."""
        call = self._claims.get(record.seq)
        if call:
            self._close_scope(call.number)
        scope = None if parent_number is None else self._scopes.get(parent_number)
        if scope is None or record.set_aside or record.phase is Phase.DROPPED or (record.begin.optional and not call):
            return
        if call:
            scope.held.pop(call.number, None)
            scope.unreleased += 1
        scope.outcomes.append(record)
        self._release(scope)

    def sent(self, parent: int, count: int) -> None:
        """Take note that the agent's code under `parent` will run again on the agent's `count`th message."""
        if scope := self._replaying.get(parent):
            scope.sent = count

    def blocked(self, received: int) -> None:
        """Take note that the agent has handled `received` messages and cannot go on. Exhausted scopes go live."""
        self._blocked_at = received
        for scope in list(self._replaying.values()):
            if not scope.exhausted or received < scope.sent or scope.doubted:
                continue
            if not self._read_only:
                self._go_live(scope)
            elif unmatched := scope.unmatched():
                self.actions.append(Diverge(unmatched[0], None))

    def has_unmatched_call(self) -> bool:
        """Return whether replay is holding a call that has no record."""
        return any(scope.unmatched() for scope in self._stalled())

    def has_waiting_call(self) -> bool:
        """Return whether any call is waiting for replay to advance."""
        return bool(self._replaying) and any(scope.held or scope.unreleased for scope in self._stalled())

    def stuck(self, *, idle: bool) -> None:
        """Stop waiting for the unclaimed records, because the agent is idle or the replay timeout has passed."""
        for scope in self._stalled():
            if scope.exhausted or not (idle or scope.held or scope.unreleased):
                continue
            if scope.parent:
                self._give_up_on(scope, scope.parent)
            elif self._tolerate_all(scope):
                self.actions.append(Recheck())
            else:
                self.actions.append(self._divergence(scope))

    def recheck(self) -> None:
        """Repeat the last `blocked` after a stuck scope was freed, since an agent that got no message will not."""
        self.blocked(self._blocked_at)

    def set_aside(self, parent: Call) -> None:
        """Go on without the records of an `Abandon` or a `Doubt`, which the journal has now set aside."""
        scope = self._scopes[parent.number]
        scope.doubted = False
        scope.reusable = Pool(self._read_args, [*scope.reusable, *(r for r in scope.unclaimed if r.set_aside)])
        scope.unclaimed = Pool(self._read_args, (r for r in scope.unclaimed if not r.set_aside))
        for record in scope.outcomes:
            if record.set_aside and (call := self._claims.get(record.seq)):
                scope.unreleased -= 1
                scope.held[call.number] = call
        scope.outcomes = deque(record for record in scope.outcomes if not record.set_aside)
        self._release(scope)
        self.actions.append(Recheck())

    def finish(self) -> Diverge | list[Call]:
        """Handle the agent's return. Gives a divergence, or else the calls that were issued and never started."""
        scope = self._scopes[0]
        self._tolerate_all(scope)
        if scope.unclaimed or (self._read_only and scope.unmatched()):
            return self._divergence(scope)
        return scope.unmatched()

    def _open_scope(self, parent: Call | None, records: Iterable[Record]) -> None:
        usable = [record for record in records if not record.copied]
        optional = {r.seq for r in usable if r.begin.optional and r.begin.epoch != self._epoch}
        notes = [r for r in usable if r.is_note]
        calls = [r for r in usable if not r.is_note] if notes else usable
        due = [r for r in calls if not (r.set_aside or r.seq in optional or self._has_received(r))]
        ended = (record for record in due if record.end_position and record.phase is not Phase.DROPPED)
        # An agent that has reconnected is past the notes that it made before the calls that it has had answered.
        passed = max((r.rank for r in calls if r.seq in self._received), default=0) if notes else 0
        scope = _Scope(
            parent,
            unclaimed=Pool(self._read_args, (r for r in due if r.begin.epoch != self._epoch)),
            reusable=Pool(
                self._read_args,
                (r for r in usable if (r.set_aside and not r.is_note) or (r.seq in optional and r.is_open)),
            ),
            outcomes=deque(sorted(ended, key=attrgetter("end_position"))),
            notes=Counter((r.begin.function, r.begin.digest) for r in notes if r.rank > passed),
            patches={(r.begin.key, r.begin.digest): r for r in reversed(notes) if r.begin.function == PATCHED},
        )
        self._scopes[scope.number] = self._replaying[scope.number] = scope
        for record in due:
            if record.begin.epoch == self._epoch:
                self._rejoin(scope, record)
        self._release(scope)
        if not due and not self._read_only:
            self._go_live(scope)

    def _has_received(self, record: Record) -> bool:
        """Whether the agent surely has this outcome. Of a repeated call, it may have only the earlier one."""
        return record.seq in self._received and not (record.is_repeated and record.begin.epoch == self._epoch)

    def _rejoin(self, scope: _Scope, record: Record) -> None:
        """Claim a record that this lease made before the agent reconnected."""
        begin = record.begin
        call = Call(begin.number, scope.number, begin.function, cancelled=record.phase is Phase.CANCELLED)
        self.calls[call.number] = call
        self.bind(call, record)
        if not record.is_open:
            scope.unreleased += 1
        elif begin.function in RUN_BY_AGENT and record.phase is Phase.BEGUN:
            self.enter_scope(call)

    def _close_scope(self, number: int) -> None:
        if self._scopes.pop(number, None) is None:
            return
        self._replaying.pop(number, None)
        for call in [call for call in self.calls.values() if call.parent == number]:
            self._close_scope(call.number)
            self._forget(call)

    def _claim(self, scope: _Scope, call: Call, record: Record) -> None:
        self.bind(call, record)
        if record.is_open:
            scope.held[call.number] = call
        elif record.phase is not Phase.DROPPED:
            scope.unreleased += 1
            if record.seq in self._reruns:
                self._rerunning.add(record.seq)
                self.actions.append(Rerun(call))
            self._release(scope)

    def _release(self, scope: _Scope) -> None:
        while scope.outcomes and (call := self._claims.get(scope.outcomes[0].seq)):
            # A cancel is the agent's own act, so the agent must repeat it before any later outcome is released.
            if scope.outcomes[0].phase is Phase.CANCELLED and not call.cancelled:
                break
            if scope.outcomes[0].seq in self._rerunning:
                break
            scope.outcomes.popleft()
            scope.unreleased -= 1
            self._forget(call)
            self.actions.append(Release(call))

    def _forget(self, call: Call) -> None:
        del self.calls[call.number]
        if call.record:
            self._claims.pop(call.record.seq, None)

    def _go_live(self, scope: _Scope) -> None:
        scope.live = True
        del self._replaying[scope.number]
        self.actions.append(WentLive(scope.number))
        if self._eager and not scope.reusable:
            self.actions.append(Eager(scope.number))
        held, scope.held = scope.held, {}
        for number in sorted(held):
            self._start(scope, held[number])

    def _start(self, scope: _Scope, call: Call) -> None:
        reused = scope.reusable.take(call) if scope.reusable and not call.record and not call.cancelled else None
        if reused and not reused.is_open:
            self.actions.append(Copy(call, reused))
        else:
            if reused:
                self.bind(call, reused)
            self.actions.append(Start(call))
        if reused and self._eager and not scope.reusable:
            self.actions.append(Eager(scope.number))

    def _stalled(self) -> list[_Scope]:
        return [scope for scope in self._replaying.values() if not scope.doubted]

    def _give_up_on(self, scope: _Scope, parent: Call) -> None:
        left = list(scope.unclaimed) or [scope.outcomes[0]]
        if any(each.begin.unsafe and not each.never_started for record in left for each in record.walk()):
            scope.doubted = True
            self.actions.append(Doubt(parent, left))
        else:
            self.actions.append(Abandon(parent, left))

    def _tolerate_all(self, scope: _Scope) -> bool:
        tolerated = False
        while self._lax and self._tolerate(scope):
            tolerated = True
        return tolerated

    def _tolerate(self, scope: _Scope) -> bool:
        call, record = next(iter(scope.unmatched()), None), next(iter(scope.unclaimed), None)
        if not call or not record or (call.function, call.key) != (record.begin.function, record.begin.key):
            return False
        self.actions.append(Tolerate(call))
        self.give(call, record)
        return True

    @staticmethod
    def _divergence(scope: _Scope) -> Diverge:
        record = next(iter(scope.unclaimed), None)
        unmatched = scope.unmatched()
        if record is None and scope.outcomes:
            return Diverge(None, scope.outcomes[0])  # The recorded call was cancelled, and this time it was not.
        alike = (call for call in unmatched if record and call.function == record.begin.function)
        return Diverge(next(alike, next(iter(unmatched), None)), record)
