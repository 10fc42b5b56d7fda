"""A run ends at most one request over its budget, however its requests overlap, fail or get lost."""

import asyncio
import threading
from contextlib import suppress

import httpx2
import pytest

from chidori_client import ProviderError, chidori
from chidori_client.errors import Parked
from support.box import kill, until
from support.provider import Exchange, answers, chunk, fails, streams

# `house-model` costs $2 for a million tokens in, and $10 for a million out.
DOLLAR_OF_OUTPUT = 100_000
PRICES = "prices.house-model = { input = 2.0, output = 10.0 }"


def uses(output_tokens, input_tokens=1):
    """A reply that every API's reader understands."""
    usage = {"prompt_tokens": input_tokens, "completion_tokens": output_tokens}
    usage |= {"input_tokens": input_tokens, "output_tokens": output_tokens}
    return answers({"choices": [{"message": {"content": "ok"}}], "content": [], "usage": usage})


def ask(text="hi", **options):
    return chidori.prompt(text, **({"model": "house-model", "max_tokens": DOLLAR_OF_OUTPUT} | options))


async def post(path, body):
    key = {"x-api-key": chidori.gateway.api_key}
    async with httpx2.AsyncClient(base_url=chidori.gateway.anthropic_base_url, headers=key, timeout=60) as http:
        return await http.post(path, json=body)


def run_until_over_budget(attached, main, budget):
    """Return the reason for the pause."""

    def is_over():
        run = attached.get().run
        return attached.status == "paused" and {wait.kind for wait in run.waits} == {"budget"}

    async def work(client):
        task = asyncio.create_task(client.run(main, id=attached.id, budget=budget))
        await asyncio.to_thread(until, lambda: task.done() or (attached.exists() and is_over()))
        task.cancel()
        with suppress(asyncio.CancelledError, Parked):
            await task

    attached.with_client(work)
    assert is_over()
    return attached.get().run.waits[0].prompt


LONG_TEXT = "x" * 500_000
REQUESTS_OF_A_DOLLAR = {
    "prompt": lambda n: ask(str(n)),
    "prompt with long input": lambda n: ask(f"{n}{LONG_TEXT}", max_tokens=1),
    "prompt with the limit in options": lambda n: ask(str(n), max_tokens=1, options={"max_tokens": DOLLAR_OF_OUTPUT}),
    "chat": lambda n: post("/v1/chat/completions", {"model": "house-model", "max_tokens": 50_000, "n": 2, "seed": n}),
    "responses": lambda n: post("/v1/responses", {"model": "house-model", "input": str(n)}),
    "embeddings": lambda n: post("/v1/embeddings", {"model": "house-model", "input": f"{n}{LONG_TEXT}"}),
    "messages": lambda n: post("/v1/messages", {"model": "claude-haiku-4-5", "max_tokens": 200_000, "system": str(n)}),
}


@pytest.mark.parametrize("kind", REQUESTS_OF_A_DOLLAR)
def test_a_cheap_first_request_does_not_let_dear_ones_out_together(attached, provider, kind):
    provider.will(uses(1), *[uses(200_000 if kind == "messages" else DOLLAR_OF_OUTPUT)] * 6)

    async def main():
        await ask(max_tokens=1)
        await asyncio.gather(*map(REQUESTS_OF_A_DOLLAR[kind], range(6)))

    assert "of its $1.5" in run_until_over_budget(attached, main, 1.5)
    assert len(provider.requests) == 3


def test_requests_that_the_budget_covers_go_together(attached, provider):
    together = threading.Barrier(5, timeout=20)
    provider.will(*[lambda exchange: (together.wait(), uses(1)(exchange))] * 5)

    async def main():
        await asyncio.gather(*(ask(str(n)) for n in range(5)))

    attached.run(main, budget=5)
    assert len(provider.requests) == 5


def test_children_share_the_reserves(shared_box, tmp_path, provider):
    box = shared_box.with_project(tmp_path)
    provider.will(uses(1), *[uses(DOLLAR_OF_OUTPUT)] * 6)
    ask_thrice = "asyncio.gather(*(chidori.prompt(str(n), max_tokens=100_000) for n in range(3)))"
    box.agent(f"async def main():\n    await {ask_thrice}", "child.py")
    box.agent("""
        async def main():
            await chidori.prompt("plan", max_tokens=1)
            await asyncio.gather(chidori.branch([{"source": "child.py"}]), chidori.call_agent("child.py"))
    """)
    paused = box.json("run", "agent.py", "--model", "house-model", "--budget", 1.5, code=4)
    assert (paused["cost_usd"], len(provider.requests)) == (pytest.approx(2, abs=0.01), 3)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_a_reply_without_usage_counts_at_its_reserve(attached, provider, usage):
    provider.will(*[answers({"choices": [{"message": {"content": "ok"}}], "usage": usage})] * 4)

    async def main():
        for n in range(4):
            await ask(str(n))

    assert "reserved for requests whose usage never came" in run_until_over_budget(attached, main, 1.5)
    assert [record.get("cost_usd") for record in attached.records()] == [None] * 3 and len(provider.requests) == 2
    attached.run(main, budget=10)


def test_a_cancelled_request_counts_at_its_reserve(attached, provider):
    provider.will(*[streams(chunk(content="enough"), Exchange.wait_for_hangup)] * 4)

    async def main():
        for n in range(4):
            async for _ in chidori.stream(str(n), model="house-model", max_tokens=DOLLAR_OF_OUTPUT):
                break

    run_until_over_budget(attached, main, 1.5)
    assert len(provider.requests) == 2


def test_retries_stop_at_the_budget_and_go_on_when_it_is_raised(attached, provider):
    cut_off = streams(chunk(content="half"))
    provider.will(fails(500, retry_after_ms="1"), cut_off, cut_off, streams(chunk("stop", content="whole")))
    heard = []

    async def main():
        stream = chidori.stream("hi", model="house-model", max_tokens=DOLLAR_OF_OUTPUT)
        heard.append([delta.text async for delta in stream])

    run_until_over_budget(attached, main, 1.5)
    assert len(provider.requests) == 3
    attached.run(main, budget=10)
    attached.replay(main)
    assert heard[-2] == heard[-1] and heard[-1][-1] == "whole"


def test_a_refused_request_is_free(attached, provider):
    provider.will(*[fails(400)] * 3)

    async def main():
        for n in range(3):
            with suppress(ProviderError):
                await ask(str(n))

    attached.run(main, budget=0.5)
    assert not attached.get().run.spend


def test_a_request_lost_with_the_daemon_counts_at_its_reserve(box, provider):
    box.env |= provider.env
    box.configure(PRICES)
    box.agent("async def main():\n    return await chidori.prompt('hi', max_tokens=100_000)", "child.py")
    box.agent("async def main():\n    return await chidori.call_agent('child.py')")
    provider.will(Exchange.wait_for_hangup)
    box.start("--model", "house-model", "--budget", 0.5)
    until(lambda: provider.requests)
    kill(box.daemon.pid)
    assert "has spent $1.00" in box.json("wait", "r", code=4)["reason"] and len(provider.requests) == 1
    box.ctl("daemon", "restart")
    assert "has spent $1.00" in box.json("resume", "r", "--budget", 0.9, code=4)["reason"]
    assert box.json("resume", "r", "--budget", 2)["output"] == "ok"
    assert ["lost when" in each["error"] for each in box.lines("trace", "r")[-1]["earlier_attempts"]] == [True]


def test_a_price_that_is_given_later_counts_the_requests_before_it(box, provider):
    box.env |= provider.env
    box.agent("async def main():\n    for n in range(3):\n        await chidori.prompt(str(n))")
    provider.will(*[uses(DOLLAR_OF_OUTPUT)] * 3)
    paused = box.json("run", "agent.py", "--id", "r", "--model", "house-model", "--budget", 0.5, code=4)
    assert "no known price" in paused["reason"]
    box.configure(PRICES)
    box.ctl("daemon", "reload")
    assert "has spent $1.00" in box.json("resume", "r", "--budget", 0.5, code=4)["reason"]
    assert len(provider.requests) == 1


CHAT = {"choices": [{"message": {"content": "ok"}}], "usage": {"prompt_tokens": 100_000, "completion_tokens": 10_000}}
TOKENS = {"input_tokens": 100_000, "output_tokens": 10_000}
FAST_SEARCH = {"content": [], "usage": TOKENS | {"speed": "fast", "server_tool_use": {"web_search_requests": 20}}}
CACHE_WRITE = CHAT | {"usage": {"prompt_tokens": 100_000, "prompt_tokens_details": {"cache_write_tokens": 100_000}}}


@pytest.mark.parametrize(
    ("path", "model", "reply", "cost_usd"),
    [
        ("/v1/chat/completions", "gpt-5.4", CHAT | {"service_tier": "priority"}, 0.8),
        ("/v1/chat/completions", "gpt-5.4", CHAT | {"service_tier": "new_tier"}, 0.4),
        ("/v1/chat/completions", "gpt-5.6-sol", CACHE_WRITE, 0.625),
        ("/v1/messages", "claude-opus-4-8", FAST_SEARCH, 1.7),
        ("/v1/responses", "gpt-5.4", {"output": [{"type": "web_search_call"}] * 10, "usage": TOKENS}, 0.5),
    ],
)
def test_the_cost_includes_faster_tiers_searches_and_cache_writes(attached, provider, path, model, reply, cost_usd):
    provider.will(answers(reply), answers(reply))

    async def main():
        await post(path, {"model": model})
        if path != "/v1/responses":  # Only the gateway speaks this API.
            await chidori.respond("hi", model=model)

    attached.run(main)
    assert {round(record["cost_usd"], 6) for record in attached.records()} == {cost_usd}


def test_a_budget_covers_branches_and_concurrent_calls_and_can_be_raised(box, provider):
    box.env |= provider.env
    box.configure("prices.m = { input = 100000.0, output = 0.0 }")  # a dollar a request
    box.agent("async def main():\n    return await asyncio.gather(*(chidori.prompt(str(n)) for n in range(4)))", "s.py")
    box.agent("""
        async def main():
            await chidori.prompt("first")
            return [each.status for each in await chidori.branch([{"source": "s.py"}] * 2, concurrency=2)]
    """)
    paused = box.json("run", "agent.py", "--id", "r", "--model", "m", "--budget", 3, code=4)
    assert (paused["cost_usd"], len(provider.requests), paused["next"]) == (3, 3, ["chidorictl resume r --budget USD"])
    assert box.json("resume", "r", "--budget", 5, code=4)["cost_usd"] == 5
    assert box.json("resume", "r", "--budget", 20)["output"] == ["completed"] * 2 and len(provider.requests) == 9


def test_a_budget_cannot_be_spent_at_an_unknown_price(attached):
    async def main():
        await asyncio.gather(*(chidori.prompt(text, model="unlisted") for text in "ab"))

    attached.run_until_paused(main, budget=100)
    assert "no known price" in attached.get().run.waits[0].prompt


def test_a_cap_on_calls_stops_steps_before_they_run(box):
    box.agent(
        "async def main():\n    for n in range(5):\n        chidori.log(n)\n        await chidori.step('s', effect, n)"
    )
    assert "made its 2 calls" in box.json("run", "agent.py", "--id", "r", "--max-calls", 2, code=4)["reason"]
    assert box.effects() == ["0", "1"]
    box.ctl("resume", "r", "--max-calls", 5)
    assert box.effects() == list("01234")


def test_a_large_request_is_not_sent_if_its_input_alone_is_over_the_budget(attached, provider):
    provider.will(uses(1), uses(1, input_tokens=125_000))

    async def main():
        await ask(max_tokens=1)
        await ask(LONG_TEXT, max_tokens=1)

    assert "the input of this request costs about $0.25" in run_until_over_budget(attached, main, 0.1)
    assert len(provider.requests) == 1
    attached.run(main, budget=0.3)
