"""`template`: Jinja, with the text of every file in the args, so that an edit shows on replay."""

from typing import Annotated, Any

from pydantic import Field

from chidorid.effects.base import Outcome, Task
from chidorid.effects.context import Progress
from chidorid.subprocesses.templates import Renderer, TemplateError
from chidorid.validation import Shape


class TemplateArgs(Shape):
    """A template's text and variables, and the text of each file that it includes."""

    source: str
    vars: dict[str, Any] = Field(default_factory=dict)
    name: Annotated[str, Field(max_length=1024)] = ""
    includes: dict[str, str] = Field(default_factory=dict)


class Template(Task[TemplateArgs]):
    """Renders a template in another process, so that a slow or huge one cannot harm the daemon."""

    function = "template"
    shape = TemplateArgs

    def __init__(self) -> None:
        self._renderer = Renderer()

    def label(self, args: TemplateArgs) -> str:
        return args.name or args.source

    async def perform(self, args: TemplateArgs, progress: Progress) -> Outcome:
        name = args.name or "the template"
        try:
            return Outcome.of(await self._renderer.render(name, args.includes | {name: args.source}, args.vars))
        except TemplateError as error:
            return Outcome.failed("TemplateError", str(error))

    async def close(self) -> None:
        self._renderer.stop()
