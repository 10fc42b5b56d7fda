"""What a model says."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Usage:
    """The counts do not overlap: `input_tokens` leaves out cache reads and writes."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_tokens: int = 0
    cache_read_tokens: int = 0


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    input: dict[str, Any] | str
    """A string if the model wrote something that is not a JSON object."""


@dataclass(frozen=True, slots=True)
class Delta:
    """A piece of a streamed reply. After a `reset`, discard the earlier pieces: a new attempt follows."""

    kind: Literal["text", "reasoning", "tool_call", "reset"]
    text: str


@dataclass(frozen=True, slots=True)
class Response:
    """One turn of a model."""

    model: str
    blocks: list[dict[str, Any]]
    stop_reason: str
    usage: Usage
    cost_usd: float | None
    """None if the price is unknown."""

    @property
    def text(self) -> str:
        return "".join(block["text"] for block in self.blocks if block["type"] == "text")

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [ToolCall(b["id"], b["name"], b["input"]) for b in self.blocks if b["type"] == "tool_call"]

    @property
    def message(self) -> dict[str, Any]:
        """This turn, to append to the conversation."""
        return {"role": "assistant", "content": self.blocks}


def response_of(result: dict[str, Any]) -> Response:
    usage = Usage(**result["usage"])
    return Response(result["model"], result["content"], result["stop_reason"], usage, result["cost_usd"])
