"""`input`: a question for a person."""

from typing import Any

from pydantic import Field, model_validator

from chidori_journal.errors import Invalid
from chidorid.effects.base import Outcome, Waiting
from chidorid.effects.timers import Seconds
from chidorid.validation import Shape


class Question(Shape):
    """A question, with the answers that are allowed, and the one that is taken at the timeout."""

    prompt: str
    choices: list[str] = Field(default_factory=list)
    default: str | None = None
    details: Any = None
    timeout: Seconds | None = None

    @model_validator(mode="after")
    def _default_is_a_choice(self) -> "Question":
        if self.choices and self.default is not None and self.default not in self.choices:
            raise ValueError("the default must be one of the choices")
        return self

    def accept(self, answer: str) -> Outcome:
        if not answer and self.default is not None:
            return Outcome.of(self.default)
        if self.choices and answer not in self.choices:
            raise Invalid(f"{answer!r} is not a choice; answer with one of: {', '.join(self.choices)}")
        return Outcome.of(answer)


class Input(Waiting[Question]):
    """Waits for a person's answer, or for the question's timeout."""

    function = "input"
    shape = Question
    kind = "input"

    def label(self, args: Question) -> str:
        return args.prompt

    def seconds(self, args: Question) -> float | None:
        return args.timeout

    def expire(self, args: Question) -> Outcome:
        message = f"nobody answered in {args.timeout:g} s"
        if args.default is None:
            return Outcome.failed("Timeout", message)
        return Outcome.of(args.default, warning=f"{message}, so the default was taken")
