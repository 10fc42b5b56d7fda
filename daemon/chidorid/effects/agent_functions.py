"""`step` and `tool`: the agent's own code."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from chidorid.effects.base import Body
from chidorid.policy.rules import Subject
from chidorid.validation import Shape

if TYPE_CHECKING:
    from chidorid.runs.run import Run


class BodyArgs(Shape):
    name: str = Field(min_length=1)
    args: Any = None


class Step(Body[BodyArgs]):
    function = "step"
    shape = BodyArgs

    def label(self, args: BodyArgs) -> str:
        return args.name


class Tool(Step):
    function = "tool"

    def subject(self, args: BodyArgs, run: "Run") -> Subject:
        return Subject(f"tool:{args.name}", args.args)

    def is_unsafe(self, args: BodyArgs, *, idempotent: bool) -> bool:
        return not idempotent
