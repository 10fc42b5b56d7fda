"""What the runs of a family share.

A child has its own journal, lease and cursor. The family shares one line of seqs, so that its records read as one
trace, and the totals of calls and cost. Whatever changes several members happens in one turn of the event loop, and so
in one commit.
"""

import math
from collections.abc import Iterable, Iterator

from chidori_journal.errors import Invalid
from chidori_journal.model import ranges, transitions
from chidori_journal.model.entries import Charge, Failure
from chidori_journal.model.facts import Awaited
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.ranges import SeqRange
from chidori_journal.model.spend import Spend
from chidorid.runs.run import Run

RANGE_EXCEEDED = "chidori.RangeExceeded"


class OutOfSeqs(Invalid):
    """A branch has used its whole range of seqs. Whoever began the call must fail the branch with `failure`."""

    def __init__(self, branch: Run, seqs: SeqRange) -> None:
        message = (
            f"branch {branch.id} has used all of its {len(seqs):,} seqs; "
            "raise limits.branch_width in the daemon's config, and start a new run"
        )
        super().__init__(message)
        self.branch = branch
        self.failure = Failure(message, RANGE_EXCEEDED)


def take_seq(run: Run) -> int:
    """Return the seq for a new call of this run, and count the call in the run's ancestors."""
    owner = run.owner
    seq, seqs = _last_seq(owner) + 1, owner.state.relations.seqs
    if seqs and seq not in seqs:
        raise OutOfSeqs(owner, seqs)
    if owner is not run:
        owner.apply(transitions.seqs_shared, seq)
    for ancestor in run.ancestors():
        ancestor.apply(transitions.descendant_called, 1)
    return seq


def reserve_seqs(run: Run, *, count: int, width: int) -> list[SeqRange]:
    """Set aside `count` ranges of seqs, one for each new branch."""
    reserved = ranges.reserve(_last_seq(run.owner), count=count, width=width)
    run.owner.apply(transitions.seqs_shared, reserved[-1].stop - 1)
    return reserved


def charge_ancestors(run: Run, charge: Charge) -> None:
    for ancestor in run.ancestors():
        ancestor.apply(transitions.descendant_spent, {charge.model: Spend.of(charge)})


def traced(run: Run, *, with_earlier: bool = False) -> Iterator[Run]:
    """Yield every run in this one's trace. Unless `with_earlier`, those from before a `continue_with` are left out.

    For a fork, that includes the children of the calls that it shares with its origin. Those are for reading only.
    """
    found, holder, position = list(run.children() if with_earlier else run.latest_children()), run, math.inf
    while origin := holder.state.relations.origin:
        holder, position = run.relative(origin.run_id), min(position, origin.position)
        for child in holder.children():
            call = run.ledger.records.get(parent_seq(child))
            if call and 0 < call.end_position <= position:
                found.append(child)
    yield run
    for child in sorted(found, key=lambda child: child.number):
        yield from child.members() if with_earlier else child.latest_members()


def parent_seq(child: Run) -> int:
    """Return the seq of the call that started a child."""
    parentage = child.state.relations.parent
    assert parentage
    return parentage.seq


def awaited_by_waiting_for(runs: Iterable[Run]) -> Awaited:
    """Return what a wait for all of these runs depends on in the end."""
    statuses = {run.status for run in runs if not run.is_finished and not run.state.waiting.queued}
    if statuses - {Status.PAUSED, Status.DIVERGED, Status.SLEEPING} or not statuses:
        return "work"
    return "timer" if Status.SLEEPING in statuses else "person"


def _last_seq(owner: Run) -> int:
    return max(owner.ledger.last_seq, owner.state.relations.last_shared_seq)
