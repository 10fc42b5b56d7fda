"""The signals that a run acknowledged, and then ended without reading."""

from collections import Counter

from chidori_journal.model.entries import Signalled
from chidori_proto.v1 import runs_pb2
from chidorid.runs.run import Run

_PAYLOAD_BYTES = 64 * 2**20  # The limit for all payloads together. Those past it are shown empty.
_NAMES_IN_WARNING = 5


def unread_signal_views(run: Run) -> list[runs_pb2.UnreadSignal]:
    found, room = [], _PAYLOAD_BYTES
    for position, signal in _unread(run).items():
        payload = run.journal.value(position) if room > 0 else b""
        room -= len(payload)
        found.append(runs_pb2.UnreadSignal(name=signal.name, payload=payload, sender=signal.sender, at_ms=signal.at_ms))
    return found


def unread_signals_warning(run: Run) -> runs_pb2.RunWarning | None:
    counts = Counter(signal.name for signal in _unread(run).values())
    if not counts:
        return None
    names = ", ".join(list(counts)[:_NAMES_IN_WARNING]) + (", …" if len(counts) > _NAMES_IN_WARNING else "")
    signals = "1 signal" if counts.total() == 1 else f"{counts.total():,} signals"
    return runs_pb2.RunWarning(
        message=f"the run ended with {signals} unread ({names}); `chidorictl show {run.id}` has the payloads"
    )


def _unread(run: Run) -> dict[int, Signalled]:
    """Return a finished run's unread signals by their positions in the journal, oldest first."""
    journal = run.journal
    waiting = journal.ledger.mailbox.waiting if run.is_finished else {}
    return {position: signal for position, signal in waiting.items() if position <= journal.committed_position}
