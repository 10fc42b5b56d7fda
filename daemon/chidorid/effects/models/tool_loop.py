"""The rules of a tool loop. An SDK offers its tools and its schema as they are, and does what a reply's `next` says."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import orjson
from pydantic import Field, model_validator

from chidorid.effects.models import mcp_images
from chidorid.providers import schemas, stop_reasons
from chidorid.providers.messages import Json, Request, Tool

_NAME_CHARACTERS = 64
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True, slots=True)
class NamedTool:
    """A tool, and the name that the model knows it by."""

    name: str
    tool: Tool
    is_mcp: bool = False


class Turn(Request):
    """The args of `prompt`: a request, and what the daemon has yet to fit to a provider."""

    mcp_tools: list[Tool] = Field(default_factory=list)
    answer_schema: Json | None = None

    @model_validator(mode="after")
    def _has_one_schema(self) -> "Turn":
        if self.answer_schema is not None and self.output_schema is not None:
            raise ValueError("give either schema or answer_schema")
        return self

    @property
    def given_schema(self) -> Json | None:
        return self.output_schema if self.answer_schema is None else self.answer_schema

    def named_tools(self) -> list[NamedTool]:
        """Return every tool with its name for the model. No MCP tool has the name of another tool."""
        named = [NamedTool(tool.name, tool) for tool in self.tools]
        taken = {tool.name for tool in self.tools}
        for tool in self.mcp_tools:
            name = next(name for name in names_for(tool.name) if name not in taken)
            taken.add(name)
            named.append(NamedTool(name, tool, is_mcp=True))
        return named

    def for_provider(self) -> Request:
        named = self.named_tools()
        fields = {name: getattr(self, name) for name in Request.model_fields}
        fields["tools"] = [each.tool.model_copy(update={"name": each.name}) for each in named]
        if self.mcp_tools:
            fields["messages"] = mcp_images.shown(self.messages, {each.name for each in named if each.is_mcp})
        if self.answer_schema is not None:
            fields["output_schema"] = schemas.with_object_at_top(self.answer_schema)
        return Request.model_construct(**fields)


def names_for(mcp_name: str) -> Iterator[str]:
    """Yield the names that providers would accept for `server.tool`, the best first and without end."""
    short, full = (_NOT_IN_NAMES.sub("_", name) for name in (mcp_name.partition(".")[2] or mcp_name, mcp_name))
    yield short[:_NAME_CHARACTERS]
    yield full[:_NAME_CHARACTERS]
    for number in count(2):
        suffix = f"_{number}"
        yield full[: _NAME_CHARACTERS - len(suffix)] + suffix


def next_step(turn: Turn, content: list[Json], stop_reason: str) -> Json | None:
    """Return the `next` of a usable reply. None means that its text is the answer."""
    if stop_reasons.is_paused(stop_reason):
        return {"action": "continue"}
    return tools_step(turn.named_tools(), content) or answer_step(turn)


def tools_step(tools: Sequence[NamedTool], content: list[Json]) -> Json | None:
    uses = [_use(tools, block) for block in content if block["type"] == "tool_call"]
    return {"action": "use_tools", "tools": uses} if uses else None


def answer_step(turn: Turn) -> Json | None:
    is_wrapped = turn.answer_schema is not None and schemas.needs_wrapping(turn.answer_schema)
    return {"action": "answer", "key": schemas.ANSWER_KEY} if is_wrapped else None


def is_unreadable_answer(turn: Turn, content: list[Json], step: Json | None) -> bool:
    """Whether a reply should be the JSON of an answer, and is not. An SDK raises then, so a retry must ask again."""
    if turn.answer_schema is None or (step and step["action"] != "answer"):
        return False
    try:
        value = orjson.loads("".join(block["text"] for block in content if block["type"] == "text"))
    except orjson.JSONDecodeError:
        return True
    return not isinstance(value, dict) or (step is not None and step["key"] not in value)


def _use(tools: Sequence[NamedTool], call: Json) -> Json:
    """The words of an error go into the next turn, which replay compares. So they must not change."""
    found = next((each for each in tools if each.name == call["name"]), None)
    if found is None:
        return {"error": f"there is no tool {call['name']}; there are: {', '.join(each.name for each in tools)}"}
    if not isinstance(call["input"], dict):
        return {"error": "the arguments are not a JSON object"}
    return {"mcp_tool" if found.is_mcp else "tool": found.tool.name}
