"""`step` and `tool`: the agent's own code."""

from typing import Any

from pydantic import Field

from chidorid.effects.base import Body
from chidorid.validation import Shape


class BodyArgs(Shape):
    name: str = Field(min_length=1)
    args: Any = None


class Step(Body[BodyArgs]):
    function = "step"
    shape = BodyArgs

    def label(self, args: BodyArgs) -> str:
        return args.name

    def is_unsafe(self, *, idempotent: bool) -> bool:
        return False


class Tool(Step):
    function = "tool"

    def is_unsafe(self, *, idempotent: bool) -> bool:
        return not idempotent
