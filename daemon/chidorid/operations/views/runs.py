"""Runs and records as readers see them. Only what is on disk is shown."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import islice

from chidori_journal.model.entries import AttemptFailed, Begin, Charge, End, Held, Released, Tolerated
from chidori_journal.model.spend import Spend, total_spend
from chidori_journal.model.state import Parentage, RunState
from chidori_journal.replay.ledger import Phase, Record
from chidori_proto.v1 import common_pb2, history_pb2, runs_pb2
from chidorid.effects import summaries
from chidorid.operations.views import unread_signals
from chidorid.operations.views.waits import waits_of
from chidorid.runs import terms, wire
from chidorid.runs.engine import Engine
from chidorid.runs.launcher import UNWRAPPED, has_unwrapped_code
from chidorid.runs.run import Run
from chidorid.sandbox.advice import explain

_LINE_CHARACTERS = 200
_MAX_WARNINGS = 100


def run_view(
    engine: Engine, state: RunState, *, with_waits: bool = True, with_children: bool = True, whole_details: bool = False
) -> runs_pb2.Run:
    launch, lease, origin = state.launch, state.lease, state.origin
    return runs_pb2.Run(
        id=state.id,
        agent=state.agent,
        status=f"STATUS_{state.status.name}",
        reason=(state.served and engine.workers.absence(state)) or state.reason,
        served=state.served,
        version=state.version,
        restarts=state.restarts,
        restart_reason=state.restart_reason,
        created_at_ms=state.created_at_ms,
        updated_at_ms=state.updated_at_ms,
        model=state.model,
        launched=state.launched,
        launch=runs_pb2.Launch(**asdict(launch)) if launch else None,
        source_commit=state.head,
        calls=state.calls + state.calls_below,
        replayed_calls=state.replayed_calls,
        live_calls=state.live_calls,
        epoch=state.epoch,
        owner=runs_pb2.Owner(host=lease.owner.host, pid=lease.owner.pid) if lease else None,
        spend=spend_views(total_spend(state.spend, state.spend_below)),
        waits=waits_of(engine, state, with_children=with_children, whole=whole_details) if with_waits else [],
        terms=terms.view(state.terms),
        isolation=state.isolation if state.launched else (),
        failure=_explained(state),
        divergence=wire.divergence_out(state.divergence) if state.divergence else None,
        parent=parent_view(state.parent),
        running_ms=state.running_ms,
        origin=runs_pb2.Origin(run_id=origin.run_id, seq=origin.seq or 1, shared_calls=origin.shared_calls)
        if origin
        else None,
    )


async def once_committed(run: Run) -> runs_pb2.Run:
    await run.journal.synced()
    return run_view(run.engine, await run.engine.visible_state(run))


def parent_view(parent: Parentage | None) -> runs_pb2.Parent | None:
    if parent is None:
        return None
    return runs_pb2.Parent(run_id=parent.run_id, seq=parent.seq, kind=parent.kind, label=parent.label)


def spend_views(spend: Mapping[str, Spend]) -> list[runs_pb2.Spend]:
    return [
        runs_pb2.Spend(
            model=model,
            requests=each.requests,
            usage=wire.usage_out(each.usage),
            cost_usd=each.cost_usd,
            unpriced_requests=each.unpriced_requests,
        )
        for model, each in sorted(spend.items())
    ]


def record_view(run: Run, record: Record, *, brief: bool) -> history_pb2.Record | None:
    """None if its begin is not on disk yet."""
    journal, begin = run.journal, record.begin
    committed = journal.committed_position
    if record.begin_position > committed and record.positions[0] > committed:
        return None
    args = journal.value(record.begin_position)
    effects = run.engine.effects
    view = history_pb2.Record(
        seq=begin.seq,
        parent_seq=begin.parent_seq,
        function=begin.function,
        key=begin.key,
        site=begin.site,
        copy_of=begin.copy_of,
        set_aside=record.spare,
        state="in_doubt" if record.doubt else "held" if record.hold else "open",
        label=_line(summaries.label(effects, begin.function, args)),
        args=b"" if brief else args,
    )
    if parent := run.state.parent:
        view.parent_seq, view.child_id, view.child_label = begin.parent_seq or parent.seq, run.id, parent.label
    _add_attempts(view, run, [position for position in record.positions if position <= committed], record)
    if view.state == "completed":
        result = journal.value(record.end_position)
        view.result_excerpt = _line(summaries.excerpt(effects, begin.function, result))
        view.result = b"" if brief else result
    return view


def warnings(run: Run) -> list[runs_pb2.RunWarning]:
    return list(islice(_warnings(run), _MAX_WARNINGS))


def _warnings(run: Run) -> Iterator[runs_pb2.RunWarning]:
    ledger = run.journal.ledger
    if unread := unread_signals.warning(run):
        yield unread
    if run.state.launched and has_unwrapped_code(run):
        yield runs_pb2.RunWarning(message=f"the run was resumed: {UNWRAPPED}")
    for record in ledger.records.values():
        doubtful = record.may_have_happened and not record.is_open
        failed = record.phase is Phase.FAILED and record.seq != run.state.cause_seq
        if not (record.warned or record.lost_attempts or doubtful or failed) or not ledger.is_wanted(record):
            continue
        view = record_view(run, record, brief=True)
        if view is None:
            continue
        call = f'{view.function} "{view.label[:60]}"' if view.label else view.function
        if record.lost_attempts:
            message = f"{call}: it was sent again after a crash of the daemon; the cost leaves the lost request out"
            yield runs_pb2.RunWarning(seq=view.seq, message=message, site=view.site)
        if view.warning:
            yield runs_pb2.RunWarning(seq=view.seq, message=f"{call}: {view.warning}", site=view.site)
        if view.HasField("failure") and (failed or doubtful):
            message = f"{call}{' failed' if failed else ''}: {_line(view.failure.message)}"
            if advice := explain(f"{view.failure.message}\n{view.failure.traceback}", run.state.isolation):
                message += f"; {advice}"
            yield runs_pb2.RunWarning(seq=view.seq, message=message, site=view.site)


def _add_attempts(view: history_pb2.Record, run: Run, positions: list[int], record: Record) -> None:
    charges: list[Charge | None] = []
    attempt_at_ms = 0  # when the attempt in progress began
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
                    view.reused_seq = record.begin.origin_seq * entry.reused
                elif attempt_at_ms and entry.failure:  # A retry has reopened it.
                    error = entry.failure.message
                    view.earlier_attempts.add(began_at_ms=attempt_at_ms, error=error, partial_text=entry.partial_text)
                attempt_at_ms = 0
            case Held():
                attempt_at_ms = 0  # It was no attempt.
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
    view.state = "cancelled" if end.cancelled_by else "failed" if end.failure else "completed"
    view.duration_ms = max(0, end.at_ms - began_at_ms)
    view.may_have_happened = end.may_have_happened
    view.partial_text = end.partial_text
    view.warning = end.warning
    if failure := wire.failure_out(end.failure):
        view.failure.CopyFrom(failure)


def _explained(state: RunState) -> common_pb2.Failure | None:
    """The advice is not part of the record, since an agent may put its errors into prompts."""
    failure = wire.failure_out(state.failure)
    if failure and (advice := explain(f"{failure.message}\n{failure.traceback}", state.isolation)):
        failure.message += f"\n{advice}"
    return failure


def _line(text: str) -> str:
    return " ".join(text[: 4 * _LINE_CHARACTERS].split())[:_LINE_CHARACTERS]
