"""The ledger by itself: entries go in, and records come out."""

import pytest

from chidori_journal.model.entries import (
    AttemptFailed,
    Charge,
    Cleared,
    Consumed,
    Forked,
    Held,
    InDoubt,
    PutBack,
    Released,
    Reserve,
    Restarted,
    Retry,
    SetAside,
    Signalled,
    SourcePinned,
    Tolerated,
    Usage,
)
from chidori_journal.replay.ledger import Ledger, Phase
from support.journals import begin, end, fail

APPROVAL = Held(1, 0, "approval", "the policy asks")


def phases(ledger):
    return [record.phase for record in ledger.after(0)]


def retry(ledger, cause_seq=0):
    ledger.apply(Retry(ledger.retry_position(cause_seq), 0))


@pytest.mark.parametrize(
    ("entry", "phase"),
    [
        (end(1), Phase.SUCCEEDED),
        (fail(1), Phase.FAILED),
        (fail(1, cancelled_by="agent"), Phase.CANCELLED),
        (fail(1, cancelled_by="daemon"), Phase.DROPPED),
    ],
)
def test_an_end_closes_its_record(entry, phase):
    ledger = Ledger([begin(1)])
    assert (phases(ledger), list(ledger.open)) == ([Phase.BEGUN], [1])
    ledger.apply(entry)
    assert (phases(ledger), ledger.open, ledger.records[1].end_position) == ([phase], {}, 2)


def test_records_form_a_tree_and_are_listed_by_seq():
    ledger = Ledger([begin(1), begin(9), begin(2, parent_seq=1), begin(3, parent_seq=2)])
    assert [record.seq for record in ledger.top_level] == [1, 9]
    assert [record.seq for record in ledger.ancestors(ledger.records[3])] == [2, 1]
    assert ([record.seq for record in ledger.after(1)], ledger.last_seq) == ([2, 3, 9], 9)


def test_a_second_begin_is_a_lost_attempt_only_if_the_daemon_runs_the_call():
    ledger = Ledger([begin(1, function="prompt"), begin(2), begin(1, function="prompt"), begin(2)])
    assert [(record.lost_attempts, record.rank) for record in ledger.top_level] == [(1, 1), (0, 2)]


def test_spending_counts_failed_attempts_and_reserves_for_unknown_usage():
    cut_short = Charge("m", Usage(10), 1.0, reserve=Reserve(Usage(10, 90), 5.0))
    ledger = Ledger([begin(1), AttemptFailed(1, 0, "cut", cut_short), end(1, charge=Charge("m", Usage(10, 5), 2.0))])
    spend = ledger.spend["m"]
    assert (spend.requests, spend.usage, spend.cost_usd, spend.reserved_usd) == (2, Usage(20, 5), 3.0, 4.0)


def test_a_retry_reopens_the_cause_and_keeps_a_failure_that_the_agent_handled():
    ledger = Ledger([begin(1), fail(1), begin(2), fail(2), begin(3), end(3)])
    retry(ledger, cause_seq=2)
    assert phases(ledger) == [Phase.FAILED, Phase.REOPENED, Phase.SUCCEEDED]
    assert [record.set_aside for record in ledger.top_level] == [False, False, True]


def test_a_retry_with_no_known_cause_starts_at_the_first_failure():
    ledger = Ledger([begin(1), end(1), begin(2), fail(2), begin(3), fail(3)])
    retry(ledger)
    assert phases(ledger) == [Phase.SUCCEEDED, Phase.REOPENED, Phase.REOPENED]


def test_a_retry_repeats_a_soft_failure_only_if_it_was_the_last_result():
    entries = [begin(1, function="http"), end(1, soft_failure=True)]
    last, handled = Ledger(entries), Ledger([*entries, begin(2), end(2)])
    retry(last)
    retry(handled)
    assert (phases(last), phases(handled)) == ([Phase.REOPENED], [Phase.SUCCEEDED] * 2)


def test_a_retry_of_a_step_keeps_what_succeeded_inside_it():
    ledger = Ledger([begin(1), begin(2, parent_seq=1), end(2), begin(3, parent_seq=1), fail(3), fail(1)])
    retry(ledger, cause_seq=3)
    assert phases(ledger) == [Phase.REOPENED, Phase.SUCCEEDED, Phase.REOPENED]


def test_an_interrupted_unsafe_call_may_have_happened_until_a_person_clears_it():
    ledger = Ledger([begin(1, function="tool", unsafe=True), InDoubt(1, 0)])
    record = ledger.records[1]
    assert record.may_have_happened and record.doubt
    ledger.apply(Cleared(1, 0))
    assert (record.may_have_happened, record.doubt, record.phase) == (False, None, Phase.REOPENED)


def test_an_approved_call_has_not_started_until_it_begins_again():
    ledger = Ledger([begin(1, unsafe=True), APPROVAL, Released(1, 0, by="ada")])
    record = ledger.records[1]
    assert record.approved and record.never_started and not record.may_have_happened
    ledger.apply(begin(1, unsafe=True))
    assert record.may_have_happened and not record.never_started


def test_an_approval_does_not_carry_over_to_other_args():
    ledger = Ledger([begin(1), APPROVAL, Released(1, 0, by="ada"), Tolerated(1, "other args")])
    assert not ledger.records[1].approved


def test_holding_a_call_again_is_a_new_request_only_after_the_last_was_resolved():
    ledger = Ledger([begin(1), APPROVAL, APPROVAL])
    assert ledger.requests.occurrence(1, "approval") == 1
    ledger.apply(Released(1, 0, by="ada"))
    ledger.apply(APPROVAL)
    assert ledger.requests.occurrence(1, "approval") == 2


def test_a_set_aside_record_that_is_used_again_ranks_after_the_calls_since():
    ledger = Ledger([begin(1), begin(2, parent_seq=1), SetAside((1,)), begin(3)])
    assert not ledger.is_wanted(ledger.records[2])
    ledger.apply(begin(1))
    assert ledger.is_wanted(ledger.records[2]) and ledger.records[1].rank > ledger.records[3].rank


def test_a_fork_reopens_its_origins_open_calls_and_has_spent_nothing():
    charge = Charge("m", Usage(1), 1.0)
    ledger = Ledger([begin(1), end(1, charge=charge), begin(2, unsafe=True), InDoubt(2, 0), Forked(0)])
    assert (phases(ledger), ledger.spend) == ([Phase.SUCCEEDED, Phase.REOPENED], {})
    assert not ledger.records[2].doubt and not ledger.records[2].may_have_happened


def test_a_restarted_actor_keeps_its_mail_but_none_of_its_records():
    ledger = Ledger([begin(1), end(1), Signalled("job", "", 0), Signalled("actor.down", "", 0), Restarted(0)])
    assert ledger.records[1].set_aside and ledger.records[1].copied
    assert [signal.name for signal in ledger.mailbox.waiting.values()] == ["job"]


def test_a_signal_that_is_put_back_is_first_again():
    ledger = Ledger([Signalled("job", "", 0), Signalled("job", "", 0), begin(1), Consumed(1, position=1)])
    assert ledger.mailbox.first(["job"]) == 2
    ledger.apply(PutBack(1))
    assert ledger.mailbox.first(["job"]) == 1


def test_a_call_belongs_to_the_source_that_was_pinned_before_its_latest_attempt():
    ledger = Ledger([begin(1), SourcePinned("old", 0), begin(2), begin(3), SourcePinned("new", 0), begin(3)])
    assert [ledger.commit_of(record) for record in ledger.top_level] == ["", "old", "new"]
