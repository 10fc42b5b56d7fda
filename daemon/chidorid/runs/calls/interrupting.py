"""Which of a run's open calls fail when the run is cancelled.

A cancellation reaches the agent as the recorded failure of a call. So a replay meets it at the same point, and an SDK
needs nothing for it but an error class.
"""

from collections.abc import Iterator

from chidori_journal.replay.ledger import Phase, Record
from chidorid.runs.gating.cleanup import precedes_cancel
from chidorid.runs.run import Run

_RUN_CHILDREN = ("call_agent", "branch")


def calls_to_interrupt(run: Run, *, even_running: bool) -> list[Record]:
    """Return the calls from before the cancel that must fail now. Unless `even_running`, some are left to finish."""
    top_level = [record for record in run.ledger.open.values() if not record.begin.parent_seq]
    return list(_interrupted(run, top_level, even_running))


def _interrupted(run: Run, siblings: list[Record], even_running: bool) -> Iterator[Record]:
    for record in siblings:
        # Nothing waits for a `timeout`, so its failure would tell the agent nothing.
        is_awaited = record.is_open and not record.set_aside and record.begin.function != "timeout"
        if not is_awaited or not precedes_cancel(run, record):
            continue
        if even_running or not _may_finish(run, record):
            yield record
        else:
            yield from _interrupted(run, record.children, even_running)


def _may_finish(run: Run, record: Record) -> bool:
    """Whether to wait for a call: it has an effect under way, or code of its own that must clean up first."""
    if record.phase is not Phase.BEGUN or record.doubt:
        return False
    function = record.begin.function
    if function == "step":
        return any(child.is_open for child in record.children)
    if function in _RUN_CHILDREN:
        return any(child.is_cancelling for child in run.latest_children())
    return function == "tool" or (record.begin.unsafe and record.seq in run.in_flight and function != "exec")
