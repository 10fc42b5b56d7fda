"""The interface of a wire format, and the helpers that all formats share."""

from typing import Protocol

import orjson

from chidorid.providers.messages import Json, OnDelta, Reply, Request, ToolCall


class StreamReader(Protocol):
    """Builds one `Reply` from the events of a stream."""

    def read(self, data: str) -> None:
        """Take the data of one server-sent event."""

    def close(self) -> None:
        """Complete the reply, or raise `ProviderError` if the stream ended before it did."""


class WireFormat(Protocol):
    """One provider API. It does no I/O: it builds the body of a request, and reads what came back."""

    path: str

    def headers(self, key: str) -> dict[str, str]: ...

    def check(self, request: Request) -> None:
        """Raise `ProviderError` if the request has something that this API does not take."""

    def body(self, model: str, request: Request) -> Json:
        """Return the body, with the request's options.

        It asks for a stream even if the agent did not, since only a stream shows that a long reply is still coming.
        """

    def read(self, body: Json, reply: Reply) -> None:
        """Fill in `reply` from a response that was not streamed."""

    def stream_reader(self, reply: Reply, on_delta: OnDelta) -> StreamReader: ...


def tool_input(text: str) -> Json | str:
    """Parse a model's arguments for a tool. If they are not a JSON object they stay text, and the tool is not run."""
    try:
        value = orjson.loads(text or "{}")
    except orjson.JSONDecodeError:
        return text
    return value if isinstance(value, dict) else text


def tool_arguments(call: ToolCall) -> str:
    """Return a past call's arguments as JSON. Malformed ones become `{}`, since servers would reject them."""
    return orjson.dumps(call.input if isinstance(call.input, dict) else {}).decode()


def merged(body: Json, options: Json) -> Json:
    """Return `body` with `options` merged in, recursively. An option that is None removes its key."""
    result = dict(body)
    for key, value in options.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result
