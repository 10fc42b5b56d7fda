"""`now` and `uuid`: values that would differ on every replay if the agent made them itself."""

import uuid

from chidorid.clock import iso_time
from chidorid.effects.base import Ending, Instant
from chidorid.validation import Shape


class NoArgs(Shape):
    pass


class Now(Instant[NoArgs]):
    function = "now"
    shape = NoArgs

    def perform(self, args: NoArgs, now_ms: int) -> Ending:
        return Ending.of(iso_time(now_ms))


class Uuid(Instant[NoArgs]):
    function = "uuid"
    shape = NoArgs

    def perform(self, args: NoArgs, now_ms: int) -> Ending:
        return Ending.of(str(uuid.uuid4()))
