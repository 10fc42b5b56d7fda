"""The request and the reply that every provider is translated to and from."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Protocol

from pydantic import Discriminator, Field, PositiveFloat, PositiveInt, Tag, model_validator

from chidori_journal.model.entries import Usage
from chidorid.validation import Bytes, Shape

Json = dict[str, Any]
Api = Literal["openai", "openai-responses", "anthropic"]


class _FromModel(Shape):
    # What a provider gave with the block and wants back with it, such as encrypted reasoning. Other APIs do not get it.
    extra: dict[Api, Json] = Field(default_factory=dict)


class Text(_FromModel):
    type: Literal["text"]
    text: str
    citations: list[Json] | None = None


class Image(Shape):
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
    type: Literal["reasoning"]
    text: str
    signature: str = ""


class ToolCall(_FromModel):
    type: Literal["tool_call"]
    id: str
    name: str
    # A string if the model wrote something that is not a JSON object.
    input: Json | str


class ToolResult(Shape):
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
    """A block in one provider's own format, passed through to providers with that API."""

    type: Literal["native"]
    api: Api
    block: Json


Block = Annotated[Text | Image | Reasoning | ToolCall | ToolResult | NativeBlock, Field(discriminator="type")]


class Message(Shape):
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
    name: str
    description: str = ""
    input_schema: Json


class Request(Shape):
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
        if self.options.keys() & {"model", "models"}:  # Policy and prices go by `model`.
            raise ValueError("options cannot choose the model; pass it as model")
        return self


@dataclass(slots=True)
class Surcharges:
    """What decides a request's cost besides its model and its four counts of tokens."""

    hour_cache_tokens: int = 0  # the part of the cache writes that is kept for an hour, and costs more
    web_searches: int = 0
    tier: dict[str, str] = field(default_factory=dict)  # OpenAI's `service_tier`, and Anthropic's `speed`

    def read(self, body: Json) -> None:
        """Take what a reply, or one event of a stream, says of these. The counts are running totals."""
        usage = body.get("usage") or {}
        self.tier |= tier_of(body) | tier_of(usage)
        hour_cache_tokens = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
        self.hour_cache_tokens = int(hour_cache_tokens or self.hour_cache_tokens)
        counted = (usage.get("server_tool_use") or {}).get("web_search_requests")
        counted = counted or ((body.get("tool_usage") or {}).get("web_search") or {}).get("num_requests")
        searches = counted or sum(
            item.get("type") == "web_search_call" and (item.get("action") or {}).get("type", "search") == "search"
            for item in body.get("output") or ()
            if isinstance(item, dict)
        )
        self.web_searches = int(searches or self.web_searches)


def tier_of(fields: Json) -> dict[str, str]:
    """A request asks for a tier, and a reply names the one that served it, with the same fields."""
    return {name: fields[name] for name in ("service_tier", "speed") if isinstance(fields.get(name), str)}


@dataclass(slots=True)
class Reply:
    """Filled in as it arrives, so that an attempt which breaks off still shows what it used."""

    content: list[Json] = field(default_factory=list)
    stop_reason: str = ""
    model: str = ""  # as the provider names it
    usage: Usage | None = None
    may_be_billed: bool = False  # The request may have reached the provider, which has not refused it.
    is_complete: bool = False  # Until then, the usage may be only a part.
    surcharges: Surcharges = field(default_factory=Surcharges)
    # Of a request in the provider's own format: the type of the body, and what of it did not go out as deltas.
    media_type: str = ""
    rest: str = ""
    has_streamed: bool = False


class OnDelta(Protocol):
    def __call__(self, kind: str, text: str, /) -> None: ...


class ProviderError(Exception):
    def __init__(
        self, message: str, *, status: int = 0, retryable: bool = False, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.body = ""
        self.retryable = retryable
        self.retry_after_s = retry_after_s


class Provider(Protocol):
    max_attempts: int
    base_url: str

    def body(self, model: str, request: Request) -> Json:
        """Return the request as it would be sent."""

    async def attempt(self, model: str, request: Request, reply: Reply, on_delta: OnDelta) -> None:
        """Send one request and fill in `reply`, or raise `ProviderError`."""
