"""What the HTTP transport needs to know about a provider's API."""

from typing import Protocol

import orjson

from chidorid.providers.messages import Json, OnDelta, Reply, Request, ToolCall


class StreamReader(Protocol):
    def read(self, data: str) -> None:
        """Take the data of one server-sent event."""

    def close(self) -> None:
        """Complete the reply, or raise `ProviderError` if the stream ended before it did."""


class WireFormat(Protocol):
    path: str

    def headers(self, key: str) -> dict[str, str]: ...

    def check(self, request: Request) -> None:
        """Raise `ProviderError` if the request has something that this API does not take."""

    def body(self, model: str, request: Request) -> Json:
        """Return the body, with the request's options.

        It asks for a stream even if the agent did not, since only a stream shows that a long reply is still coming.
        """

    def read(self, body: Json, reply: Reply) -> None: ...

    def stream_reader(self, reply: Reply, on_delta: OnDelta) -> StreamReader: ...


def tool_input(text: str) -> Json | str:
    """A model's arguments for a tool. If they are no JSON object, they stay text and no tool runs."""
    try:
        value = orjson.loads(text or "{}")
    except orjson.JSONDecodeError:
        return text
    return value if isinstance(value, dict) else text


def tool_arguments(call: ToolCall) -> str:
    """Servers parse past calls, so broken arguments must not go back to them."""
    return orjson.dumps(call.input if isinstance(call.input, dict) else {}).decode()


def merged(body: Json, options: Json) -> Json:
    """`options` laid over `body`, object by object. A null removes a key."""
    result = dict(body)
    for key, value in options.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict) and isinstance(result.get(key), dict):
            result[key] = merged(result[key], value)
        else:
            result[key] = value
    return result
