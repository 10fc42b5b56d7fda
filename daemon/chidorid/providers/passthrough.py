"""Requests in a provider's own format. They are not translated, and only what they used and said is read."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import orjson
from pydantic import Field

from chidori_journal.entries import Usage
from chidori_journal.values import mend
from chidorid.providers import stream_usage
from chidorid.providers.messages import Json, OnDelta, ProviderError, Reply
from chidorid.validation import Shape

Path = Literal["/v1/chat/completions", "/v1/responses", "/v1/embeddings", "/v1/messages"]
# They change what a provider does. Any other header is neither sent on nor matched.
Header = Literal["anthropic-beta", "anthropic-version", "openai-beta"]

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n")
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


class Native(Shape):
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

    def __init__(self, request: Native, reply: Reply, on_delta: OnDelta, *, hides_usage: bool = False) -> None:
        """`hides_usage`: the daemon has asked for a stream's usage, which the client must not see."""
        self._hides_usage = hides_usage
        self._is_anthropic = request.api == "anthropic"
        self._reply = reply
        self._on_delta = on_delta
        self._unread = b""
        self._is_ending = False
        self._usage: Json = {}
        self._said: list[str] = []
        self._tools: list[str] = []

    def whole(self, body: bytes) -> None:
        self._note(orjson.loads(mend(body)))
        self._reply.rest = body.decode()
        self._close()

    def piece(self, data: bytes) -> None:
        self._unread += data
        passed = ""
        for event in self._events():
            payload = stream_usage.data_of(event)
            self._is_ending |= payload == "[DONE]"
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # A new kind of event must pass too.
                chunk = orjson.loads(mend(payload.encode()))
                if self._hides_usage:
                    event = stream_usage.remove_from(event, chunk)
                self._note_event(chunk)
            if self._is_ending:
                self._reply.rest += event
            else:
                passed += event
        self._reply.has_streamed |= bool(passed)
        self._on_delta("wire", passed)

    def end(self) -> None:
        self._reply.rest += self._unread.decode(errors="replace")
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
        usage = self._usage
        read, written = (
            int(usage.get(new) or usage.get(old) or 0)
            for new, old in (("input_tokens", "prompt_tokens"), ("output_tokens", "completion_tokens"))
        )
        if self._is_anthropic:
            return Usage(
                read,
                written,
                int(usage.get("cache_creation_input_tokens", 0)),
                int(usage.get("cache_read_input_tokens", 0)),
            )
        details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details") or {}
        cached, cache_writes = int(details.get("cached_tokens") or 0), int(details.get("cache_write_tokens") or 0)
        return Usage(max(0, read - cached - cache_writes), written, cache_writes, cached)

    def _close(self) -> None:
        text = "".join(self._said)
        calls = [{"type": "tool_call", "name": name} for name in self._tools]
        self._reply.content = [*([{"type": "text", "text": text}] if text else []), *calls]
        self._reply.stop_reason = self._reply.stop_reason or ("tool_use" if calls else "end_turn")
