"""The calls of a run as readers see them. Each view joins a call's journal entries into one record."""

import asyncio
import heapq
from collections.abc import Iterable, Iterator
from itertools import islice, repeat

from chidori_journal.model.entries import AttemptFailed, Begin, Charge, Differed, End, Held, Released, Tolerated
from chidori_journal.model.spend import Spend
from chidori_journal.replay.ledger import Record
from chidori_proto.v1 import history_pb2
from chidorid import wire
from chidorid.effects import summaries
from chidorid.effects.base import Effects
from chidorid.operations.views.file_history import FileHistories
from chidorid.operations.views.rewordings import rewordings_of
from chidorid.providers.passthrough.tool_calls import tool_calls_in
from chidorid.runs.family import traced
from chidorid.runs.run import Run

RunRecord = tuple[Run, Record]  # A record, with the run whose journal holds it.

_MAX_PAGE_RECORDS = 500
_PAGE_BYTES = 2 * 2**20
_LINE_CHARACTERS = 200
_MAX_REWORDINGS = 20


def family_records(run: Run, after_seq: int = 0, *, with_earlier: bool = False) -> Iterator[RunRecord]:
    """Yield the records of the run and of its children whose seq is above `after_seq`, in seq order.

    Unless `with_earlier`, the journals from before a `continue_with` are left out.
    """

    def own(member: Run) -> Iterator[RunRecord]:
        for ledger in member.journal.ledgers(after_seq=after_seq) if with_earlier else [member.ledger]:
            yield from zip(repeat(member), ledger.after(after_seq))

    # Skipping a finished child without loading its ledger keeps paging cheap in a large family.
    everyone = traced(run, with_earlier=with_earlier)
    members = (each for each in everyone if not each.is_finished or each.state.counts.last_seq > after_seq)
    return heapq.merge(*map(own, members), key=lambda found: found[1].seq)


def mark_inherited(run: Run, views: Iterable[history_pb2.Record]) -> None:
    """In the trace of a fork, mark the calls of the origin's children. Such a child does not know of the fork."""
    if run.state.relations.origin:
        for view in views:
            view.inherited |= bool(view.child_id) and run.relative(view.child_id).root is not run


class RecordViews:
    """Builds views of records, from only those entries that are on disk."""

    def __init__(self, effects: Effects, files: FileHistories) -> None:
        self._effects = effects
        self._files = files

    async def page(self, records: Iterable[RunRecord], *, brief: bool) -> tuple[list[history_pb2.Record], bool]:
        """Return the views of as many of `records` as fit one page, and whether the page is full."""
        views, size = [], 0
        for run, record in records:
            view = self.of(run, record, brief=brief)
            if view is None:
                break
            if changed := await self._files.summary_of_call(run, record.seq):
                view.changed_files.CopyFrom(changed)
            views.append(view)
            size += view.ByteSize()
            if size >= _PAGE_BYTES or len(views) == _MAX_PAGE_RECORDS:
                return views, True
            await asyncio.sleep(0)  # Values can be large, so let other runs go on in between.
        return views, False

    def of(self, run: Run, record: Record, *, brief: bool) -> history_pb2.Record | None:
        """Return the view, or None if the call is not on disk yet. A `brief` view has no args and no result."""
        journal, begin = run.journal, record.begin
        committed = journal.committed_position
        if record.begin_position > committed and record.positions[0] > committed:
            return None
        args = journal.value(record.begin_position)
        view = history_pb2.Record(
            seq=begin.seq,
            parent_seq=begin.parent_seq,
            function=begin.function,
            key=begin.key,
            site=begin.site,
            copy_of=begin.copy_of,
            set_aside=record.set_aside,
            state=_open_state(record),
            label=one_line(summaries.label(self._effects, begin.function, args)),
            args=b"" if brief else args,
        )
        if origin := run.state.relations.origin:
            view.inherited = 0 < record.end_position <= origin.position
        if parent := run.state.relations.parent:
            view.parent_seq, view.child_id, view.child_label = begin.parent_seq or parent.seq, run.id, parent.label
        _add_attempts(view, run, [position for position in record.positions if position <= committed], record)
        if view.state == "completed":
            result = journal.value(record.end_position)
            view.result_excerpt = one_line(summaries.excerpt(self._effects, begin.function, result))
            view.result = b"" if brief else result
            if begin.function == "prompt" and b'"media_type"' in result:  # Only a gateway request's result has this.
                _add_tool_calls(view, run, record, result, brief=brief)
        if 0 < (position := run.ledger.differed.get(record.seq, 0)) <= committed:
            difference = journal.entry_of(Differed, position).difference
            view.differed_path, view.differed_diff = difference.path, difference.diff
        if record.is_reworded and record.reworded_position <= committed:
            changes = rewordings_of(record.seq, args, journal.value(record.reworded_position))
            view.rewordings.extend(islice(changes, _MAX_REWORDINGS))
        return view


def _add_tool_calls(view: history_pb2.Record, run: Run, record: Record, result: bytes, *, brief: bool) -> None:
    deltas = run.journal.value(record.deltas_position) if record.deltas_position else b""
    for call in tool_calls_in(result, deltas):
        view.tool_calls.add(name=call.name, arguments=one_line(call.arguments) if brief else call.arguments)


def _open_state(record: Record) -> str:
    if record.doubt:
        return "in_doubt"
    return "held" if record.hold else "open"


def _add_attempts(view: history_pb2.Record, run: Run, positions: list[int], record: Record) -> None:
    """Fill in the call's attempts, its end and its cost, from its entries at `positions`."""
    charges: list[Charge | None] = []
    attempt_at_ms = 0  # When the attempt in progress began; 0 if none is in progress.
    for position in positions:
        match entry := run.journal.entry(position):
            case Begin():
                if attempt_at_ms:
                    view.earlier_attempts.add(began_at_ms=attempt_at_ms, error="interrupted")
                view.began_at_ms = view.began_at_ms or entry.at_ms
                attempt_at_ms = entry.at_ms
            case AttemptFailed():
                view.earlier_attempts.add(began_at_ms=attempt_at_ms, error=entry.error, partial_text=entry.partial_text)
                charges.append(entry.charge)
                attempt_at_ms = 0 if entry.lost else entry.at_ms
            case End():
                charges.append(entry.charge)
                if position == record.end_position:
                    _add_end(view, entry, attempt_at_ms or entry.at_ms)
                    view.reused_seq = record.begin.origin_seq if entry.reused else 0
                elif attempt_at_ms and entry.failure:  # The call failed here, and a retry reopened it.
                    error = entry.failure.message
                    view.earlier_attempts.add(began_at_ms=attempt_at_ms, error=error, partial_text=entry.partial_text)
                attempt_at_ms = 0
            case Held():
                attempt_at_ms = 0  # The call was held before it started, so this was no attempt.
            case Released():
                view.approved_by = entry.by or view.approved_by
            case Tolerated():
                view.warning = entry.warning
    if charged := [charge for charge in charges if charge]:
        total = sum(map(Spend.of, charged), Spend())
        view.model = charged[-1].model
        view.usage.CopyFrom(wire.usage_out(total.usage))
        if not total.unpriced_requests:
            view.cost_usd = total.cost_usd


def _add_end(view: history_pb2.Record, end: End, began_at_ms: int) -> None:
    if end.cancelled_by or (end.failure and end.failure.is_cancellation):
        view.state = "cancelled"
    else:
        view.state = "failed" if end.failure else "completed"
    view.duration_ms = max(0, end.at_ms - began_at_ms)
    view.may_have_happened = end.may_have_happened
    view.partial_text = end.partial_text
    view.warning = end.warning
    if failure := wire.failure_out(end.failure):
        view.failure.CopyFrom(failure)


def one_line(text: str) -> str:
    """Shorten a text to one line, with each sequence of white space as a single space."""
    return " ".join(text[: 4 * _LINE_CHARACTERS].split())[:_LINE_CHARACTERS]
