"""`log` and `mark`: notes in the journal."""

from typing import TYPE_CHECKING, Any

from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Ending, Instant
from chidorid.validation import Shape

if TYPE_CHECKING:
    from chidorid.runs.run import Run


class LogArgs(Shape):
    message: str
    data: Any = None


class MarkArgs(Shape):
    label: str
    data: Any = None


class Log(Instant[LogArgs]):
    function = "log"
    shape = LogArgs

    def label(self, args: LogArgs) -> str:
        return args.message

    def perform(self, args: LogArgs, run: "Run", record: Record) -> Ending:
        return Ending.of(None)


class Mark(Instant[MarkArgs]):
    function = "mark"
    shape = MarkArgs

    def label(self, args: MarkArgs) -> str:
        return args.label

    def perform(self, args: MarkArgs, run: "Run", record: Record) -> Ending:
        return Ending.of(None)
