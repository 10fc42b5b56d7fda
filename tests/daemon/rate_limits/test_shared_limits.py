"""The shared limits on a real daemon: they cover every run, the gateway and the proxy, and outlive a kill."""

import asyncio
import json
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from chidori_client import chidori
from support.attached import Attached
from support.box import kill, until
from support.provider import fails, once_set, says

MODEL = "openai:test-model"


def start(box, provider, config):
    box.env |= provider.env
    box.configure(config)
    box.ctl("daemon", "start")


def held_by(run):
    return [wait.target for wait in run.get().run.waits if wait.kind == "limit"] if run.exists() else []


def through_gateway(gateway):
    body = json.dumps({"model": "test-model", "messages": [{"role": "user", "content": "gateway"}]}).encode()
    headers = {"authorization": f"Bearer {gateway.api_key}", "content-type": "application/json"}
    request = urllib.request.Request(f"{gateway.openai_base_url}/chat/completions", body, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
        return response.status


def texts(provider):
    return [request.body["messages"][-1]["content"] for request in provider.requests]


def test_runs_and_the_gateway_take_turns_and_a_429_slows_them_all(box, provider):
    start(box, provider, "providers.openai.max_concurrent = 1")
    go = threading.Event()
    provider.will(once_set(go, says("first")))

    async def many():
        return await asyncio.gather(*(chidori.prompt(f"many {index}", model=MODEL) for index in range(4)))

    async def one():
        return await asyncio.to_thread(through_gateway, chidori.gateway)

    async def ask():
        return await chidori.prompt("ask", model=MODEL)

    with box.channel() as channel, ThreadPoolExecutor() as pool:
        big, small, refused, bystander = (Attached(box, channel) for _ in range(4))
        try:
            running = [pool.submit(big.run, many)]
            until(lambda: len(held_by(big)) == 3)
            running.append(pool.submit(small.run, one))
            assert until(lambda: held_by(small)) == ["providers.openai.max_concurrent"]
            assert "providers.openai.max_concurrent = 1" in box.ctl("show", small.id).stdout
            assert small.status == "running" and box.lines("inbox") == []
            (limit,) = box.json("daemon", "status")["limits"]
            assert (limit["name"], limit["in_flight"], limit["waiting"]) == ("providers.openai", 1, 4)
        finally:
            go.set()
        assert [each.result() for each in running] == [["first", "ok", "ok", "ok"], 200]
        assert texts(provider) == ["many 0", "many 1", "gateway", "many 2", "many 3"]

        provider.reset()
        provider.will(fails(429, retry_after="300"))
        refused.run_until(ask, lambda: held_by(refused) == ["providers.openai"])
        bystander.run_until(ask, lambda: held_by(bystander) == ["providers.openai"])
        assert len(provider.requests) == 1 and "Retry-After" in box.ctl("show", bystander.id).stdout
        assert big.replay(many) == ["first", "ok", "ok", "ok"]


def test_a_kill_grants_no_fresh_minute_and_leaves_no_held_request_in_doubt(box, provider, site):
    limits = """
        providers.openai.models.test-model.tokens_per_minute = {}
        hosts."127.0.0.1".requests_per_minute = {}
    """
    start(box, provider, limits.format(100, 1))
    box.write("policy.toml", site.rule)
    box.agent(f"""
        async def twice(call):
            await call()
            await call()

        async def main():
            await asyncio.gather(
                twice(lambda: chidori.prompt("hi", model="{MODEL}", max_tokens=90)),
                twice(lambda: chidori.http("POST", "{site.url}/pay")),
            )
    """)
    expected = {'hosts."127.0.0.1".requests_per_minute', 'providers.openai.models."test-model".tokens_per_minute'}

    def is_held_since(time):
        waits = box.json("show", "r")["waits"]
        return {wait["target"] for wait in waits if wait["since"] > time} == expected and max(x["since"] for x in waits)

    box.start("--policy", "policy.toml")
    first_held = until(lambda: is_held_since(""))
    agent = box.agent_pid()
    kill(box.daemon.pid)
    kill(agent)
    until(lambda: is_held_since(first_held))
    assert (len(provider.requests), len(site.visits)) == (1, 1)

    box.configure(limits.format(1000, 2))
    box.ctl("daemon", "reload")
    assert box.json("wait", "r")["status"] == "completed"
    assert (len(provider.requests), len(site.visits)) == (2, 2)


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_a_host_limit_covers_the_proxy_commands_redirects_and_unrecorded_requests(box, provider, site):
    start(box, provider, f'hosts."127.0.0.1:{site.port}".max_concurrent = 1')
    go, in_flight, most = threading.Event(), [], []

    def page(visit):
        in_flight.append(visit)
        most.append(len(in_flight))
        go.wait(60)
        in_flight.remove(visit)
        visit.reply(b"ok")

    site.pages |= dict.fromkeys(("/page", "/mirror"), page)
    site.pages["/moved"] = lambda visit: visit.reply(status=302, location="/page")
    unrecorded = site.rule.replace(" }", ', path = "/mirror" }') + "record = false\n"
    box.write("policy.toml", unrecorded + site.rule)
    box.agent(f"""
        from urllib.request import urlopen

        async def main():
            fetch = "import urllib.request as u; print(u.urlopen('{site.url}/page').status)"
            *_, command = await asyncio.gather(
                chidori.http("GET", "{site.url}/moved"),
                asyncio.to_thread(urlopen, "{site.url}/page"),
                asyncio.to_thread(urlopen, "{site.url}/mirror"),
                chidori.exec(["python", "-c", fetch]),
            )
            return command.stdout
    """)
    box.start("--policy", "policy.toml")
    try:
        until(lambda: box.json("daemon", "status")["limits"][0]["waiting"] == 3)
    finally:
        go.set()
    assert box.json("wait", "r")["output"] == "200\n"
    assert most == [1, 1, 1, 1]


@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_a_commands_held_request_gets_in_line_again_after_a_kill(box, provider, site):
    start(box, provider, 'hosts."127.0.0.1".requests_per_minute = 1')
    box.write("policy.toml", site.rule)
    box.agent(f"""
        async def main():
            await chidori.http("GET", "{site.url}/first")
            fetch = "import urllib.request as u; print(u.urlopen('{site.url}/second').status)"
            return (await chidori.exec(["python", "-c", fetch])).stdout
    """)
    box.start("--policy", "policy.toml")
    until(lambda: box.json("show", "r")["held_by"] == "limit")
    kill(box.daemon.pid)
    box.configure("")
    assert box.json("wait", "r")["output"] == "200\n"
    assert [visit.path for visit in site.visits] == ["/first", "/second"]
