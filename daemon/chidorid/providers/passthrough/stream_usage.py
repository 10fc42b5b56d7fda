"""Getting the usage of a streamed chat completion whose client did not ask for it.

With `stream_options.include_usage`, a provider adds a `usage` member to its chunks, which is null in all but the last.
That last chunk usually has no choices, which breaks a client that reads `choices[0]`. So the daemon asks for the usage,
and takes it out of the stream again.
"""

import json
import re
from collections.abc import Iterator

import orjson

from chidorid.providers.messages import Json, ProviderError

# These send the usage unasked. Their clients may count on it, so it stays in the stream.
_HOSTS_THAT_ALWAYS_REPORT = frozenset({"openrouter.ai", "api.mistral.ai"})

_USAGE_KEY = re.compile(r'(?P<comma>,\s*)?"usage"\s*:\s*')
_COMMA = re.compile(r"\s*,\s*")


def must_be_asked_for(path: str, fields: Json, host: str) -> bool:
    """Whether this request would get a stream that reports no usage."""
    if path != "/v1/chat/completions" or fields.get("stream") is not True or host in _HOSTS_THAT_ALWAYS_REPORT:
        return False
    options = fields.get("stream_options") or {}
    return isinstance(options, dict) and not options.get("include_usage")


def ask_for(body: bytes) -> bytes:
    """Return the request with the option added. If it had no stream options, all of its bytes are kept."""
    fields = orjson.loads(body)
    if "stream_options" not in fields:
        return body.rstrip().removesuffix(b"}") + b',"stream_options":{"include_usage":true}}'
    return orjson.dumps(fields | {"stream_options": (fields["stream_options"] or {}) | {"include_usage": True}})


def is_refusal_of_option(error: ProviderError) -> bool:
    """Whether the server refused the option. Some refuse any field that they do not know."""
    return error.status in (400, 422) and ("stream_options" in error.body or "include_usage" in error.body)


def remove_from(event: str, chunk: Json) -> str:
    """Return a server-sent event as it would have been without the option. `chunk` is its parsed data."""
    if "usage" not in chunk:
        return event
    if chunk["usage"] and not chunk.get("choices") and "error" not in chunk:
        return ""
    wanted = {name: value for name, value in chunk.items() if name != "usage"}
    for shorter in _without_each_usage_member(event):
        if json.loads(data_of(shorter)) == wanted:  # It was the chunk's own member, and not one nested in it.
            return shorter
    return f"data: {orjson.dumps(wanted).decode()}\n\n"


def data_of(event: str) -> str:
    """Return the data of a server-sent event."""
    # Not `splitlines`, which also splits at characters that JSON allows inside a string.
    return "\n".join(line[5:].strip() for line in re.split(r"\r\n|\r|\n", event) if line.startswith("data:"))


def _without_each_usage_member(event: str) -> Iterator[str]:
    for key in _USAGE_KEY.finditer(event):
        try:
            _, end = json.JSONDecoder().raw_decode(event, key.end())
        except ValueError:  # The value goes on in another `data:` line.
            continue
        if not key["comma"] and (comma := _COMMA.match(event, end)):
            end = comma.end()
        yield event[: key.start()] + event[end:]
