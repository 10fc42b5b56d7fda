"""`patched`: lets changed code take its old path wherever a journal was made without the change."""

from typing import Annotated

import orjson
from pydantic import Field

from chidori_journal.model.entries import PATCHED
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Instant, Outcome
from chidorid.effects.context import EffectContext
from chidorid.validation import Shape


class PatchArgs(Shape):
    """The name of a change, and how often the caller has asked about it with this key, counting this call."""

    name: Annotated[str, Field(min_length=1, max_length=256)]
    occurrence: Annotated[int, Field(ge=1, lt=2**53)] | None = None


class Patched(Instant[PatchArgs]):
    """Records that the agent took the new path. The session gives the answer false, which is never recorded."""

    function = PATCHED
    shape = PatchArgs

    def stored_args(self, args: PatchArgs) -> bytes:
        """Every SDK's args get the same spelling, so that a record can be found by its digest alone."""
        return orjson.dumps(args.model_dump(exclude_none=True))

    def label(self, args: PatchArgs) -> str:
        return args.name

    def perform(self, args: PatchArgs, context: EffectContext, record: Record) -> Outcome:
        return Outcome.of(True)
