"""Shows a run's progress on a terminal."""

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from chidori_client.tooling import terminal
from chidori_common.views import wording
from chidori_proto.v1.history_pb2 import Record, WatchResponse

_OPEN_CALLS_SHOWN = 6
_MARKS = {"completed": ("✓", "green"), "failed": ("✗", "red"), "cancelled": ("-", "dim")}
_STREAM_CHARACTERS = 400


class Progress:
    """Prints a line for each call that ends, and keeps the calls that are still open animated below them."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False)
        self._open: dict[int, Record] = {}
        self._streams: dict[int, str] = {}

    def start(self) -> None:
        self._streams.clear()  # A new watch gets each stream from its start.
        self._live.start()

    def stop(self) -> None:
        self._live.stop()

    def say(self, text: str) -> None:
        self._console.print(Text(terminal.printable(text)), soft_wrap=True)

    def update(self, update: WatchResponse) -> None:
        for each in update.deltas:
            if each.delta.kind == "reset":
                self._streams.pop(each.seq, None)
            elif each.delta.kind == "text":
                self._streams[each.seq] = (self._streams.get(each.seq, "") + each.delta.text)[-_STREAM_CHARACTERS:]
        ended = []
        for record in update.records:
            if record.state in _MARKS:
                self._open.pop(record.seq, None)
                self._streams.pop(record.seq, None)
                ended.append(self._ended_line(record))
            else:
                self._open[record.seq] = record
        self._live.update(Group(*map(self._open_line, list(self._open.values())[-_OPEN_CALLS_SHOWN:])))
        if ended:
            self._console.print(Group(*ended))

    def _ended_line(self, record: Record) -> Text:
        mark, style = ("·", "dim") if record.function in ("log", "mark") else _MARKS[record.state]
        facts = [wording.duration(record.duration_ms)] if record.duration_ms else []
        if record.HasField("cost_usd") and record.cost_usd:
            facts.append(wording.dollars(record.cost_usd))
        width = self._console.width
        return Text.assemble(
            (f"{mark} {record.seq:>3} ", style),
            terminal.printable(wording.call(record, width if mark == "·" else width // 3)),
            (terminal.printable(f"  {'  '.join([*facts, wording.outcome(record, width)])}"), "dim"),
            no_wrap=True,
            overflow="ellipsis",
        )

    def _open_line(self, record: Record) -> Spinner:
        call = f"{record.seq:>3} {wording.call(record, self._console.width // 3)}"
        room = max(self._console.width - len(call) - 6, 1)
        tail = " ".join(self._streams.get(record.seq, "").split())[-room:]
        return Spinner(
            "dots", Text.assemble(terminal.printable(call), (terminal.printable(f"  {tail}"), "dim"), no_wrap=True)
        )
