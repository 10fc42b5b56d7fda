"""The types of a model's reply, as `chidori.respond` and `chidori.stream` give it."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one request. The counts do not overlap: `input_tokens` leaves out cache reads and writes."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_tokens: int = 0
    cache_read_tokens: int = 0


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to use a tool. The `tool_result` block that answers it must have the same `id`."""

    id: str
    name: str
    input: dict[str, Any] | str
    """The tool's arguments. They are a string if the model wrote something that is not a JSON object."""


@dataclass(frozen=True, slots=True)
class Delta:
    """A piece of a streamed reply. After one of kind `reset`, discard the earlier pieces: a new attempt follows."""

    kind: Literal["text", "reasoning", "tool_call", "reset"]
    text: str


@dataclass(frozen=True, slots=True)
class Response:
    """One turn of a model, in the same form for every provider.

    Attributes:
        model: The model that replied.
        blocks: The parts of the reply, in order. Each has a `type`, such as `text` or `tool_call`.
        stop_reason: Why the model stopped.
        usage: The tokens that the request used.
        cost_usd: What the request cost, or None if the model's price is unknown.
    """

    model: str
    blocks: list[dict[str, Any]]
    stop_reason: str
    usage: Usage
    cost_usd: float | None

    @property
    def text(self) -> str:
        """The reply's text blocks, joined."""
        return "".join(block["text"] for block in self.blocks if block["type"] == "text")

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The tools that the model asks for, in its order."""
        return [ToolCall(b["id"], b["name"], b["input"]) for b in self.blocks if b["type"] == "tool_call"]

    @property
    def message(self) -> dict[str, Any]:
        """This turn as a message, to append to the conversation."""
        return {"role": "assistant", "content": self.blocks}


def response_of(result: dict[str, Any]) -> Response:
    """Build a `Response` from the recorded result of a `prompt` call."""
    usage = Usage(**result["usage"])
    return Response(result["model"], result["content"], result["stop_reason"], usage, result["cost_usd"])
