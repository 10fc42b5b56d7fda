"""`now` and `uuid`: values that would differ on every replay if the agent made them itself."""

import uuid

from chidori_journal.replay.ledger import Record
from chidorid.clock import iso_time
from chidorid.effects.base import Instant, Outcome
from chidorid.effects.context import EffectContext
from chidorid.validation import Shape


class NoArgs(Shape):
    """The args of an effect that takes none."""


class Now(Instant[NoArgs]):
    """Gives the time at which the call began."""

    function = "now"
    shape = NoArgs

    def only_reads(self, args: NoArgs) -> bool:
        return True

    def perform(self, args: NoArgs, context: EffectContext, record: Record) -> Outcome:
        return Outcome.of(iso_time(record.begin.at_ms))


class Uuid(Instant[NoArgs]):
    """Gives a new random UUID."""

    function = "uuid"
    shape = NoArgs

    def perform(self, args: NoArgs, context: EffectContext, record: Record) -> Outcome:
        return Outcome.of(str(uuid.uuid4()))
