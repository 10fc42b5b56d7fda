"""The requests that the gateway records and forwards, and how a replay compares them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import quote

import orjson
from pydantic import Field, model_validator

from chidori_journal.model import values
from chidorid.providers.messages import Json
from chidorid.validation import Shape

Path = Literal["/v1/chat/completions", "/v1/responses", "/v1/responses/compact", "/v1/embeddings", "/v1/messages"]
QueryPath = Literal["/v1/models", "/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1/moderations"]
# Only these headers of a client's request are forwarded.
Header = Literal[
    "anthropic-beta", "anthropic-version", "openai-beta", "openai-organization", "openai-project", "x-client-request-id"
]
# These do not change what a model says, so a replay need not repeat them.
UNMATCHED_HEADERS = ("openai-organization", "openai-project", "x-client-request-id")


class NativeRequest(Shape):
    """A request to a model in the provider's own format, as the arguments of a `prompt` call."""

    path: Path
    headers: dict[Header, str] = Field(default_factory=dict)
    body: Json
    model: Literal[""] | None = None  # "" selects the run's default model, whatever the body names.

    @property
    def api(self) -> str:
        return "anthropic" if self.path == "/v1/messages" else "openai"

    @property
    def text(self) -> str:
        """The text of the last message."""
        messages = self.body.get("messages") or self.body.get("input")
        return text_of(messages[-1] if isinstance(messages, list) and messages else messages)

    @property
    def label(self) -> str:
        """The text of the last message, without the instructions and the tagged notes that a client adds to it."""
        messages = self.body.get("messages") or self.body.get("input")
        history: list[Any] = messages if isinstance(messages, list) else []
        said = (each for each in reversed(history) if isinstance(each, dict))
        last: Json = next((each for each in said if each.get("role") not in ("system", "developer")), {})
        blocks = last["content"] if isinstance(last.get("content"), list) else [last]
        texts = [text for text in map(text_of, blocks) if text]
        return " ".join([text for text in texts if not text.startswith("<")] or texts) or self.text


class Query(Shape):
    """A request that runs no model and is free, as the arguments of a `provider_query` call."""

    path: QueryPath
    headers: dict[Header, str] = Field(default_factory=dict)
    body: Json | None = None
    model_id: str = ""  # the one model of /v1/models that is asked for
    parameters: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _stays_on_its_path(self) -> "Query":
        if (self.body is None) != (self.path == "/v1/models") or (self.model_id and self.body is not None):
            raise ValueError("/v1/models takes no body, and any other path takes a JSON object")
        # A server may decode the slashes, and would then serve another path with the daemon's key.
        if {".", ".."} & set(re.split(r"[/\\:;]", self.model_id)):
            raise ValueError("a model's id cannot have '.' or '..' as a part")
        return self

    @property
    def method(self) -> str:
        return "GET" if self.body is None else "POST"

    @property
    def api(self) -> str:
        if self.path == "/v1/models":  # Both APIs have it.
            return "anthropic" if "anthropic-version" in self.headers else "openai"
        return "anthropic" if self.path.startswith("/v1/messages") else "openai"

    @property
    def model(self) -> str:
        return self.model_id or str((self.body or {}).get("model") or "")

    @property
    def full_path(self) -> str:
        return f"{self.path}/{quote(self.model_id, safe=':@')}" if self.model_id else self.path

    def naming(self, model: str) -> "Query":
        """Return the query with the provider's own name for its model. "*" stands for no model."""
        if model == "*":
            return self
        return self.model_copy(
            update={"model_id": model} if self.body is None else {"body": self.body | {"model": model}}
        )


def headers_to_send(configured: Mapping[str, str], requested: Mapping[Header, str]) -> dict[str, str]:
    """Merge the client's headers into the configured ones. It cannot override an organization or a project."""
    fixed = {name: configured[name] for name in UNMATCHED_HEADERS if name in configured}
    return {**configured, **{str(name): value for name, value in requested.items()}, **fixed}


def is_same_request(recorded: bytes, issued: bytes) -> bool:
    """Whether two calls' arguments are equal, apart from the headers that cannot change the answer."""
    return values.equal(_matched_part(recorded), _matched_part(issued))


def _matched_part(args: bytes) -> bytes:
    if not any(name.encode() in args for name in UNMATCHED_HEADERS):
        return args
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # An imported record may be of any shape.
        fields = orjson.loads(args)
        headers = {name: value for name, value in fields.pop("headers").items() if name not in UNMATCHED_HEADERS}
        return orjson.dumps(fields | ({"headers": headers} if headers else {}))
    return args


def text_of(content: Any) -> str:
    """Return the plain text of a message, a block or a list of them, in any of the providers' formats."""
    if isinstance(content, dict):
        return text_of(content.get("text") or content.get("content") or content.get("output"))
    if isinstance(content, list):
        return " ".join(filter(None, map(text_of, content)))
    return content if isinstance(content, str) else ""
