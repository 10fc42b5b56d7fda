"""Replies of models, in their providers' formats, and a model that gives them."""

import json

from support.provider import answers, streams

GPT, CLAUDE = "openai:gpt-4o", "anthropic:claude-sonnet-4-6"
PAY_BLOCK = {"type": "tool_use", "id": "t1", "name": "pay", "input": {"cents": 999}}


def text_block(text):
    return {"type": "text", "text": text}


def message(stop_reason, *content, model="claude-sonnet-4-6", **usage):
    body = {"id": "m1", "type": "message", "role": "assistant", "model": model, "content": content}
    usage = {"input_tokens": 10, "output_tokens": 5} | usage
    return answers(body | {"stop_reason": stop_reason, "stop_sequence": None, "usage": usage})


def call(name, id="a", **arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def _envelope(kind, choice, model="gpt-4o", tokens=(10, 5)):
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)}
    return {"id": "c1", "object": kind, "created": 1, "model": model, "choices": [choice], "usage": usage}


def completion(finish_reason, content=None, *, model="gpt-4o", tokens=(10, 5), service_tier=None, **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **fields}}
    body = _envelope("chat.completion", choice | {"finish_reason": finish_reason}, model, tokens)
    return answers(body | {"service_tier": service_tier})


def chunks(finish_reason, *deltas):
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
    return streams(*(_envelope("chat.completion.chunk", choice) for choice in choices), "[DONE]")


def no_quota(page):
    error = {"message": "You exceeded your current quota.", "type": "insufficient_quota", "code": "insufficient_quota"}
    page.json({"error": error | {"param": None}}, 429)


class ScriptedModel:
    """Chooses a list of replies by a conversation's first message, gives them in order, and then repeats the last."""

    PATHS = ("/v1/chat/completions", "/v1/messages")

    def __init__(self, replies):
        self.replies = replies
        self.requests = {text: [] for text in replies}

    def __call__(self, page):
        body = json.loads(page.body)
        first = body["messages"][0]["content"]
        text = first if isinstance(first, str) else first[0]["text"]
        self.requests[text].append(body)
        self.replies[text][: len(self.requests[text])][-1](page)
