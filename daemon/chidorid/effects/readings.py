"""`now` and `uuid`: values that would differ on every replay if the agent made them itself."""

import uuid
from typing import TYPE_CHECKING

from chidori_journal.replay.ledger import Record
from chidorid.clock import iso_time
from chidorid.effects.base import Ending, Instant
from chidorid.validation import Shape

if TYPE_CHECKING:
    from chidorid.runs.run import Run


class NoArgs(Shape):
    pass


class Now(Instant[NoArgs]):
    function = "now"
    shape = NoArgs

    def perform(self, args: NoArgs, run: "Run", record: Record) -> Ending:
        return Ending.of(iso_time(record.begin.at_ms))


class Uuid(Instant[NoArgs]):
    function = "uuid"
    shape = NoArgs

    def perform(self, args: NoArgs, run: "Run", record: Record) -> Ending:
        return Ending.of(str(uuid.uuid4()))
