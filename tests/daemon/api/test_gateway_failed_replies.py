"""Replies that a provider sends with status 200 although they failed, and replies whose cost is easy to get wrong."""

import json

import httpx2
import pytest

from chidori_client import chidori
from chidorid.providers.passthrough.reported_errors import error_in
from support.provider import answers, chunk, completion

SCRIPT = """
import json, os, sys, urllib.request

body = json.dumps({"model": "m", "stream": True, "messages": []}).encode()
key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + sys.argv[1], body, key)
reply = urllib.request.urlopen(request).read().decode()
print(reply, end="")
sys.exit("error" in reply)
"""


def stream_of(*events):
    names = (f"event: {each['type']}\n" if "type" in each else "" for each in events)
    data = (each if isinstance(each, str) else json.dumps(each) for each in events)
    return "".join(f"{name}data: {each}\n\n" for name, each in zip(names, data, strict=True))


def sends(text, media_type="text/event-stream"):
    def reply(exchange):
        exchange.send_response(200)
        exchange.send_header("content-type", media_type)
        exchange.send_header("content-length", len(text.encode()))
        exchange.end_headers()
        exchange.wfile.write(text.encode())

    return reply


STARTED = {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 10, "output_tokens": 5}}}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
CREATED = {"type": "response.created", "response": {"output": [], "status": "in_progress"}}
# A response repeats its instructions, so a failed one may be far longer than an ordinary error.
FAILED = {"status": "failed", "error": {"code": "server_error", "message": "failed"}, "instructions": "x" * 70_000}
UPSTREAM = {"error": {"code": 502, "message": "upstream failed"}}
BROKEN_AND_WHOLE = {
    "/v1/messages": (stream_of(STARTED, OVERLOADED), stream_of(STARTED, {"type": "message_stop"})),
    "/v1/responses": (
        stream_of(CREATED, {"type": "response.failed", "response": FAILED}),
        stream_of(CREATED, {"type": "response.completed", "response": {"status": "completed"}}),
    ),
    "/v1/chat/completions": (stream_of(chunk(content="Half"), UPSTREAM, "[DONE]"), stream_of(chunk("stop"), "[DONE]")),
}


async def post(path, **body):
    gateway = chidori.gateway
    async with httpx2.AsyncClient(base_url=gateway.anthropic_base_url, headers={"x-api-key": gateway.api_key}) as http:
        response = await http.post(path, json={"messages": [], **body})
    return [response.status_code, response.text]


@pytest.mark.parametrize("path", BROKEN_AND_WHOLE)
def test_a_stream_that_reports_an_error_is_a_failed_call_which_a_retry_sends_again(
    shared_box, tmp_path, provider, path
):
    box, (broken, whole) = shared_box.with_project(tmp_path), BROKEN_AND_WHOLE[path]
    box.write("agent.py", SCRIPT)
    provider.will(sends(broken), sends(whole))
    run_id = box.json("run", "agent.py", "--", path, code=1)["run_id"]
    assert [each["state"] for each in box.lines("trace", run_id)] == ["failed"]
    assert box.json("resume", run_id, "--retry-failed")["output"] == whole
    assert len(provider.requests) == 2


@pytest.mark.parametrize("reason", ["content_filter", "server_timeout"])
def test_a_retry_asks_again_for_a_reply_that_stopped_badly(shared_box, tmp_path, provider, reason):
    box, whole = shared_box.with_project(tmp_path), stream_of(chunk("stop"), "[DONE]")
    box.write("agent.py", SCRIPT.replace('"error" in reply', f"{reason!r} in reply"))
    provider.will(sends(stream_of(chunk(content="Half"), chunk(reason), "[DONE]")), sends(whole))
    run_id = box.json("run", "agent.py", "--", "/v1/chat/completions", code=1)["run_id"]
    assert box.json("resume", run_id, "--retry-failed")["output"] == whole


def test_the_official_client_does_not_retry_when_the_quota_is_spent(attached, provider):
    import openai  # It takes a second to import, which every worker would spend on collecting this file.

    provider.will(lambda exchange: exchange.json({"error": {"message": "no", "code": "insufficient_quota"}}, 429))

    async def main():
        client = openai.AsyncOpenAI(base_url=chidori.gateway.openai_base_url, api_key=chidori.gateway.api_key)
        with pytest.raises(openai.RateLimitError):
            await client.chat.completions.create(model="m", messages=[])

    attached.run(main)
    assert len(provider.requests) == 1


def test_the_client_gets_a_failed_stream_as_it_was_sent_and_so_does_a_replay(attached, provider):
    broken, seen = [each for each, _ in BROKEN_AND_WHOLE.values()], []
    provider.will(*map(sends, broken))

    async def main():
        seen.append([await post(path, model="m", stream=True) for path in BROKEN_AND_WHOLE])

    attached.run(main)
    attached.replay(main)
    assert seen == [[[200, each] for each in broken]] * 2


@pytest.mark.parametrize(
    "error", ['event: error\ndata: {"message": "no"}', 'data: {"object": "error", "message": "no"}']
)
def test_an_error_with_no_error_member_fails_the_call_too(attached, provider, error):
    broken = f"{stream_of(chunk(content='Half'))}{error}\n\n{stream_of('[DONE]')}"
    provider.will(sends(broken))

    async def main():
        return await post("/v1/chat/completions", model="m", stream=True)

    assert attached.run(main) == [200, broken]
    assert attached.records()[0]["state"] == "failed"


def test_an_error_that_comes_before_any_token_is_retried_and_then_passed_on(attached, provider):
    provider.will(*[answers(UPSTREAM)] * 4)

    async def main():
        return await post("/v1/chat/completions", model="m")

    assert attached.run(main) == [200, json.dumps(UPSTREAM)]
    assert len(provider.requests) == 4 and attached.records()[0]["state"] == "failed"


@pytest.mark.parametrize(
    ("body", "is_retryable"),
    [
        (OVERLOADED, True),
        ({"type": "error", "code": "server_error", "message": "no"}, True),
        ({"error": {"type": "invalid_request_error", "message": "no"}}, False),
        ({"error": {"code": 400}}, False),
        ({"error": {"type": "rate_limit_error", "code": "insufficient_quota"}}, False),
        ({"error": "no"}, True),
        ({"status": "failed", "error": None}, True),
        (chunk("error"), True),
        ({"choices": [{"error": {"code": 402}}]}, False),
        ({"type": "response.completed", "response": {"status": "completed", "error": None}}, None),
        ({"type": "response.output_item.done", "item": {"status": "failed", "error": "a tool's"}}, None),
    ],
)
def test_which_replies_report_an_error_and_which_errors_are_retried(body, is_retryable):
    error = error_in(body)
    assert (error and error.retryable) == is_retryable


def test_cache_writes_are_priced(attached, provider):
    usage = {"prompt_tokens": 100_000, "completion_tokens": 0, "prompt_tokens_details": {"cache_write_tokens": 100_000}}
    provider.will(answers(completion({"content": "Hi"}, usage=usage, model="gpt-5.6-sol")))

    async def main():
        await post("/v1/chat/completions", model="gpt-5.6-sol")

    attached.run(main)
    assert attached.records()[0]["cost_usd"] == pytest.approx(0.625)


def test_a_stream_without_usage_does_not_stop_a_run_that_has_a_budget(shared_box, tmp_path, provider):
    box, whole = shared_box.with_project(tmp_path), stream_of(chunk(content="Hi"), chunk("stop"), "[DONE]")
    box.write(
        "agent.py",
        SCRIPT.replace('"m"', '"gpt-4o"').replace("print(", "urllib.request.urlopen(request).read()\nprint("),
    )
    provider.will(sends(whole), sends(whole))
    assert box.json("run", "agent.py", "--budget", 5, "--", "/v1/chat/completions")["output"] == whole
    assert len(provider.requests) == 2
