"""Giving a run a fresh journal under the same id, so that its replays stay short."""

from collections.abc import Callable

from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.model.entries import Continued
from chidori_journal.replay.ledger import Record
from chidori_proto.v1.common_pb2 import REASON_CONTINUED
from chidorid import wire
from chidorid.clock import now_ms
from chidorid.effects.base import Outcome
from chidorid.runs.asks import Asks
from chidorid.runs.calls.calls import Calls
from chidorid.runs.lifecycle import Lifecycle, new_token
from chidorid.runs.run import Run

# A fresh journal is quick to replay, but its run has shown that it is busy, and so still stays warm for a while.
_MOST_WAITS_CARRIED = 10


class Continuations:
    """Ends a run's lease and its journal, and begins the next journal, all in one commit."""

    def __init__(self, calls: Calls, lifecycle: Lifecycle, asks: Asks, move_to_newest: Callable[[Run], None]) -> None:
        """`move_to_newest` has a run that has no lease go on with the newest version of its code."""
        self._calls = calls
        self._lifecycle = lifecycle
        self._asks = asks
        self._move_to_newest = move_to_newest

    def start(self, run: Run, record: Record, input: bytes) -> None:
        """Carry out the call `record`, or raise `Invalid` if the run may not continue now."""
        _require_allowed(run, record)
        lease, closed = run.lease, wire.closed(REASON_CONTINUED, f"run {run.id} goes on with a fresh journal")
        assert lease
        if not run.state.placement.is_managed:  # Nobody else would start an attached run again.
            closed.next_token = new_token(run)
        self._lifecycle.end_lease(run, closed)
        self._calls.end(run, record, Outcome.of(None))
        self._calls.cancel_open(run)
        for child in run.latest_children():
            if not child.is_finished:
                self._lifecycle.cancel(child)
        self._asks.close_forgotten(run, input)
        _start_afresh(run, record, input)
        if closed.next_token:
            self._lifecycle.grant_lease(run, lease.owner, closed.next_token)
        else:
            self._move_to_newest(run)


def _require_allowed(run: Run, record: Record) -> None:
    if record.begin.parent_seq:
        raise Invalid("continue_with cannot be called inside a step or tool; return from that first")
    if run.state.relations.seqs:
        raise Invalid("a branch cannot call continue_with")
    for other in run.ledger.open.values():
        is_left_over = other.begin.optional and other.begin.epoch != run.epoch
        if other is not record and other.begin.wait != "timer" and run.ledger.is_wanted(other) and not is_left_over:
            raise Invalid(f"seq {other.seq} ({other.begin.function}) is still open; await or cancel it first")


def _start_afresh(run: Run, record: Record, input: bytes) -> None:
    """Begin the next journal, and append to it the signals, files and code that the run keeps."""
    journal, old = run.journal, run.ledger
    unread = [(signal, journal.value(position)) for position, signal in old.mailbox.waiting.items()]
    files = run.workspace.net_changes() if run.owner is run else {}
    entry = Continued(
        now_ms(),
        previous_start=old.start,
        last_seq=old.last_seq,
        calls=old.earlier_calls + len(old.records),
        ended_waits=min(old.ended_waits, _MOST_WAITS_CARRIED),
        requests=dict(old.requests.counts),
        warnings=tuple(old.warnings),
    )
    journal.start_afresh(entry)
    run.apply(
        transitions.continued,
        input_id=journal.put_blob(input),
        position=run.ledger.start,
        children=len(run.child_ids),
        spend=old.spend,
    )
    run.earlier_signal_keys.add(old.mailbox.keys)
    for signal, payload in unread:
        journal.append(signal, payload)
    run.workspace.carry_over(record.seq, files)
    if head := run.state.source.head:
        run.versions.adopt(head)
