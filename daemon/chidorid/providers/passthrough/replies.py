"""Reading the reply to a gateway request while its bytes are passed on to the client."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

import orjson

from chidori_journal.model.entries import Usage
from chidori_journal.model.values import repair
from chidorid.providers import errors
from chidorid.providers.formats import anthropic, chat_completions
from chidorid.providers.messages import Json, OnDelta, ProviderError, Reply
from chidorid.providers.passthrough import stream_usage
from chidorid.providers.passthrough.reported_errors import ReportedError, as_reported, error_in
from chidorid.providers.passthrough.requests import NativeRequest, text_of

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
_STOP_REASONS = {
    "length": "max_tokens",
    "max_output_tokens": "max_tokens",
    "content_filter": "refusal",
    "stop": "end_turn",
    "tool_calls": "tool_use",
}


def report_request_id(headers: Mapping[str, str], on_delta: OnDelta) -> None:
    """Emit the provider's request id as a delta.

    A delta is recorded even if the call fails, and reaches the gateway before the first byte of a stream.
    """
    if ids := {name: headers[name] for name in _REQUEST_ID_HEADERS if name in headers}:
        on_delta("headers", orjson.dumps(ids).decode())


class ReplyReader:
    """Extracts the usage, the text and any error from a reply in one of the providers' formats.

    The events of a stream are passed on as they arrive, except the final ones, which are kept in `reply.rest`. The
    agent acts on those, so it must not see them before the call's result is on disk.
    """

    def __init__(self, request: NativeRequest, reply: Reply, on_delta: OnDelta, *, hides_usage: bool = False) -> None:
        """With `hides_usage`, the daemon asked for the stream's usage and the client did not, so it is removed."""
        self._hides_usage = hides_usage
        self._is_anthropic = request.api == "anthropic"
        self._reply = reply
        self._on_delta = on_delta
        self._unread = b""
        self._is_ending = False
        self._error: ReportedError | None = None
        self._usage: Json = {}
        self._texts: list[str] = []
        self._tools: list[str] = []

    def read_headers(self, headers: Mapping[str, str]) -> None:
        report_request_id(headers, self._on_delta)

    def read_whole(self, body: bytes) -> None:
        """Read a body that is not a stream. Raise `ReportedError` if it reports a failure."""
        fields = orjson.loads(repair(body))
        self._error = error_in(fields)
        self._note(fields)
        self._reply.rest = body.decode()
        self._close()

    def read_piece(self, data: bytes) -> None:
        self._unread += data
        passed = ""
        for event in self._events():
            payload = stream_usage.data_of(event)
            self._is_ending |= payload == "[DONE]"
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # An unknown event is still passed on.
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

    def end_stream(self) -> None:
        """Complete the reply. Raise `ProviderError` if the stream was cut off or reported a failure."""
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
            self._texts.append(event["delta"].get("text", ""))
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
        reply.stop_reason = _STOP_REASONS.get(stop, stop) if isinstance(stop, str) else reply.stop_reason
        message = choice.get("message") or choice.get("delta") or {}
        calls = [call.get("function") or {} for call in message.get("tool_calls") or ()]
        for block in (message, *calls, *(body.get("content") or ()), *(body.get("output") or ())):
            if block.get("name"):
                self._tools.append(block["name"])
            if block.get("type") != "reasoning":
                self._texts.append(text_of(block))

    def _counted(self) -> Usage:
        return (anthropic.usage_of if self._is_anthropic else chat_completions.usage_of)(self._usage)

    def _close(self) -> None:
        if self._error:
            raise self._error
        text = "".join(self._texts)
        calls = [{"type": "tool_call", "name": name} for name in self._tools]
        self._reply.content = [*([{"type": "text", "text": text}] if text else []), *calls]
        self._reply.stop_reason = self._reply.stop_reason or ("tool_use" if calls else "end_turn")
