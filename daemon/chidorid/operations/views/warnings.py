"""Warnings about a run: what went wrong along the way, which its status and output alone would hide."""

from collections.abc import Iterator
from itertools import islice

from chidori_journal.replay.ledger import Phase
from chidori_proto.v1 import runs_pb2
from chidorid.operations.views.records import RecordViews, one_line
from chidorid.operations.views.unread_signals import unread_signals_warning
from chidorid.runs.run import Run
from chidorid.sandbox.advice import explain
from chidorid.scheduling.launches import UNWRAPPED, may_repeat_effects

_MAX_WARNINGS = 100


def warnings_of(run: Run, records: RecordViews) -> list[runs_pb2.RunWarning]:
    return list(islice(_warnings(run, records), _MAX_WARNINGS))


def _warnings(run: Run, records: RecordViews) -> Iterator[runs_pb2.RunWarning]:
    ledger = run.ledger
    if unread := unread_signals_warning(run):
        yield unread
    if run.state.placement.launched and may_repeat_effects(run):
        yield runs_pb2.RunWarning(message=f"the run was resumed: {UNWRAPPED}")
    yield from (runs_pb2.RunWarning(message=message) for message in ledger.warnings)
    for record in ledger.records.values():
        doubtful = record.may_have_happened and not record.is_open
        # The failure that ended the run is shown as the run's own, so it needs no warning.
        failed = record.phase is Phase.FAILED and record.seq != run.state.progress.cause_seq
        if not (record.warned or record.lost_attempts or doubtful or failed) or not ledger.is_wanted(record):
            continue
        view = records.of(run, record, brief=True)
        if view is None:
            continue
        failed = failed and view.state != "cancelled"  # The run's status says that already.
        call = f'{view.function} "{view.label[:60]}"' if view.label else view.function
        if record.lost_attempts:
            message = f"{call}: it was sent again after a crash of the daemon; the cost leaves the lost request out"
            if view.function == "exec":
                message = f"{call}: it ran again after a crash of the daemon, on the files from before its first try"
            yield runs_pb2.RunWarning(seq=view.seq, message=message, site=view.site)
        if view.warning:
            yield runs_pb2.RunWarning(seq=view.seq, message=f"{call}: {view.warning}", site=view.site)
        if view.HasField("failure") and (failed or doubtful):
            message = f"{call}{' failed' if failed else ''}: {one_line(view.failure.message)}"
            if advice := explain(f"{view.failure.message}\n{view.failure.traceback}", run.state.placement.isolation):
                message += f"; {advice}"
            yield runs_pb2.RunWarning(seq=view.seq, message=message, site=view.site)
