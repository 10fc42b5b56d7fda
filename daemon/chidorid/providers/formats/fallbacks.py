"""Sending a request again without a field that the daemon added and the server refuses.

Servers that share an API differ in the fields that they accept, and a URL does not say which server is behind it.
Finding out by trying costs nothing: a refused request is not billed, and the error names the field.
"""

import re

from chidorid.providers.messages import Json, ProviderError

_OPTIONAL_FIELDS = ("stream_options", "stream", "include", "cache_control")
# The server that produced these needs them back. Another server, if the conversation has moved to it, may refuse them.
_REASONING_FIELDS = ("reasoning_content", "reasoning_details", "reasoning", "extra_content")


def after_refusal(body: Json, error: ProviderError, options: Json) -> Json | None:
    """Return the body to send instead, or None if the error stands. What the user's `options` set is never changed."""
    if error.status not in (400, 422):
        return None
    words = set(re.findall(r"\w+", error.body))
    ours = body.keys() - options.keys()
    if "max_tokens" in ours and {"max_tokens", "max_completion_tokens"} <= words:
        return _without(body, "max_tokens") | {"max_completion_tokens": body["max_tokens"]}
    for field in _OPTIONAL_FIELDS:
        if field in ours and field in words:
            return _without(body, field, "stream_options") if field == "stream" else _without(body, field)
    if "messages" in ours and (refused := words.intersection(_REASONING_FIELDS)):
        messages = [_message_without(message, *refused) for message in body["messages"]]
        if messages != body["messages"]:
            return body | {"messages": messages}
    return None


def _message_without(message: Json, *fields: str) -> Json:
    calls = [_without(call, *fields) for call in message.get("tool_calls", ())]
    return _without(message, *fields) | ({"tool_calls": calls} if calls else {})


def _without(members: Json, *fields: str) -> Json:
    return {name: value for name, value in members.items() if name not in fields}
