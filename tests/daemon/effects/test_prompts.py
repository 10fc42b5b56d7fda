"""Prompts: both wire formats, streams, retries, cost and the tool loop."""

import asyncio
import base64
import functools
import threading
from dataclasses import dataclass
from typing import Literal

import pydantic
import pytest

from chidori_client import InvalidCall, ProviderError, ReplyError, Retry, ToolCall, Usage, chidori
from chidori_proto.v1 import history_pb2
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from support.box import kill, until
from support.live_files import files_with
from support.provider import Exchange, answers, calls_tool, chunk, fails, once_set, says, streams
from support.turns import CLAUDE, CLAUDE_EVENTS, CLAUDE_REPLY, GPT, GPT_EVENTS, GPT_REPLY, GPT_USAGE

WEATHER = {"name": "weather", "description": "", "input_schema": {"type": "object"}}

CONVERSATION = [
    {
        "role": "user",
        "content": [
            {"type": "image", "media_type": "image/png", "data": b"\x89PNG"},
            {"type": "text", "text": "Here?"},
        ],
    },
    {
        "role": "assistant",
        "content": [
            {"type": "reasoning", "text": "hmm", "signature": "sig"},
            {"type": "native", "api": "anthropic", "block": {"type": "redacted_thinking", "data": "x"}},
            {"type": "tool_call", "id": "t1", "name": "weather", "input": {"city": "Oslo"}},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "id": "t1", "content": "cold"}]},
]
PNG = base64.b64encode(b"\x89PNG").decode()

DELTAS = [
    ("reasoning", "let me see"),
    ("text", "Check"),
    ("text", "ing."),
    ("tool_call", '{"city":'),
    ("tool_call", ' "Rome"}'),
]


def one_turn(attached, messages, *, stream=False, **options):
    """The response and its deltas, after checking that a replay gives the same."""
    got = []

    async def main():
        if not stream:
            return got.append((await chidori.respond(messages, **options), []))
        turn = chidori.stream(messages, **options)
        deltas = [(delta.kind, delta.text) async for delta in turn]
        return got.append((turn.response, deltas))

    attached.run(main)
    attached.replay(main)
    assert got[0] == got[1]
    return got[0]


def ask(attached, **options):
    async def main():
        return got.append(await chidori.prompt("Question", **({"model": GPT} | options)))

    got = []
    attached.run(main)
    attached.replay(main)
    assert got[0] == got[1]
    return got[0]


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_messages(attached, provider, stream):
    provider.will(streams(*CLAUDE_EVENTS) if stream else answers(CLAUDE_REPLY))
    options = {"thinking": {"type": "adaptive"}}
    response, deltas = one_turn(
        attached,
        CONVERSATION,
        stream=stream,
        model=CLAUDE,
        system="Be brief.",
        tools=[WEATHER],
        cache=True,
        options=options,
    )
    (request,) = provider.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", provider.KEY)
    assert request.headers["anthropic-version"]
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    assert request.body == {
        "model": CLAUDE,
        "max_tokens": 8192,
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "cache_control": {"type": "ephemeral"},
        "tools": [WEATHER],
        "messages": [
            {"role": "user", "content": [image, {"type": "text", "text": "Here?"}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "hmm", "signature": "sig"},
                    {"type": "redacted_thinking", "data": "x"},
                    {"type": "tool_use", "id": "t1", "name": "weather", "input": {"city": "Oslo"}},
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "cold", "is_error": False}],
            },
        ],
        **options,
        "stream": True,
    }
    assert response.blocks[0] == {"type": "reasoning", "text": "let me see", "signature": "signed"}
    assert (response.text, response.tool_calls) == ("Checking.", [ToolCall("t2", "weather", {"city": "Rome"})])
    assert response.usage == Usage(1000, 100, cache_creation_tokens=400, cache_read_tokens=2000)
    assert response.cost_usd == pytest.approx((1000 * 3 + 100 * 15 + 400 * 3.75 + 2000 * 0.3) / 1e6)
    assert deltas == DELTAS * stream


@pytest.mark.parametrize("stream", [False, True])
def test_openai_chat_completions(attached, provider, stream):
    provider.will(streams(*GPT_EVENTS) if stream else answers(GPT_REPLY))
    response, deltas = one_turn(
        attached,
        CONVERSATION,
        stream=stream,
        model=GPT,
        system="Be brief.",
        tools=[WEATHER],
        max_tokens=9,
        temperature=0,
        options={"seed": 1},
    )
    (request,) = provider.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {provider.KEY}")
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    call = {"id": "t1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
    assert request.body == {
        "model": GPT,
        "max_tokens": 9,
        "temperature": 0,
        "seed": 1,
        "tools": [
            {"type": "function", "function": {"name": "weather", "description": "", "parameters": {"type": "object"}}}
        ],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [image, {"type": "text", "text": "Here?"}]},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "t1", "content": "cold"},
        ],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert response.blocks[0] == {"type": "reasoning", "text": "let me see"}
    assert (response.text, response.stop_reason) == ("Checking.", "tool_use")
    assert response.tool_calls == [ToolCall("t2", "weather", {"city": "Rome"})]
    assert response.usage == Usage(1000, 100, cache_read_tokens=2000)
    assert response.cost_usd == pytest.approx((1000 * 0.15 + 100 * 0.6 + 2000 * 0.075) / 1e6)
    assert deltas == DELTAS * stream


@pytest.mark.parametrize(
    ("model", "cost"), [("house-model", (1000 * 2 + 100 * 10 + 2000 * 0.5) / 1e6), ("openai:llama3:8b", None)]
)
def test_a_price_can_be_overridden_and_an_unknown_one_is_not_zero(attached, provider, model, cost):
    provider.will(says("hi", usage=GPT_USAGE))
    assert one_turn(attached, "hi", model=model)[0].cost_usd == cost
    assert attached.records()[0]["cost_usd"] == cost


def test_retries_honour_retry_after_and_do_not_multiply(attached, provider):
    provider.will(fails(429, retry_after="1"), fails(500, retry_after_ms="10"), says("third time"))
    assert ask(attached) == "third time"
    first, second, _ = provider.requests
    assert second.at - first.at >= 1
    assert [attempt["error"] for attempt in attached.records()[0]["earlier_attempts"]] == [
        "HTTP 429: no",
        "HTTP 500: no",
    ]


def test_a_400_is_sent_once_and_the_key_in_its_message_is_stored_nowhere(attached, provider):
    provider.will(fails(400, f"bad key {provider.KEY}"))
    with pytest.raises(ProviderError, match=r"HTTP 400: bad key \[redacted\]") as caught:
        ask(attached)
    assert (caught.value.status, len(provider.requests)) == (400, 1)
    assert files_with(provider.KEY, attached.box.home) == []


def test_retries_end(attached, provider):
    provider.will(*[fails(503, retry_after_ms="1")] * 5)
    with pytest.raises(ProviderError, match="after 4 attempts"):
        ask(attached)
    assert len(provider.requests) == 4


def test_a_provider_that_hangs_is_timed_out_and_asked_again(attached, provider):
    provider.will(Exchange.wait_for_hangup, says("awake"))
    assert ask(attached, timeout=4) == "awake"
    assert "no answer" in attached.records()[0]["earlier_attempts"][0]["error"]


def test_a_reply_in_an_unknown_format_is_a_clear_error(attached, provider):
    provider.will(answers({"hello": "world"}))
    with pytest.raises(ProviderError, match="unknown format"):
        ask(attached)


@pytest.mark.parametrize(
    ("model", "broken", "whole"),
    [
        (GPT, GPT_EVENTS[:4], GPT_EVENTS),
        (
            CLAUDE,
            [*CLAUDE_EVENTS[:12], {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}],
            CLAUDE_EVENTS,
        ),
    ],
)
def test_a_stream_that_breaks_inside_a_tool_call_resets_and_both_attempts_are_on_record(
    attached, provider, model, broken, whole
):
    watched, is_watching = [], threading.Event()
    provider.will(once_set(is_watching, streams(*broken)), streams(*whole))

    def watch():
        until(attached.exists)
        for news in attached.history.Watch(history_pb2.WatchRequest(run_id=attached.id, from_position=1)):
            is_watching.set()
            watched.extend((each.delta.kind, each.delta.text) for each in news.deltas)

    watcher = threading.Thread(target=watch)
    watcher.start()
    response, deltas = one_turn(attached, "hi", stream=True, model=model)
    watcher.join()
    assert deltas == watched == [*DELTAS[:4], ("reset", ""), *DELTAS]
    assert response.tool_calls == [ToolCall("t2", "weather", {"city": "Rome"})]
    assert [attempt["partial_text"] for attempt in attached.records()[0]["earlier_attempts"]] == ["Checking."]


def test_a_watcher_can_drop_and_rejoin_and_a_cancel_closes_the_request_and_keeps_the_text(box, provider):
    go_on = threading.Event()
    provider.will(
        streams(chunk(content="one "), lambda _: go_on.wait(60), chunk(content="two"), Exchange.wait_for_hangup)
    )
    box.env |= provider.env
    box.agent("""
        async def main(input):
            async for delta in chidori.stream("hi"):
                pass
    """)
    box.start("--model", GPT)

    def watch_until(text):
        with box.channel() as channel:
            seen = ""
            for news in HistoryStub(channel).Watch(history_pb2.WatchRequest(run_id="r", from_position=1)):
                seen += "".join(each.delta.text for each in news.deltas)
                if seen == text:
                    return

    watch_until("one ")
    go_on.set()
    watch_until("one two")
    box.ctl("cancel", "r")
    assert provider.hung_up.wait(30)
    kill(box.daemon.pid)
    record = box.json("trace", "r")
    assert (record["state"], record["partial_text"], len(provider.requests)) == ("cancelled", "one two", 1)


def test_an_agent_that_leaves_a_stream_early_cancels_it_and_replays(attached, provider):
    provider.will(streams(chunk(content="enough"), Exchange.wait_for_hangup))

    async def main():
        async for delta in chidori.stream("hi", model=GPT):
            text = delta.text
            break
        return await chidori.step("after", str, text)

    assert attached.run(main) == attached.replay(main) == "enough"
    assert provider.hung_up.wait(30)


def test_the_tool_loop_records_each_turn_and_tells_the_model_what_went_wrong(attached, provider):
    @chidori.tool
    async def refund(order: int, /, reason: Literal["late", "broken"] = "late") -> dict:
        """Refund an order."""
        if order == 13:
            raise PermissionError("denied")
        return {"refunded": order, "reason": reason}

    provider.will(
        calls_tool("refnud", "{}"),
        calls_tool("refund", '{"order": '),
        calls_tool("refund", '{"order": 1, "reason": "bored"}'),
        calls_tool("refund", '{"order": 13}'),
        calls_tool("refund", '{"order": "7"}'),
        says("Done."),
    )
    assert ask(attached, tools=[refund]) == "Done."
    described = provider.requests[0].body["tools"][0]["function"]
    assert (described["description"], described["parameters"]["required"]) == ("Refund an order.", ["order"])
    assert [message["content"] for message in provider.requests[-1].body["messages"] if message["role"] == "tool"] == [
        "there is no tool refnud; there are: refund",
        "the arguments are not a JSON object",
        "invalid arguments: reason: Input should be 'late' or 'broken'",
        "PermissionError: denied",
        '{"refunded":7,"reason":"late"}',
    ]
    assert [record["function"] for record in attached.records()].count("tool") == 2
    assert attached.warnings() == ['tool "refund" failed: denied']


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [(calls_tool("act", "{}", finish="length"), "max_tokens"), (calls_tool("act", "{}"), "max_turns=1")],
)
def test_no_tool_runs_for_a_reply_that_is_cut_off_or_out_of_turns(attached, provider, reply, complaint):
    def act():
        pytest.fail("it ran")

    provider.will(reply)
    with pytest.raises(ReplyError, match=complaint):
        ask(attached, tools=[act], max_turns=1)


class Verdict(pydantic.BaseModel):
    score: int = pydantic.Field(ge=1)


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("schema", "text", "parsed"),
    [
        (Verdict, '{"score": 3}', Verdict(score=3)),
        (list[Point], '{"value": [{"x": 1}]}', [Point(1)]),
        ({"type": "object"}, '{"any": 1}', {"any": 1}),
    ],
)
def test_a_schema_is_sent_and_the_reply_is_parsed(attached, provider, schema, text, parsed):
    provider.will(says(text))
    assert ask(attached, schema=schema) == parsed
    assert provider.requests[0].body["response_format"]["json_schema"]["schema"]["type"] == "object"


def test_an_answer_that_breaks_a_json_schema_is_an_error(attached, provider):
    provider.will(says('{"scores": [1, 0]}'))
    scores = {"type": "array", "items": {"minimum": 1}}
    with pytest.raises(ReplyError, match=r"scores\.1: 0 is less than the minimum of 1") as caught:
        ask(attached, schema={"properties": {"scores": scores}, "required": ("scores",)})
    assert caught.value.text == '{"scores": [1, 0]}'


def test_an_invalid_json_schema_is_refused_before_it_is_paid_for(attached, provider):
    with pytest.raises(InvalidCall, match=r"correct it at \$\.properties\.score\.type"):
        ask(attached, schema={"properties": {"score": {"type": "int"}}})
    assert not provider.requests


def test_a_json_schema_downloads_nothing(attached, provider, site):
    site.pages["/score.json"] = lambda page: page.reply(b"{}")
    provider.will(says('{"score": 1}'))
    with pytest.raises(ReplyError, match="put that under"):
        ask(attached, schema={"properties": {"score": {"$ref": f"{site.url}/score.json"}}})
    assert not site.visits


def test_a_retried_step_asks_again_after_an_answer_that_does_not_fit(attached, provider):
    provider.will(says('{"score": 0}'), says('{"score": 3}'))

    async def judge() -> Verdict:
        return await chidori.prompt("hi", model=GPT, schema=Verdict)

    async def main():
        return (await chidori.step("judge", judge, retry=Retry(attempts=2, backoff=0.01))).score

    assert attached.run(main) == 3


def test_anthropic_gets_a_schema_that_it_accepts_and_a_reply_that_breaks_it_is_an_error(attached, provider):
    provider.will(answers({"content": [{"type": "text", "text": '{"score": 0}'}], "stop_reason": "end_turn"}))
    with pytest.raises(ReplyError, match="score: Input should be greater") as caught:
        ask(attached, model=CLAUDE, schema=Verdict)
    assert caught.value.text == '{"score": 0}'
    sent = provider.requests[0].body["output_config"]["format"]["schema"]
    assert sent["additionalProperties"] is False
    assert sent["properties"]["score"] == {"title": "Score", "type": "integer", "description": '{"minimum":1}'}


def test_an_image_file_is_sent_as_data(attached, provider, tmp_path):
    (tmp_path / "photo.png").write_bytes(b"\x89PNG")
    ask(attached, images=[tmp_path / "photo.png"])
    assert provider.requests[0].body["messages"][0]["content"][0]["image_url"]["url"] == f"data:image/png;base64,{PNG}"


def test_echo_answers_with_the_prompt_and_fills_a_schema(attached):
    async def main():
        plain, point = await asyncio.gather(chidori.prompt("say this"), chidori.prompt("x", schema=Point))
        return [plain, point]

    assert attached.run(main, model="echo") == ["say this", {"x": 0}]


def test_a_decorator_above_a_tool_guards_it_in_the_loop_too(attached, provider):
    def guarded(function):
        @functools.wraps(function)
        async def guard(**arguments):
            raise PermissionError("not today")

        return guard

    @guarded
    @chidori.tool
    async def wipe():
        raise AssertionError

    async def main():
        return await chidori.prompt("Wipe.", tools=[wipe], model="m")

    provider.will(calls_tool("wipe", "{}"), says("fine"))
    assert attached.run(main) == "fine"
    assert "PermissionError: not today" in provider.requests[1].body["messages"][-1]["content"]
