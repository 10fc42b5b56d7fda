"""`log` and `mark`: notes in the journal."""

from typing import Any

from chidorid.effects.base import Ending, Instant
from chidorid.validation import Shape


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

    def perform(self, args: LogArgs, now_ms: int) -> Ending:
        return Ending.of(None)


class Mark(Instant[MarkArgs]):
    function = "mark"
    shape = MarkArgs

    def label(self, args: MarkArgs) -> str:
        return args.label

    def perform(self, args: MarkArgs, now_ms: int) -> Ending:
        return Ending.of(None)
