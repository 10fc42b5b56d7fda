"""What `trace` shows of a gateway turn: its label, and the tool calls in a reply of each format."""

import json

import pytest

from chidorid.providers.passthrough.requests import NativeRequest
from chidorid.providers.passthrough.tool_calls import tool_calls_in
from support import turns

CALL = {"type": "function_call", "id": "fc_1", "call_id": "t2", "name": "weather", "arguments": '{"city": "Rome"}'}
RESPONSE = {"output": [{"type": "reasoning", "summary": []}, CALL]}
RESPONSE_EVENTS = [
    {"type": "response.created", "response": {"output": []}},
    {"type": "response.output_item.added", "item": CALL | {"arguments": ""}},
    {"type": "response.output_item.done", "item": CALL},
    {"type": "response.completed", "response": RESPONSE},
]


@pytest.mark.parametrize(
    "reply", [turns.CLAUDE_REPLY, turns.CLAUDE_EVENTS, turns.GPT_REPLY, turns.GPT_EVENTS, RESPONSE, RESPONSE_EVENTS]
)
def test_each_call_is_found_once(reply):
    events = [f"data: {json.dumps(event)}\n\n" for event in reply] if isinstance(reply, list) else [json.dumps(reply)]
    deltas = [["headers", "{}"], *(["wire", event] for event in events[:-1])]
    (call,) = tool_calls_in(json.dumps({"body": events[-1]}).encode(), json.dumps(deltas).encode())
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Rome"})


@pytest.mark.parametrize("result", [{}, {"body": 3}, {"body": '{"choices": [7]}'}, {"body": "data: {\n\n"}, []])
def test_a_malformed_reply_has_none(result):
    assert tool_calls_in(json.dumps(result).encode(), b"") == []


def test_a_turns_label_is_what_the_user_said():
    blocks = [{"type": "text", "text": text} for text in ("<system-reminder>Be brief.</system-reminder>", "Fix it.")]
    history = [{"role": "user", "content": blocks}, {"role": "system", "content": "# Environment"}]
    assert NativeRequest.check({"path": "/v1/messages", "body": {"messages": history}}, "args").label == "Fix it."
