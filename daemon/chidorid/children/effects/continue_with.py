"""`continue_with`: start the agent again with a fresh journal."""

from typing import Any

import orjson

from chidori_journal.replay.ledger import Record
from chidorid.children.continuations import Continuations
from chidorid.children.factory import ChildFactory
from chidorid.effects.base import Waiting
from chidorid.effects.context import EffectContext
from chidorid.validation import Shape


class ContinueArgs(Shape):
    """The input with which the agent starts again."""

    input: Any = None


class ContinueWith(Waiting[ContinueArgs]):
    """To the agent this is a wait that never ends, since its session is closed before the call's end is recorded."""

    function = "continue_with"
    shape = ContinueArgs
    kind = "children"
    copyable = False
    reusable = False

    def __init__(self, factory: ChildFactory, continuations: Continuations) -> None:
        self._factory = factory
        self._continuations = continuations

    def start(self, args: ContinueArgs, context: EffectContext, record: Record) -> None:
        stored = self.recorded(context, record)  # Unlike `args`, this has no secrets.
        self._continuations.start(self._factory.caller(context), record, orjson.dumps(stored.input))
