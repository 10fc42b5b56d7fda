"""Requests in a provider's own format. They are not translated, and only what they used and said is read."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal
from urllib.parse import quote

import orjson
from pydantic import Field, model_validator

from chidori_journal.model import values
from chidori_journal.model.entries import Usage
from chidori_journal.model.values import repair
from chidorid.providers import errors
from chidorid.providers.formats import anthropic, chat_completions
from chidorid.providers.messages import Json, OnDelta, ProviderError, Reply
from chidorid.providers.passthrough import stream_usage
from chidorid.providers.passthrough.reported_errors import ReportedError, as_reported, error_in
from chidorid.validation import Shape

Path = Literal["/v1/chat/completions", "/v1/responses", "/v1/responses/compact", "/v1/embeddings", "/v1/messages"]
QueryPath = Literal["/v1/models", "/v1/messages/count_tokens", "/v1/responses/input_tokens", "/v1/moderations"]
# Only these headers of a request are sent on.
Header = Literal[
    "anthropic-beta", "anthropic-version", "openai-beta", "openai-organization", "openai-project", "x-client-request-id"
]
# These do not change what a model says, so a replay need not repeat them.
_UNMATCHED_HEADERS = ("openai-organization", "openai-project", "x-client-request-id")
_REQUEST_ID_HEADERS = ("request-id", "x-request-id")

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n")
_ERROR_EVENT = re.compile(r"^event: ?error\r?$", re.MULTILINE)
_LAST_EVENTS = (
    "message_delta",
    "message_stop",
    "response.completed",
    "response.incomplete",
    "response.failed",
    "error",
)
_STOPS = {
    "length": "max_tokens",
    "max_output_tokens": "max_tokens",
    "content_filter": "refusal",
    "stop": "end_turn",
    "tool_calls": "tool_use",
}


class NativeRequest(Shape):
    path: Path
    headers: dict[Header, str] = Field(default_factory=dict)
    body: Json
    model: Literal[""] | None = None  # Empty: the run's default, whatever the body names.

    @property
    def api(self) -> str:
        return "anthropic" if self.path == "/v1/messages" else "openai"

    @property
    def text(self) -> str:
        """Of the last message."""
        said = self.body.get("messages") or self.body.get("input")
        return text_of(said[-1] if isinstance(said, list) and said else said)


class Query(Shape):
    """A request that runs no model, and is free."""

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
    """An organization or a project in the daemon's config is the operator's choice, which an agent cannot change."""
    fixed = {name: configured[name] for name in _UNMATCHED_HEADERS if name in configured}
    return {**configured, **{str(name): value for name, value in requested.items()}, **fixed}


def report_request_id(headers: Mapping[str, str], on_delta: OnDelta) -> None:
    """As a delta, it is recorded however the call ends, and reaches the gateway before a stream's first byte."""
    if ids := {name: headers[name] for name in _REQUEST_ID_HEADERS if name in headers}:
        on_delta("headers", orjson.dumps(ids).decode())


def is_same_request(recorded: bytes, issued: bytes) -> bool:
    return values.equal(_matched_part(recorded), _matched_part(issued))


def _matched_part(args: bytes) -> bytes:
    if not any(name.encode() in args for name in _UNMATCHED_HEADERS):
        return args
    with suppress(ValueError, LookupError, TypeError, AttributeError):  # An imported record may be of any shape.
        fields = orjson.loads(args)
        headers = {name: value for name, value in fields.pop("headers").items() if name not in _UNMATCHED_HEADERS}
        return orjson.dumps(fields | ({"headers": headers} if headers else {}))
    return args


def text_of(content: Any) -> str:
    if isinstance(content, dict):
        return text_of(content.get("text") or content.get("content") or content.get("output"))
    return (
        " ".join(filter(None, map(text_of, content)))
        if isinstance(content, list)
        else content
        if isinstance(content, str)
        else ""
    )


class Reader:
    """Fills in a reply. From its last events on, a stream is kept in `reply.rest`: the agent acts on those, and so
    must not see them before the call's end is on disk.
    """

    def __init__(self, request: NativeRequest, reply: Reply, on_delta: OnDelta, *, hides_usage: bool = False) -> None:
        """`hides_usage`: the daemon has asked for a stream's usage, which the client must not see."""
        self._hides_usage = hides_usage
        self._is_anthropic = request.api == "anthropic"
        self._reply = reply
        self._on_delta = on_delta
        self._unread = b""
        self._is_ending = False
        self._error: ReportedError | None = None
        self._usage: Json = {}
        self._said: list[str] = []
        self._tools: list[str] = []

    def head(self, headers: Mapping[str, str]) -> None:
        report_request_id(headers, self._on_delta)

    def whole(self, body: bytes) -> None:
        fields = orjson.loads(repair(body))
        self._error = error_in(fields)
        self._note(fields)
        self._reply.rest = body.decode()
        self._close()

    def piece(self, data: bytes) -> None:
        self._unread += data
        passed = ""
        for event in self._events():
            payload = stream_usage.data_of(event)
            self._is_ending |= payload == "[DONE]"
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # A new kind of event must pass too.
                chunk = orjson.loads(repair(payload.encode()))
                if self._hides_usage:
                    event = stream_usage.remove_from(event, chunk)
                self._note_event(chunk)
            if self._error is None and _ERROR_EVENT.search(event):
                self._error, self._is_ending = as_reported(errors.in_error_event(payload)), True
            if self._is_ending:
                self._reply.rest += event
            else:
                passed += event
        self._reply.has_streamed |= bool(passed)
        self._on_delta("wire", passed)

    def end(self) -> None:
        last = self._unread.decode(errors="replace")  # A server may leave out the blank line after its last event.
        self._reply.rest += last
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            self._note_event(orjson.loads(stream_usage.data_of(last)))
        if not self._is_ending and "[DONE]" not in self._reply.rest:
            raise ProviderError("the stream ended before the reply did", retryable=True)
        self._close()

    def _events(self) -> Iterator[str]:
        start = 0
        for found in _EVENT_END.finditer(self._unread):
            yield self._unread[start : found.end()].decode(errors="replace")
            start = found.end()
        self._unread = self._unread[start:]

    def _note_event(self, event: Json) -> None:
        kind = event.get("type")
        self._error = self._error or error_in(event)
        self._is_ending |= self._error is not None
        self._is_ending |= kind in _LAST_EVENTS or any(each.get("finish_reason") for each in event.get("choices") or ())
        if kind == "content_block_delta":
            self._said.append(event["delta"].get("text", ""))
        elif kind == "content_block_start":
            self._note({"content": [event["content_block"]]})
        else:
            delta = event.get("delta")
            self._note(
                event.get("response") or event.get("message") or event | (delta if isinstance(delta, dict) else {})
            )

    def _note(self, body: Json) -> None:
        reply = self._reply
        reply.model = str(body.get("model") or reply.model)
        self._usage |= {name: count for name, count in (body.get("usage") or {}).items() if count is not None}
        reply.surcharges.read(body)
        if self._usage:
            reply.usage = self._counted()
        choice: Json = next(iter(body.get("choices") or ()), {})
        stop = (
            choice.get("finish_reason")
            or body.get("stop_reason")
            or (body.get("incomplete_details") or {}).get("reason")
        )
        reply.stop_reason = _STOPS.get(stop, stop) if isinstance(stop, str) else reply.stop_reason
        message = choice.get("message") or choice.get("delta") or {}
        calls = [call.get("function") or {} for call in message.get("tool_calls") or ()]
        for block in (message, *calls, *(body.get("content") or ()), *(body.get("output") or ())):
            self._tools += [block["name"]] if block.get("name") else []
            self._said.append(text_of(block) * (block.get("type") != "reasoning"))

    def _counted(self) -> Usage:
        return (anthropic.usage_of if self._is_anthropic else chat_completions.usage_of)(self._usage)

    def _close(self) -> None:
        if self._error:
            raise self._error
        text = "".join(self._said)
        calls = [{"type": "tool_call", "name": name} for name in self._tools]
        self._reply.content = [*([{"type": "text", "text": text}] if text else []), *calls]
        self._reply.stop_reason = self._reply.stop_reason or ("tool_use" if calls else "end_turn")
