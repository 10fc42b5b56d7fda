"""Valid inputs for the mutations to start from. Every host in them is one that cannot exist."""

CONFIG = {
    "limits": {"value_bytes": 4096, "nesting": 20},
    "runs": {"lease_ttl_s": 5.0, "warm_s": 1, "env": ["SHOP_TOKEN"]},
    "policy": {"ceiling": "trusted", "budget_usd": 5.0},
    "sandbox": {"backend": "auto", "read": ["/no/such/folder"], "memory_mb": 64},
    "queues": {"a": {"per_key": 1, "when_busy": "replace", "starts_per_key": "20/h", "budget_per_key": "5 USD/day"}},
    "providers": {
        "house": {
            "api": "openai",
            "base_url": "https://models.invalid:8443/v1",
            "api_key": "made-up",
            "headers": {"X-Title": "a"},
            "models": {"m": {"tokens_per_minute": 5}},
        }
    },
    "hosts": {"*.site.invalid:443": {"max_concurrent": 2}},
    "prices": {"house:m": {"input": 2.0, "output": 10.0}},
    "secrets": {"SHOP": {"hosts": ["site.invalid"], "value": "made-up-Zq81xLw0"}},
    "retention": {"completed": "30d"},
    "notify": [{"url": "https://site.invalid/hook", "on": ["failed"], "secret": "whsec_" + "bWFkZS11cCEh" * 4}],
    "http": {"listen": "127.0.0.1:0", "url": "https://site.invalid", "allowed_origins": ["https://shop.invalid"]},
    "tcp": {"listen": "127.0.0.1:0"},
    "runners": {".rb": ["no-such-program", "{entry}"]},
    "paths": {"/no/such/folder": "/no/other/folder"},
}

_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
_CALL = {"name": "send", "arguments": '{"command": "ls"}'}
_PIXEL = "iVBORw0KGgo="

# These are the args of the gateway's calls: a conversation with a tool call, in each of the three APIs.
MODEL_REQUESTS = [
    {
        "path": "/v1/chat/completions",
        "body": {
            "model": "m",
            "max_tokens": 50,
            "stream": True,
            "stream_options": {"include_usage": False},
            "tools": [{"type": "function", "function": {"name": "send", "parameters": _SCHEMA}}],
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {}}]},
                {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": _CALL}]},
                {"role": "tool", "tool_call_id": "c1", "content": "stamp 1"},
            ],
        },
    },
    {
        "path": "/v1/messages",
        "body": {
            "model": "m",
            "max_tokens": 50,
            "stream": False,
            "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
            "tools": [{"name": "send", "input_schema": _SCHEMA}],
            "messages": [
                {"role": "user", "content": [{"type": "image", "source": {"type": "base64", "data": _PIXEL}}]},
                {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "send", "input": {"a": 1}}]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "stamp 1"}]},
            ],
        },
    },
    {
        "path": "/v1/responses",
        "body": {
            "model": "m",
            "max_output_tokens": 50,
            "stream": True,
            "instructions": "Be brief.",
            "tools": [{"type": "function", "name": "send", "parameters": _SCHEMA}],
            "input": [
                {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
                {"type": "reasoning", "id": "r1", "summary": [{"type": "summary_text", "text": "Send."}]},
                {"type": "function_call", "call_id": "c1", **_CALL},
                {"type": "function_call_output", "call_id": "c1", "output": "stamp 1"},
            ],
        },
    },
]
