"""The providers' own SDKs read a reply that was given to a fork, in each format of the gateway."""

import json
from importlib import import_module

import httpx2
import pytest

from chidorid.api.gateway import replies

ASKED = {"model": "m", "messages": [{"role": "user", "content": "Weather?"}]}
CALL = {"type": "tool_call", "id": "call-1", "name": "weather", "input": {"city": "Bergen"}}


def client_of(name, content):
    # These take seconds to import, which every worker would spend on collecting this file.
    sdk = getattr(import_module(name.lower()), name)

    def answer(request):
        result = {"content": content, "usage": {"input_tokens": 0, "output_tokens": 0}}
        media_type, body = replies.body_of(request.url.path, json.loads(request.content), result)
        return httpx2.Response(200, headers={"content-type": media_type}, text=body)

    base_url = "http://127.0.0.1" + ("/v1" if name == "OpenAI" else "")
    return sdk(api_key="unused", base_url=base_url, http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))


def chat_completions(content):
    api = client_of("OpenAI", content).chat.completions
    with api.stream(**ASKED) as stream:
        for reply in (api.create(**ASKED), stream.get_final_completion()):
            message = reply.choices[0].message
            (call,) = message.tool_calls
            yield message.content or "", call.id, call.function.name, json.loads(call.function.arguments)


def responses(content):
    api = client_of("OpenAI", content).responses
    with api.stream(model="m", input="Weather?") as stream:
        for reply in (api.create(model="m", input="Weather?"), stream.get_final_response()):
            call = reply.output[-1]
            yield reply.output_text, call.call_id, call.name, json.loads(call.arguments)


def messages(content):
    api = client_of("Anthropic", content).messages
    with api.stream(**ASKED, max_tokens=9) as stream:
        for reply in (api.create(**ASKED, max_tokens=9), stream.get_final_message()):
            *texts, call = reply.content
            assert reply.stop_reason == "tool_use" and all(each.text for each in texts)
            yield "".join(each.text for each in texts), call.id, call.name, call.input


@pytest.mark.parametrize("text", ["", "Let me look."])
@pytest.mark.parametrize("read", [chat_completions, responses, messages])
def test_a_given_tool_call_reaches_the_agent_whole_and_streamed(read, text):
    content = [{"type": "text", "text": text}, CALL] if text else [CALL]
    assert list(read(content)) == [(text, "call-1", "weather", {"city": "Bergen"})] * 2
