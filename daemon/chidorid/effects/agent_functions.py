"""`step` and `tool`: the agent's own code."""

from typing import Any

from pydantic import Field

from chidorid.effects.base import AgentFunction
from chidorid.effects.context import EffectContext
from chidorid.policy.rules import Subject
from chidorid.validation import Shape


class FunctionArgs(Shape):
    name: str = Field(min_length=1)
    args: Any = None


class Step(AgentFunction[FunctionArgs]):
    function = "step"
    shape = FunctionArgs

    def label(self, args: FunctionArgs) -> str:
        return args.name


class Tool(Step):
    function = "tool"

    def subject(self, args: FunctionArgs, context: EffectContext) -> Subject:
        return Subject(f"tool:{args.name}", args.args)

    def is_unsafe(self, args: FunctionArgs, *, idempotent: bool) -> bool:
        return not idempotent
