"""The args that `call_agent` and `actors.spawn` have in common."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PrivateAttr

from chidori_journal.model.facts import ChildRestriction
from chidori_journal.model.files import normal_path
from chidori_proto.v1.common_pb2 import Source
from chidorid.children.factory import ChildFactory
from chidorid.effects.context import EffectContext
from chidorid.launching.programs import Program
from chidorid.validation import Shape


class ChildArgs(Shape):
    """The file and the input of a child, and what its parent restricts it to."""

    source: str = Field(min_length=1)
    input: Any = Field(default_factory=dict)
    model: str | None = Field(default=None, min_length=1, max_length=256)
    tools: list[str] | None = Field(default=None, max_length=1000)
    workspace: Annotated[str, AfterValidator(normal_path)] | None = None
    _program: Program | None = PrivateAttr(default=None)

    @property
    def restriction(self) -> ChildRestriction:
        return ChildRestriction(self.model, None if self.tools is None else tuple(self.tools), self.workspace or None)

    @property
    def prepared_program(self) -> Program | None:
        return self._program

    def program(self, factory: ChildFactory, context: EffectContext, sent: Mapping[str, Source]) -> Program:
        """Return the child's code. It is read once, so the code that was checked is the code that runs."""
        parent = factory.caller(context)
        factory.require_depth(parent)
        self._program = self._program or factory.find_program(parent, self.source, sent)
        return self._program
