"""One turn with reasoning, text and a tool call, in two providers' formats, whole and streamed."""

from support.provider import chunk, completion

GPT, CLAUDE = "gpt-4o-mini", "claude-sonnet-4-5"

CLAUDE_USAGE = {"input_tokens": 1000, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 400}
_MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": CLAUDE, "content": []}
CLAUDE_REPLY = _MESSAGE | {
    "content": [
        {"type": "thinking", "thinking": "let me see", "signature": "signed"},
        {"type": "text", "text": "Checking."},
        {"type": "tool_use", "id": "t2", "name": "weather", "input": {"city": "Rome"}},
    ],
    "stop_reason": "tool_use",
    "usage": CLAUDE_USAGE | {"output_tokens": 100},
}


def _block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}


CLAUDE_EVENTS = [
    {"type": "message_start", "message": _MESSAGE | {"usage": CLAUDE_USAGE | {"output_tokens": 1}}},
    {"type": "ping"},
    *_block(
        0,
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "let me see"},
        {"type": "signature_delta", "signature": "signed"},
    ),
    *_block(
        1, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Check"}, {"type": "text_delta", "text": "ing."}
    ),
    *_block(
        2,
        {"type": "tool_use", "id": "t2", "name": "weather", "input": {}},
        {"type": "input_json_delta", "partial_json": '{"city":'},
        {"type": "input_json_delta", "partial_json": ' "Rome"}'},
    ),
    {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use"},
        "usage": {"output_tokens": 100, "input_tokens": None},
    },
    {"type": "message_stop"},
]

GPT_USAGE = {"prompt_tokens": 3000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 2000}}
GPT_CALL = {"id": "t2", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Rome"}'}}
GPT_REPLY = completion(
    {"reasoning_content": "let me see", "content": "Checking.", "tool_calls": [GPT_CALL]}, "tool_calls", GPT_USAGE, GPT
)
GPT_EVENTS = [
    chunk(role="assistant", reasoning_content="let me see"),
    chunk(content="Check"),
    chunk(content="ing."),
    chunk(tool_calls=[{"index": 0, "id": "t2", "function": {"name": "weather", "arguments": '{"city":'}}]),
    chunk(tool_calls=[{"index": 0, "function": {"arguments": ' "Rome"}'}}]),
    chunk("tool_calls"),
    chunk() | {"choices": [], "usage": GPT_REPLY["usage"]},
    "[DONE]",
]
