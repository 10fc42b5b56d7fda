"""The official SDKs check what the test provider sends and what the daemon sends, so that neither drifts."""

import json
from collections.abc import Iterator

import pydantic
import pytest

from chidorid.providers.formats.anthropic import AnthropicFormat
from chidorid.providers.formats.chat_completions import ChatCompletionsFormat
from chidorid.providers.formats.responses import ResponsesFormat
from chidorid.providers.messages import Request
from support.model import REASONING, reasons_then_sends, sends_then_says
from support.provider import answers, calls_tool, chunk, fails, says, streams
from support.turns import CLAUDE_EVENTS, CLAUDE_REPLY, GPT_EVENTS, GPT_REPLY

QUESTION = [{"role": "user", "content": "Send it."}]
streamed_or_not = pytest.mark.parametrize("stream", [False, True])
with_a_tool_or_not = pytest.mark.parametrize("has_tool", [False, True])


@pytest.fixture
def openai(provider):
    from openai import OpenAI  # The SDKs take seconds to import, which other tests should not wait for.

    with OpenAI(base_url=f"{provider.url}/v1", api_key="k", max_retries=0, _strict_response_validation=True) as client:
        yield client


@pytest.fixture
def anthropic(provider):
    from anthropic import Anthropic

    with Anthropic(base_url=provider.url, api_key="k", max_retries=0, _strict_response_validation=True) as client:
        yield client


@streamed_or_not
@pytest.mark.parametrize(
    ("reply", "tools", "text", "arguments"),
    [
        (says("Hi"), [], "Hi", []),
        (calls_tool("send", "{}"), [], "", ["{}"]),
        (sends_then_says, [], "All sent.", []),
        (sends_then_says, [{"type": "function", "function": {"name": "send"}}], "", ['{"text": "hi"}']),
    ],
)
def test_openai_parses_our_chat_completions(provider, openai, stream, reply, tools, text, arguments):
    provider.will(reply)
    got = openai.chat.completions.create(model="m", messages=QUESTION, tools=tools, stream=stream)
    messages = [choice.delta for each in got for choice in each.choices] if stream else [got.choices[0].message]
    assert "".join(message.content or "" for message in messages) == text
    assert [call.function.arguments for message in messages for call in message.tool_calls or ()] == arguments


def test_openai_parses_our_chunks_and_errors_and_refuses_a_malformed_chunk(provider, openai):
    from openai import APIResponseValidationError, RateLimitError

    def ask():
        return list(openai.chat.completions.create(model="m", messages=QUESTION, stream=True))

    provider.will(streams(chunk("stop", content="Hi"), "[DONE]"), fails(429, "slow"), streams({"choices": []}))
    assert ask()[0].choices[0].delta.content == "Hi"
    with pytest.raises(RateLimitError, match="slow"):
        ask()
    with pytest.raises(APIResponseValidationError):
        ask()


@streamed_or_not
@pytest.mark.parametrize(
    ("reply", "tools", "kinds"),
    [
        (sends_then_says, [], ["message"]),
        (sends_then_says, [{"type": "function", "name": "send"}], ["function_call"]),
        (reasons_then_sends, [], ["reasoning", "message", "function_call"]),
    ],
)
def test_openai_parses_our_responses(provider, openai, stream, reply, tools, kinds):
    provider.will(reply)
    got = openai.responses.create(model="m", input="Send it.", tools=tools, stream=stream)
    response = list(got)[-1].response if stream else got
    assert [item.type for item in response.output] == kinds


@streamed_or_not
@with_a_tool_or_not
def test_anthropic_parses_our_messages(provider, anthropic, stream, has_tool):
    provider.will(sends_then_says)
    tools = [{"name": "send", "input_schema": {"type": "object"}}] if has_tool else []
    ask = {"model": "m", "messages": QUESTION, "max_tokens": 9, "tools": tools}
    if stream:
        with anthropic.messages.stream(**ask) as events:
            (block,) = events.get_final_message().content
    else:
        (block,) = anthropic.messages.create(**ask).content
    assert block.input == {"text": "hi"} if has_tool else block.text == "All sent."


def test_both_sdks_parse_our_turn_with_reasoning(provider, openai, anthropic):
    provider.will(answers(GPT_REPLY), streams(*GPT_EVENTS), answers(CLAUDE_REPLY), streams(*CLAUDE_EVENTS))
    ask = {"model": "m", "messages": QUESTION, "max_tokens": 9}
    whole = openai.chat.completions.create(**ask)
    assert list(openai.chat.completions.create(**ask, stream=True))[-1].usage == whole.usage
    whole = anthropic.messages.create(**ask)
    with anthropic.messages.stream(**ask) as events:
        assert events.get_final_message().content[2].input == whole.content[2].input == {"city": "Rome"}


def _read_through(value):
    """pydantic checks the members of an `Iterable` only as they are read."""
    if isinstance(value, dict):
        return {name: _read_through(member) for name, member in value.items()}
    return [_read_through(member) for member in value] if isinstance(value, list | Iterator) else value


def test_the_daemons_requests_have_only_what_the_sdks_define():
    from anthropic.types.message_create_params import MessageCreateParamsStreaming
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    image, text = {"type": "image", "url": "https://example.com/a.png"}, {"type": "text", "text": "Look."}
    sealed = {name: value for name, value in REASONING.items() if name != "type"}
    turn = [
        {"type": "reasoning", "text": "Hm.", "signature": "s", "extra": {"openai-responses": sealed}},
        text | {"extra": {"openai-responses": {"id": "msg_1", "phase": "commentary"}}},
        {"type": "tool_call", "id": "a", "name": "look", "input": {}},
    ]
    args = {
        "system": "Be brief.",
        "max_tokens": 99,
        "schema": {"type": "object", "properties": {"a": {"type": "string"}}},
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": [image, text]},
            {"role": "assistant", "content": turn},
            {"role": "user", "content": [{"type": "tool_result", "id": "a", "content": [text, image]}]},
        ],
    }
    request = Request.check(args, "args")

    def assert_fits(shape, value):
        adapter = pydantic.TypeAdapter(shape)
        assert _read_through(adapter.validate_python(value)) == value  # An unknown key would have been dropped.
        return value

    bodies = [
        assert_fits(MessageCreateParamsStreaming, AnthropicFormat(is_pinned=True).body("m", request)),
        assert_fits(
            CompletionCreateParamsStreaming, ChatCompletionsFormat(uses_max_completion_tokens=True).body("m", request)
        ),
        assert_fits(ResponseCreateParamsStreaming, ResponsesFormat().body("m", request)),
    ]
    assert [json.dumps(body).count(image["url"]) for body in bodies] == [2, 2, 2]
