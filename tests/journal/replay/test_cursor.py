"""The cursor by itself: an agent's calls go in, and actions come out."""

import pytest

from chidori_journal.model.entries import Held, SetAside
from chidori_journal.model.values import digest
from chidori_journal.replay.actions import (
    Abandon,
    Copy,
    Diverge,
    Doubt,
    Eager,
    Recheck,
    Release,
    Start,
    Tolerate,
    WentLive,
)
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Ledger
from chidori_journal.replay.matching import Call
from support.journals import args_of, begin, end, fail

ARGS = {digest(args_of(label)): args_of(label) for label in "abcd"}
A_THEN_B = [begin(1, "a"), end(1), begin(2, "b"), end(2)]


class Replay:
    """Plays the part of a session. The journal is from epoch 1, so a replay in epoch 1 is a reconnect."""

    def __init__(self, entries, *, epoch=2, eager=False, **options):
        self.ledger = Ledger(entries)
        self.records = self.ledger.records
        self.cursor = Cursor(self.ledger, lambda r: ARGS[r.begin.digest], epoch=epoch, eager=eager, **options)
        self._last_number = 100

    def call(self, label, function="step", *, parent=0, args=None):
        self._last_number += 1
        args = args or args_of(label)
        return Call(self._last_number, parent, function, args=args, digest=digest(args))

    def issue(self, *args, **options):
        call = self.call(*args, **options)
        if not self.cursor.claim(call):
            self.cursor.admit(call)
        return call

    def actions(self):
        taken = list(self.cursor.actions)
        self.cursor.actions.clear()
        return taken


def test_a_run_with_no_records_is_live_at_once():
    replay = Replay([], eager=True)
    call = replay.issue("a")
    assert replay.actions() == [WentLive(0), Eager(0), Start(call)]


def test_recorded_calls_are_answered_and_a_new_one_starts_only_once_the_agent_blocks():
    replay = Replay(A_THEN_B)
    a, b, c = map(replay.issue, "abc")
    assert replay.actions() == [Release(a), Release(b)]
    replay.cursor.sent(0, 2)
    replay.cursor.blocked(1)  # The agent has yet to see the second outcome, which may make it cancel `c`.
    assert replay.actions() == []
    replay.cursor.blocked(2)
    assert replay.actions() == [WentLive(0), Start(c)]


def test_outcomes_are_released_in_the_order_in_which_they_ended():
    replay = Replay([begin(1, "a"), begin(2, "b"), end(2), end(1)])
    a = replay.issue("a")
    assert replay.actions() == []
    b = replay.issue("b")
    assert replay.actions() == [Release(b), Release(a)]


def test_identical_calls_claim_their_records_in_order():
    replay = Replay([begin(1, "a"), begin(2, "a"), end(2), end(1)])
    assert [replay.issue("a").record.seq for _ in range(2)] == [1, 2]


def test_args_match_by_value_and_only_within_their_function():
    replay = Replay(A_THEN_B)
    assert replay.issue("a", "tool").record is None
    assert replay.issue("b", args=b'{ "label": "b" }').record.seq == 2


def test_a_finished_step_answers_for_the_calls_inside_it():
    replay = Replay([begin(1, "a"), begin(2, "b", parent_seq=1), end(2), end(1)])
    a = replay.issue("a")
    assert (replay.actions(), replay.cursor.finish()) == ([Release(a)], [])


def test_a_changed_call_diverges_and_never_starts():
    replay = Replay(A_THEN_B)
    changed = replay.issue("c")
    replay.cursor.blocked(0)
    assert replay.actions() == []
    replay.cursor.stuck(idle=True)
    assert replay.actions() == [Diverge(changed, replay.records[1])]


def test_returning_before_the_last_record_diverges():
    replay = Replay(A_THEN_B)
    replay.issue("a")
    assert replay.cursor.finish() == Diverge(None, replay.records[2])


def test_a_read_only_replay_diverges_at_an_extra_call():
    replay = Replay([], read_only=True)
    extra = replay.issue("a")
    replay.cursor.blocked(0)
    assert replay.actions() == [Diverge(extra, None)]


def test_a_lax_replay_gives_a_changed_call_the_next_record_of_its_function():
    replay = Replay(A_THEN_B, lax=True)
    changed = replay.issue("c")
    replay.cursor.stuck(idle=True)
    assert replay.actions() == [Tolerate(changed), Release(changed), Recheck()]


def test_a_recorded_cancel_holds_back_later_outcomes_until_the_agent_repeats_it():
    replay = Replay([begin(1, "a"), begin(2, "b"), fail(1, cancelled_by="agent"), end(2)])
    a, b = map(replay.issue, "ab")
    assert replay.actions() == []
    assert not replay.cursor.cancel(a)  # It is on record already.
    assert replay.actions() == [Release(a), Release(b)]


def test_a_live_outcome_is_released_when_its_record_ends():
    replay = Replay([begin(1, "a")])
    a = replay.issue("a")
    replay.cursor.blocked(0)
    assert replay.actions() == [WentLive(0), Start(a)] and a.record.seq == 1
    replay.ledger.apply(end(1))
    replay.cursor.ended(a.record, 0)
    assert replay.actions() == [Release(a)]


def changed_step(inner_entries):
    """Run an interrupted step again. It makes another inner call than the recorded one."""
    replay = Replay([begin(1, "a"), *inner_entries])
    step = replay.issue("a")
    replay.cursor.blocked(0)
    replay.cursor.enter_scope(step)
    other = replay.issue("c", parent=step.number)
    replay.actions()
    replay.cursor.stuck(idle=True)
    return replay, step, other


def test_a_step_may_change_and_its_set_aside_results_are_still_reused():
    replay, step, other = changed_step([begin(2, "b", parent_seq=1), end(2)])
    assert replay.actions() == [Abandon(step, [replay.records[2]])]
    replay.ledger.apply(SetAside((2,)))
    replay.cursor.set_aside(step)
    replay.cursor.recheck()
    late = replay.issue("b", parent=step.number)
    assert replay.actions() == [Recheck(), WentLive(step.number), Start(other), Copy(late, replay.records[2])]


@pytest.mark.parametrize(("last", "action"), [(end(2), Doubt), (Held(2, 0, "approval", ""), Abandon)])
def test_setting_aside_an_unsafe_call_needs_a_person_unless_it_never_started(last, action):
    replay, step, _ = changed_step([begin(2, "b", "tool", parent_seq=1, unsafe=True), last])
    assert replay.actions() == [action(step, [replay.records[2]])]


def test_replay_does_not_wait_for_an_optional_call():
    assert Replay([begin(1, "a", "prompt", optional=True), end(1)]).actions() == [WentLive(0)]


def test_a_reconnect_releases_only_the_outcomes_that_the_agent_lacks():
    (release,) = Replay(A_THEN_B, epoch=1, received={1}).actions()
    assert (type(release), release.call.number) == (Release, 2)


def test_a_note_is_recorded_only_if_it_is_new_and_after_the_last_outcome():
    replay = Replay([begin(1, "a"), end(1), begin(2, "b", "log"), end(2)])
    assert not replay.cursor.should_record(replay.call("c", "log"))
    replay.issue("a")
    assert [replay.cursor.should_record(replay.call(label, "log")) for label in "bbc"] == [False, True, True]


def test_prefetching_stops_at_calls_that_ended_out_of_order():
    replay = Replay([*A_THEN_B, begin(3, "c"), begin(4, "d"), end(4), end(3)])
    records = list(replay.cursor.prefetchable())
    assert [record.seq for record in records] == [1, 2]
    replay.cursor.skip(records)
    assert replay.cursor.next_unclaimed.seq == 3
