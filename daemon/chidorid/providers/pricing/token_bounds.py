"""How many tokens a request can use, and is likely to use, read from its body in any of the providers' formats."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from chidorid.providers.messages import Json

# A provider adds its own text to a request, such as its instructions for using tools.
_ADDED_INPUT_TOKENS = 1_000
# The most that any model is known to take for an image is about 48,000, on gpt-4o-mini.
_IMAGE_TOKENS = 50_000
# These two are assumed where neither the request nor the price list gives a limit.
_MAX_OUTPUT_TOKENS = 128_000
_CONTEXT_WINDOW_TOKENS = 1_000_000

# A limit on tokens by the minute counts these until a request's real usage is known.
_BYTES_PER_TOKEN = 4
_LIKELY_IMAGE_TOKENS = 1_600
_LIKELY_OUTPUT_TOKENS = 1_000

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_IMAGE_TYPES = ("image", "image_url", "input_image", "computer_screenshot")

# The size of a request says nothing of the input that these fields and blocks bring in.
_UNSEEN_INPUT_FIELDS = ("previous_response_id", "conversation", "prompt", "web_search_options", "mcp_servers")
_UNSEEN_INPUT_TYPES = ("document", "file", "input_file", "item_reference", "container_upload", "video_url")
# Any other kind of tool may be run by the provider, which adds its results to the input.
_CLIENT_TOOL_TYPES = (None, "function", "custom")


@dataclass(frozen=True, slots=True)
class TokenBounds:
    """Upper limits on the tokens of one request. A budget reserves their cost before the request is sent."""

    input_tokens: int
    output_tokens: int
    asks_for_hour_cache: bool = False


def of_request(body: Json, *, context_window: int | None, is_embedding: bool = False) -> TokenBounds:
    text_tokens = len(orjson.dumps(body))  # No token is shorter than a byte.
    if is_embedding:
        return TokenBounds(text_tokens, 0)
    window = context_window or _CONTEXT_WINDOW_TOKENS
    blocks = list(_objects([body.get("system"), body.get("messages"), body.get("input")]))
    images = [block for block in blocks if block.get("type") in _IMAGE_TYPES]
    text_tokens -= sum(len(orjson.dumps(image)) for image in images)
    input_tokens = text_tokens + _ADDED_INPUT_TOKENS + min(len(images) * _IMAGE_TOKENS, window)
    if _has_unseen_input(body, blocks):
        input_tokens = window

    limits = [body[name] for name in _OUTPUT_LIMITS if _is_count(body.get(name))]
    output_tokens = min(max(limits, default=_MAX_OUTPUT_TOKENS), window)
    choices = body["n"] if _is_count(body.get("n")) else 1
    caches = (each.get("cache_control") for each in (body, *blocks, *_objects(body.get("tools"))))
    asks_for_hour_cache = any(isinstance(cache, dict) and cache.get("ttl") == "1h" for cache in caches)
    return TokenBounds(input_tokens, output_tokens * choices, asks_for_hour_cache)


def estimate(body: Json, *, is_embedding: bool = False) -> int:
    """Return about how many tokens a request will use. Like providers' own limits, this counts all of `max_tokens`."""
    input_tokens = estimate_input(body)
    if is_embedding:
        return input_tokens
    limits: list[int] = [body[name] for name in _OUTPUT_LIMITS if _is_count(body.get(name))]
    choices: int = body["n"] if _is_count(body.get("n")) else 1
    return input_tokens + max(limits, default=_LIKELY_OUTPUT_TOKENS) * choices


def estimate_input(body: Json) -> int:
    blocks = _objects([body.get("system"), body.get("messages"), body.get("input")])
    images = [block for block in blocks if block.get("type") in _IMAGE_TYPES]
    text_bytes = len(orjson.dumps(body)) - sum(len(orjson.dumps(image)) for image in images)
    return text_bytes // _BYTES_PER_TOKEN + 1 + len(images) * _LIKELY_IMAGE_TOKENS


def _has_unseen_input(body: Json, blocks: list[Json]) -> bool:
    tools = body["tools"] if isinstance(body.get("tools"), list) else []
    return (
        any(body.get(name) is not None for name in _UNSEEN_INPUT_FIELDS)
        or any(block.get("type") in _UNSEEN_INPUT_TYPES for block in blocks)
        or any(isinstance(tool, dict) and tool.get("type") not in _CLIENT_TOOL_TYPES for tool in tools)
    )


def _objects(value: Any) -> Iterator[Json]:
    """Yield every JSON object in the value, but none from inside an image."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            yield value
            if value.get("type") not in _IMAGE_TYPES:
                pending += value.values()


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and 0 < value < 2**31
