"""Judging a reply by the reason for which the model stopped.

Tools run only for the reasons that are known to allow it, so a reason that is new to us never runs one.
"""

import orjson

from chidori_journal.model.entries import Failure
from chidorid.providers.messages import Json, Reply

# A stream ended in the regular way, but gave no reason. A proxy may end it so after its upstream has failed.
UNKNOWN = "unknown"

# The model ended its turn by itself, so its tool calls are whole. Some compatible servers say `eos`.
_FINISHED = frozenset({"end_turn", "tool_use", "eos", "eos_token", "stop", "tool_calls"})
_PAUSED = frozenset({"pause_turn", "compaction"})
_REFUSED = frozenset({"refusal", "safety", "recitation", "blocklist", "prohibited_content", "spii"})
_UNUSABLE = {
    "model_context_window_exceeded": "the model's context window is full; shorten the conversation",
    "model_length": "the model's context window is full; shorten the conversation",
    "incomplete": "it is incomplete",
    "max_messages": "it is incomplete",
    "steered": "it is incomplete",
    "reasoning_deadline_exceeded": "the model ran out of time to reason",
    "schema_enforcement_failed": "the model's output did not match its schema",
    "malformed_function_call": "the model wrote a tool call that the provider could not read",
}
# These are failures of the provider, not of the model or the request. So is any reason with "error" in it.
_BROKEN_OFF = frozenset({"server_timeout", "timeout", "abort", "cancelled", "failed", "insufficient_system_resource"})


def is_paused(stop_reason: str) -> bool:
    """Whether the turn is unfinished, and continues when the reply is sent back to the provider."""
    return stop_reason in _PAUSED


def failure_of(reply: Reply, model: str, *, has_schema: bool) -> Failure | None:
    """Return why a reply that arrived in full cannot be used, or None if it can."""
    reason, text = reply.stop_reason.lower(), "".join(b["text"] for b in reply.content if b["type"] == "text")
    if reason in _BROKEN_OFF or "error" in reason:
        message = f"{model}: the provider broke off the reply (it stopped for {reply.stop_reason})"
        return Failure(message, "chidori.ProviderError", _data({"status": 0}))
    has_calls = any(block["type"] == "tool_call" for block in reply.content)
    if problem := _problem(reason, has_calls=has_calls, has_schema=has_schema):
        message = f"{model}: the reply stopped for {reply.stop_reason}: {problem}"
        return Failure(message, "chidori.ReplyError", _data({"text": text}))
    return None


def warning_of(stop_reason: str) -> str:
    """Return the warning for a reply that is usable but may be incomplete, or "" if it needs none."""
    if stop_reason.lower() in _FINISHED | _PAUSED | {"stop_sequence"}:
        return ""
    if stop_reason == UNKNOWN:
        return "the provider did not say why the reply stopped, so it may be incomplete"
    if stop_reason == "max_tokens":
        return "the reply was cut off at max_tokens"
    return "the model refused to answer" if stop_reason == "refusal" else f"the reply stopped early: {stop_reason}"


def _problem(reason: str, *, has_calls: bool, has_schema: bool) -> str:
    if reason in _REFUSED or reason.startswith("content_filter"):
        return "the model refused, or a filter withheld its answer"
    for name, problem in _UNUSABLE.items():
        if reason.endswith(name):  # Gemini prefixes some reasons with the name of a filter.
            return problem
    if reason == "max_tokens" and (has_calls or has_schema):
        return "it is incomplete; raise max_tokens"
    if has_calls and reason not in _FINISHED | _PAUSED:
        return "its tool calls may be incomplete, so none was run"
    return ""


def _data(fields: Json) -> str:
    return orjson.dumps(fields).decode()
