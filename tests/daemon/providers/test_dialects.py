"""What each provider needs of a request, and the odd things that its replies hold."""

import time

import httpx2
import pytest

from chidori_client import ProviderError, ReplyError, ToolCall, Usage, chidori
from chidorid.providers.formats.responses import ResponsesFormat
from chidorid.providers.messages import Reply
from support.attached import Attached
from support.model import COMMENTARY, REASONING, reasons_then_sends, sends_then_says
from support.provider import Exchange, answers, chunk, completes, completion, fails, says, streams

RESPONSES, CLAUDE = "responses:gpt-5.4", "claude-sonnet-4-5"
SIGNATURE = {"google": {"thought_signature": "c2ln"}}


@pytest.fixture(scope="module")
def _box(new_box, tmp_path_factory, _provider):
    box, url = new_box(tmp_path_factory.mktemp("providers")), _provider.url
    box.env |= _provider.env | {"OLLAMA_HOST": url.removeprefix("http://")}
    box.env |= {f"{name}_BASE_URL": f"{url}/v1" for name in ("GEMINI", "DEEPSEEK", "OPENROUTER")}
    box.configure(f"""
        runs.replay_grace_s = 1.0
        providers.responses = {{ api = "openai-responses", base_url = "{url}/v1" }}
        providers.older = {{ api = "anthropic", base_url = "{url}", headers = {{ anthropic-version = "2023-06-01" }} }}
        providers.hasty = {{ base_url = "{url}/v1", timeout_s = 3 }}
        prices."responses:gpt-5.4" = {{ input = 1.0, output = 2.0 }}
    """)
    box.ctl("daemon", "start")
    yield box
    box.close()


@pytest.fixture
def run(_box):
    """Return what an async function returns as an agent, after checking that a replay gives the same."""
    with _box.channel() as channel:

        def run(function, *args, **options):
            async def main():
                got.append(await function(*args, **options))

            got, attached = [], Attached(_box, channel)
            attached.run(main)
            attached.replay(main)
            assert got[0] == got[1]
            return got[0]

        yield run


def send(text: str) -> str:
    return "receipt-1"


async def through_the_gateway(model):
    key = {"authorization": f"Bearer {chidori.gateway.api_key}"}
    async with httpx2.AsyncClient(base_url=chidori.gateway.openai_base_url, headers=key, timeout=60) as http:
        return (await http.post("/chat/completions", json={"model": model, "messages": []})).text


def call(id, arguments='{"text": "hi"}', **more):
    return {"id": id, "type": "function", "function": {"name": "send", "arguments": arguments}} | more


def response(*output, **fields):
    return {"model": "m", "status": "completed", "output": list(output)} | fields


@pytest.mark.parametrize("options", [{}, {"stream": False}])
def test_reasoning_goes_through_a_tool_loop_in_the_responses_api(run, provider, options):
    provider.will(reasons_then_sends, sends_then_says)
    assert run(chidori.prompt, "Send.", model=RESPONSES, tools=[send], options=options) == "All sent."
    second = provider.requests[1]
    assert (second.path, second.body["store"]) == ("/v1/responses", False)
    assert second.body["input"][1:] == [
        REASONING,
        COMMENTARY,
        {"type": "function_call", "id": "item_1", "call_id": "call_1", "name": "send", "arguments": '{"text":"hi"}'},
        {"type": "function_call_output", "call_id": "call_1", "output": "receipt-1"},
    ]


def test_the_responses_api_streams(run, provider):
    async def main():
        turn = chidori.stream("Hi", model=RESPONSES)
        return [delta.text async for delta in turn], turn.response.usage, turn.response.cost_usd

    provider.will(sends_then_says)
    assert run(main) == (["All ", "sent."], Usage(10, 5), pytest.approx(20 / 1e6))


def test_a_conversation_moves_between_apis_without_the_others_reasoning(run, provider):
    async def main():
        messages = [{"role": "user", "content": "Send."}]
        for model in ("deepseek:m", RESPONSES, "openai:m", CLAUDE):
            turn = await chidori.respond(messages, model=model)
            results = [{"type": "tool_result", "id": each.id, "content": "done"} for each in turn.tool_calls]
            messages += [turn.message, {"role": "user", "content": results or "Go on."}]

    thought = completion({"reasoning_content": "Hm.", "tool_calls": [call("a", extra_content=SIGNATURE)]})
    provider.will(completes(thought), reasons_then_sends, sends_then_says, sends_then_says)
    run(main)
    _, responses, chat, anthropic = (request.body for request in provider.requests)
    assert [item["type"] for item in responses["input"]] == ["message", "function_call", "function_call_output"]
    assert "c2ln" not in str([responses, anthropic]) and "rs_1" not in str([chat, anthropic])
    assert "msg_1" not in str([chat, anthropic])


@pytest.mark.parametrize(
    ("reply", "stop_reason"),
    [
        (response(COMMENTARY, status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "max_tokens"),
        (response(COMMENTARY, status="incomplete", incomplete_details={"reason": "content_filter"}), "refusal"),
        (response(COMMENTARY, status="incomplete", incomplete_details={"reason": "steered"}), "steered"),
        (response(COMMENTARY | {"content": [{"type": "refusal", "refusal": "No."}]}), "refusal"),
    ],
)
def test_the_responses_api_says_why_a_reply_stopped(reply, stop_reason):

    ResponsesFormat().read(reply, read := Reply())
    assert read.stop_reason == stop_reason


def failed(code):
    error = {"code": code, "message": "it failed"}
    return streams({"type": "response.failed", "response": response(status="failed", error=error)})


def out_of_quota(exchange):
    exchange.json({"error": {"message": "it failed", "type": "insufficient_quota", "code": "insufficient_quota"}}, 429)


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("openai:m", out_of_quota),
        ("openai:m", says("The answer is", finish="error")),
        ("openai:m", answers(completion({"tool_calls": [call("a")]}, "error"))),
        ("openai:m", streams(chunk("error", content="Half"), chunk("stop"), "[DONE]")),
        (RESPONSES, failed("invalid_prompt")),
        (RESPONSES, streams({"type": "error", "code": "insufficient_quota", "message": "it failed"})),
        (RESPONSES, answers(response(status="queued"))),
    ],
)
def test_a_failure_that_would_come_again_is_not_retried(run, provider, model, reply):
    provider.will(reply)
    with pytest.raises(ProviderError):
        run(chidori.prompt, "Send.", model=model, tools=[send])
    assert len(provider.requests) == 1


def error_event(data):
    return lambda exchange: exchange.wfile.write(f"event: error\ndata: {data}\n\n".encode())


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("openai:m", streams(chunk(content="Half"), {"object": "error", "message": "no", "code": 500}, "[DONE]")),
        ("openai:m", streams(chunk(content="Half"), {"type": "error", "message": "no"}, "[DONE]")),
        ("openai:m", streams(chunk(content="Half"), error_event('{"message": "no"}'), "[DONE]")),
        ("openai:m", streams(chunk(content="Half"), error_event("no"), "[DONE]")),
        (RESPONSES, failed("server_error")),
        (RESPONSES, streams({"type": "response.output_text.delta", "delta": "Half"})),
        ("openrouter:m", streams({"choices": [{"finish_reason": "error", "error": {"code": 502, "message": "no"}}]})),
    ],
)
def test_a_reply_that_breaks_off_is_retried(run, provider, model, reply):
    provider.will(reply, sends_then_says)
    assert run(chidori.prompt, "Hi", model=model) == "All sent."


MESSAGE_START = {"type": "message_start", "message": {"usage": {"input_tokens": 1, "output_tokens": 1}}}
TOOL_USE = {"type": "tool_use", "id": "a", "name": "send", "input": {}}
TOOL_USE_START = {"type": "content_block_start", "index": 0, "content_block": TOOL_USE}


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("openai:m", streams(chunk(tool_calls=[call("a", "", index=0)]), "[DONE]")),
        (CLAUDE, streams(MESSAGE_START, TOOL_USE_START, {"type": "message_stop"})),
    ],
)
def test_a_stream_that_ends_with_no_stop_reason_runs_no_tool(run, provider, model, reply):
    """A proxy whose upstream fails may close the stream in the regular way, even before a call's arguments."""
    provider.will(reply)
    with pytest.raises(ReplyError, match="none was run"):
        run(chidori.prompt, "Send.", model=model, tools=[send])
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    "event",
    [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": 1}},
        {"type": "message_delta", "delta": {"stop_reason": 1}},
    ],
)
def test_a_stream_with_a_number_in_place_of_a_text_fails_the_call(run, provider, event):
    async def stream():
        return [delta async for delta in chidori.stream("Hi", model=CLAUDE)]

    provider.will(streams(MESSAGE_START, TOOL_USE_START, event, {"type": "message_stop"}))
    with pytest.raises(ProviderError, match="unknown format"):
        run(stream)


def test_a_stream_that_ends_with_no_stop_reason_is_retried_if_empty_and_else_gives_its_text(run, provider):
    provider.will(streams(chunk(role="assistant"), "[DONE]"), streams(chunk(content="Hi"), "[DONE]"))
    reply = run(chidori.respond, "Hi", model="openai:m")
    assert (reply.text, reply.stop_reason) == ("Hi", "unknown")


@pytest.mark.parametrize("serve", [answers, completes])
@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("gemini:m", {"tool_calls": [call("a", '{"text":"hi"}', extra_content=SIGNATURE)]}),
        ("deepseek:m", {"reasoning_content": "I should send."}),
        ("deepseek:m", {"reasoning_content": ""}),
        (
            "deepseek:m",
            {"reasoning_content": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]},
        ),
        ("ollama:m", {"reasoning": "Hm."}),
    ],
)
def test_a_compatible_server_gets_back_what_it_sent(run, provider, serve, model, message):
    message = {"role": "assistant", "content": "", "tool_calls": [call("a", '{"text":"hi"}')]} | message
    provider.will(serve(completion(message, "tool_calls")))
    run(chidori.prompt, "Send.", model=model, tools=[send])
    assert provider.requests[1].body["messages"][1] == message


def test_streamed_reasoning_details_go_back_joined(run, provider):
    first, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 1, "data": "x"}
    pieces = [first | {"text": "Let "}, first | {"text": "me.", "signature": None}, first | {"signature": "s"}, sealed]
    chunks = [chunk(reasoning_details=[piece]) for piece in pieces]
    provider.will(streams(*chunks, chunk("tool_calls", tool_calls=[call("a", index=0)])))
    run(chidori.prompt, "Send.", model="openrouter:m", tools=[send])
    details = provider.requests[1].body["messages"][1]["reasoning_details"]
    assert details == [first | {"text": "Let me.", "signature": "s"}, sealed]


def rest(arguments, **more):
    return {"function": {"arguments": arguments}} | more


@pytest.mark.parametrize(
    ("fragments", "ids"),
    [
        ([call("a", '{"n": 1}'), call("b", '{"n": 2}')], ["a", "b"]),
        ([call("a", '{"n": 1}', index=0), call("b", '{"n": 2}', index=0)], ["a", "b"]),
        ([call("", '{"n": 1}'), call("", '{"n": 2}')], ["call_0", "call_1"]),
        ([call("a", '{"n":'), rest("1}"), call("b", '{"n":'), rest("2}", id="b")], ["a", "b"]),
        ([call("a", '{"n":', index=0), call("b", '{"n":', index=1), rest("1}", index=0), rest("2}", index=1)], "ab"),
    ],
)
def test_streamed_tool_calls_stay_apart(run, provider, fragments, ids):
    provider.will(streams(*(chunk(tool_calls=[each]) for each in fragments), chunk("tool_calls")))
    calls = run(chidori.respond, "Send.", model="gemini:m").tool_calls
    assert calls == [ToolCall(ids[0], "send", {"n": 1}), ToolCall(ids[1], "send", {"n": 2})]


@pytest.mark.parametrize("serve", [answers, completes])
def test_content_may_be_a_list(run, provider, serve):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    provider.will(serve(completion({"content": [thinking, {"type": "text", "text": "Paris"}]})))
    reply = run(chidori.respond, "Where?", model="openai:m")
    assert (reply.text, reply.blocks[0]["text"]) == ("Paris", "Hm.")


@pytest.mark.parametrize("is_through_gateway", [False, True])
def test_the_tokens_of_a_compaction_are_counted(attached, provider, is_through_gateway):
    """Anthropic bills them, but leaves them out of the usage's own counts."""
    answer = {"input_tokens": 1000, "output_tokens": 10}
    compaction = {"type": "compaction", "input_tokens": 9000, "output_tokens": 90, "cache_read_input_tokens": 5}
    usage = answer | {"iterations": [compaction, answer | {"type": "message"}]}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    provider.will(streams(MESSAGE_START, end, {"type": "message_stop"}))

    async def main():
        if not is_through_gateway:
            return await chidori.prompt("Hi", model=CLAUDE)
        url, key = chidori.gateway.anthropic_base_url, {"x-api-key": chidori.gateway.api_key}
        async with httpx2.AsyncClient(base_url=url, headers=key) as http:
            return (await http.post("/v1/messages", json={"model": CLAUDE, "stream": True, "messages": []})).text

    attached.run(main)
    assert Usage(**attached.records()[0]["token_usage"]) == Usage(10_000, 100, cache_read_tokens=5)


def test_a_count_that_cannot_be_true_is_left_out(run, provider):
    provider.will(says("Hi", usage={"prompt_tokens": 2**64 - 1, "completion_tokens": -5}))
    assert run(chidori.respond, "Hi", model="gemini:m").usage == Usage(0, 0)


def test_reasoning_that_only_the_total_counts_is_output(run, provider):
    provider.will(says("Hi", usage={"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}))
    assert run(chidori.respond, "Hi", model="gemini:m").usage == Usage(10, 105)


@pytest.mark.parametrize(
    ("complaint", "gone", "added"),
    [
        ("'max_tokens' is not supported. Use 'max_completion_tokens'.", {"max_tokens"}, {"max_completion_tokens"}),
        ("Unknown field stream_options", {"stream_options"}, set()),
        ("Your organization must be verified to stream this model.", {"stream", "stream_options"}, set()),
    ],
)
def test_a_field_of_ours_that_a_server_refuses_is_replaced(run, provider, complaint, gone, added):
    provider.will(fails(400, complaint))
    assert run(chidori.prompt, "Hi", model="openai:m", max_tokens=9) == "ok"
    first, second = (request.body.keys() for request in provider.requests)
    assert (first - second, second - first) == (gone, added)


def test_reasoning_that_a_server_refuses_is_left_out_and_a_refusal_of_an_option_stands(run, provider):
    provider.will(completes(completion({"reasoning_content": "Hm.", "tool_calls": [call("a")]})))
    provider.will(*[fails(400, "reasoning_content and stream are unsupported")] * 3)
    with pytest.raises(ProviderError, match="unsupported"):
        run(chidori.prompt, "Send.", model="openai:m", tools=[send], options={"stream": True})
    assert ["reasoning_content" in request.body["messages"][1] for request in provider.requests[1:]] == [True, False]


@pytest.mark.parametrize("options", [{"temperature": 0}, {"options": {"top_p": 0.5}}, {"options": {"top_k": 5}}])
def test_anthropic_is_sent_no_sampling_option_unless_the_config_names_another_version(run, provider, options):
    with pytest.raises(ProviderError, match=r"has no (temperature|top_p|top_k): leave it out"):
        run(chidori.prompt, "Hi", model=CLAUDE, **options)
    assert not provider.requests
    provider.will(sends_then_says)
    run(chidori.prompt, "Hi", model="older:m", **options)
    assert options.get("options", options).items() <= provider.requests[0].body.items()


@pytest.mark.parametrize(
    ("options", "mark"),
    [
        ({}, None),
        ({"tools": [send]}, {"type": "ephemeral"}),
        ({"tools": [send], "options": {"cache_control": {"ttl": "1h"}}}, {"type": "ephemeral", "ttl": "1h"}),
        ({"tools": [send], "options": {"cache_control": None}}, None),
    ],
)
def test_anthropic_caches_a_tool_loop(run, provider, options, mark):
    provider.will(sends_then_says, sends_then_says)
    run(chidori.prompt, "Send.", model=CLAUDE, system="Be brief.", **options)
    for request in provider.requests:
        assert request.body.get("cache_control") == request.body["system"][0].get("cache_control") == mark


@pytest.mark.parametrize(
    ("media_type", "keep_alive", "end"),
    [
        (
            "text/event-stream",
            b": working\n\n",
            b'data: {"choices": [{"delta": {"content": "Hi"}}]}\n\ndata: [DONE]\n\n',
        ),
        ("application/json", b"\n", b'{"choices": [{"message": {"content": "Hi"}}]}'),
    ],
)
def test_a_reply_that_sends_keep_alives_may_outlast_the_timeout(run, provider, media_type, keep_alive, end):
    def slowly(exchange):
        exchange.send_response(200)
        exchange.send_header("content-type", media_type)
        exchange.send_header("connection", "close")
        exchange.end_headers()
        for _ in range(70):
            exchange.wfile.write(keep_alive)
            time.sleep(0.05)
        exchange.wfile.write(end)

    provider.will(slowly, slowly)
    assert run(chidori.prompt, "Hi", model="openai:m", timeout=3) == "Hi"
    assert run(through_the_gateway, "hasty:m").endswith(end.decode())
    assert [request.body.get("stream") for request in provider.requests] == [True, None]


def test_an_unstreamed_request_through_the_gateway_that_times_out_is_sent_once(run, provider):
    provider.will(Exchange.wait_for_hangup)
    assert "stream the request" in run(through_the_gateway, "hasty:m")
    assert len(provider.requests) == 1
