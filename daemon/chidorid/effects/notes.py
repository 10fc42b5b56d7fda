"""`log` and `mark`: notes in the journal."""

from typing import Any

from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Instant, Outcome
from chidorid.effects.context import EffectContext
from chidorid.validation import Shape


class LogArgs(Shape):
    """A message, and any JSON to go with it."""

    message: str
    data: Any = None


class MarkArgs(Shape):
    """The name of a point in the run, and any JSON to go with it."""

    label: str
    data: Any = None


class Log(Instant[LogArgs]):
    """Records a message. Replay does not compare logs, so code may add or drop them freely."""

    function = "log"
    shape = LogArgs

    def label(self, args: LogArgs) -> str:
        return args.message

    def perform(self, args: LogArgs, context: EffectContext, record: Record) -> Outcome:
        return Outcome.of(None)


class Mark(Instant[MarkArgs]):
    """Names a point in the run, at which a person can later fork it."""

    function = "mark"
    shape = MarkArgs

    def label(self, args: MarkArgs) -> str:
        return args.label

    def perform(self, args: MarkArgs, context: EffectContext, record: Record) -> Outcome:
        return Outcome.of(None)
