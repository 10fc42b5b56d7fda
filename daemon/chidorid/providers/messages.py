"""The request and the reply in a form that is the same for every provider.

The models here are also the arguments of the `prompt` call, so their field names are part of the protocol and of stored
journals.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Protocol

from pydantic import Discriminator, Field, PositiveFloat, PositiveInt, Tag, model_validator

from chidori_journal.model.entries import Usage
from chidorid.validation import Bytes, Shape

Json = dict[str, Any]
Api = Literal["openai", "openai-responses", "anthropic"]

_LARGEST_COUNT = 2**32  # The sums of such counts still fit in the 64 bits that are stored.


class _FromModel(Shape):
    # By API: fields that came with the block and must go back with it, such as encrypted reasoning.
    extra: dict[Api, Json] = Field(default_factory=dict)


class Text(_FromModel):
    """A block of text in a message."""

    type: Literal["text"]
    text: str
    citations: list[Json] | None = None


class Image(Shape):
    """An image in a message, given either by URL or as data."""

    type: Literal["image"]
    url: str = ""
    data: Bytes | None = None
    media_type: str = ""

    @model_validator(mode="after")
    def _has_one_source(self) -> "Image":
        if bool(self.url) == bool(self.data and self.media_type):
            raise ValueError("an image needs either url, or data (bytes) and media_type")
        return self

    @property
    def as_url(self) -> str:
        return f"data:{self.media_type};base64,{self.data.base64}" if self.data else self.url


class Reasoning(_FromModel):
    """A model's reasoning, which some providers require to be sent back with the rest of its turn."""

    type: Literal["reasoning"]
    text: str
    signature: str = ""


class ToolCall(_FromModel):
    """A model's request to run a tool."""

    type: Literal["tool_call"]
    id: str
    name: str
    # A string if the model wrote something that is not a JSON object.
    input: Json | str


class ToolResult(Shape):
    """What a tool returned, for the `ToolCall` with the same `id`."""

    type: Literal["tool_result"]
    id: str
    content: str | list[Annotated[Text | Image, Field(discriminator="type")]]
    is_error: bool = False

    @property
    def parts(self) -> list[Text | Image]:
        return [Text(type="text", text=self.content)] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]


class NativeBlock(Shape):
    """A block in one API's own format. It is sent unchanged to providers with that API, and left out for others."""

    type: Literal["native"]
    api: Api
    block: Json


Block = Annotated[Text | Image | Reasoning | ToolCall | ToolResult | NativeBlock, Field(discriminator="type")]


class Message(Shape):
    """One turn of a conversation."""

    role: Literal["user", "assistant", "system"]
    content: Annotated[
        Annotated[str, Tag("text")] | Annotated[list[Block], Tag("blocks")],
        Discriminator(lambda content: "text" if isinstance(content, str) else "blocks"),
    ]

    @property
    def blocks(self) -> list[Block]:
        return [Text(type="text", text=self.content)] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if isinstance(block, Text))


class Tool(Shape):
    """A tool that the model may ask for, with the JSON Schema of its arguments."""

    name: str
    description: str = ""
    input_schema: Json


class Request(Shape):
    """A request for one turn of a model. docs/protocol.md describes each field."""

    messages: list[Message] = Field(min_length=1)
    model: str = ""
    system: str = ""
    max_tokens: PositiveInt | None = None
    temperature: float | None = None
    tools: list[Tool] = Field(default_factory=list)
    output_schema: Json | None = Field(None, alias="schema")
    cache: bool | None = None  # By default, a request with tools is cached.
    stream: bool = False
    timeout_s: PositiveFloat | None = None
    options: Json = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_one_model(self) -> "Request":
        if self.options.keys() & {"model", "models"}:  # That would bypass policy and pricing, which read `model`.
            raise ValueError("options cannot choose the model; pass it as model")
        return self


@dataclass(slots=True)
class Surcharges:
    """What decides a request's cost besides its model and its four token counts."""

    hour_cache_tokens: int = 0  # the part of the cache writes that is kept for an hour, and costs more
    web_searches: int = 0
    tier: dict[str, str] = field(default_factory=dict)  # OpenAI's `service_tier`, and Anthropic's `speed`

    def read(self, body: Json) -> None:
        """Update the fields from a reply, or from one event of a stream. Counts in a stream are running totals."""
        usage = body.get("usage") or {}
        self.tier |= tier_of(body) | tier_of(usage)
        hour_cache_tokens = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
        self.hour_cache_tokens = count_of(hour_cache_tokens or self.hour_cache_tokens)
        counted = (usage.get("server_tool_use") or {}).get("web_search_requests")
        counted = counted or ((body.get("tool_usage") or {}).get("web_search") or {}).get("num_requests")
        searches = counted or sum(
            item.get("type") == "web_search_call" and (item.get("action") or {}).get("type", "search") == "search"
            for item in body.get("output") or ()
            if isinstance(item, dict)
        )
        self.web_searches = count_of(searches or self.web_searches)


def count_of(reported: Any) -> int:
    """Read a count in a reply's usage. One that cannot be true is taken as 0, which means that nothing was counted."""
    count = int(reported or 0)
    return count if 0 <= count <= _LARGEST_COUNT else 0


def tier_of(fields: Json) -> dict[str, str]:
    """Return the service tier that a request asks for, or that a reply was served at. Both use the same fields."""
    return {name: fields[name] for name in ("service_tier", "speed") if isinstance(fields.get(name), str)}


@dataclass(slots=True)
class Reply:
    """A model's reply to one attempt.

    It is filled in as it arrives, so that an attempt which breaks off can still be charged for what it used.
    """

    content: list[Json] = field(default_factory=list)
    stop_reason: str = ""
    model: str = ""  # the name that the provider reports, which may differ from the one requested
    usage: Usage | None = None
    may_be_billed: bool = False  # True if the request may have reached the provider, and was not refused.
    is_complete: bool = False  # While this is false, `usage` may be too low.
    surcharges: Surcharges = field(default_factory=Surcharges)
    # These three are set only for a request to the gateway.
    media_type: str = ""
    rest: str = ""  # the part of the body that has not been passed on as deltas
    has_streamed: bool = False  # True once the client has had some of the body, which rules out a retry.


class OnDelta(Protocol):
    """Receives each piece of a streamed reply, with its kind, such as `text` or `reasoning`."""

    def __call__(self, kind: str, text: str, /) -> None: ...


class ProviderError(Exception):
    """An attempt has failed.

    `status` and `body` are those of the provider's error response; `status` is 0 if there was none. `retryable` says
    whether another attempt may succeed.
    """

    def __init__(
        self, message: str, *, status: int = 0, retryable: bool = False, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.body = ""
        self.retryable = retryable
        self.retry_after_s = retry_after_s


class Provider(Protocol):
    """Something that can answer a `Request`: a server over HTTP, or the built-in `echo` model."""

    max_attempts: int
    base_url: str

    def body(self, model: str, request: Request) -> Json:
        """Return the request as it would be sent."""

    async def attempt(self, model: str, request: Request, reply: Reply, on_delta: OnDelta) -> None:
        """Send one request and fill in `reply`, or raise `ProviderError`."""
