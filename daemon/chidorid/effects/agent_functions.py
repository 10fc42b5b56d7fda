"""`step` and `tool`: the agent's own code."""

from typing import Any

from pydantic import Field

from chidorid.effects.base import AgentFunction
from chidorid.effects.context import EffectContext
from chidorid.policy.rules import Subject
from chidorid.validation import Shape


class FunctionArgs(Shape):
    """The name of a step or tool, and its arguments. Replay compares both."""

    name: str = Field(min_length=1)
    args: Any = None


class Step(AgentFunction[FunctionArgs]):
    """Code whose result is recorded. It is safe to run again, so a crash inside it only repeats it."""

    function = "step"
    shape = FunctionArgs

    def label(self, args: FunctionArgs) -> str:
        return args.name


class Tool(Step):
    """Code with an effect on the world. Policy covers it, and unless it is idempotent a crash leaves it in doubt."""

    function = "tool"

    def subject(self, args: FunctionArgs, context: EffectContext) -> Subject:
        return Subject(f"tool:{args.name}", args.args)

    def is_unsafe(self, args: FunctionArgs, *, idempotent: bool) -> bool:
        return not idempotent
