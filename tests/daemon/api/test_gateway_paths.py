"""What real clients ask of the gateway besides a model's reply, and a reply that a crash keeps from its client."""

import asyncio
import socket
import threading

import httpx2
import pytest

from chidori_client import chidori
from chidori_client._net.gateway_tunnel import GatewayTunnel
from chidori_proto.v1 import runs_pb2
from support.attached import Attached
from support.box import kill, until
from support.provider import Exchange, Request, chunk, fails, once_set, says, streams


@pytest.fixture
def serves_get(monkeypatch):
    def do_get(exchange):
        provider = exchange.server.provider
        provider.requests.append(Request(exchange.path, {k.lower(): v for k, v in exchange.headers.items()}, {}, 0))
        provider.replies.popleft()(exchange)

    monkeypatch.setattr(Exchange, "do_GET", do_get, raising=False)


def answers(body, **headers):
    return lambda exchange: exchange.json(body, 200, {name.replace("_", "-"): each for name, each in headers.items()})


def client():
    gateway = chidori.gateway
    return httpx2.AsyncClient(base_url=gateway.anthropic_base_url, headers={"x-api-key": gateway.api_key})


def test_the_official_clients_list_models_count_tokens_and_compact(attached, provider, serves_get):
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

    usage = {"input_tokens": 500_000, "output_tokens": 0}
    provider.will(
        answers({"object": "list", "data": [{"id": "a"}]}),
        answers({"id": "team/b"}),
        answers({"data": [{"id": "c"}], "has_more": False}),
        answers({"input_tokens": 7}, request_id="req_1"),
        answers({"input_tokens": 8}),
        answers({"id": "compacted", "output": [], "usage": usage}, x_request_id="req_2"),
    )
    seen, accounts = [], [{"organization": "org-1", "project": "proj-1"}, {}]

    async def main():
        gateway, messages = chidori.gateway, [{"role": "user", "content": "hi"}]
        async with (
            AsyncOpenAI(base_url=gateway.openai_base_url, api_key=gateway.api_key, **accounts.pop(0)) as openai,
            AsyncAnthropic(base_url=gateway.anthropic_base_url, api_key=gateway.api_key) as anthropic,
        ):
            ids = [(await openai.models.list()).data[0].id, (await openai.models.retrieve("team/b")).id]
            ids.append((await anthropic.models.list(limit=1)).data[0].id)
            counted = await anthropic.messages.count_tokens(model="anthropic:c", messages=messages)
            tokens = (await openai.responses.input_tokens.count(model="a", input="hi")).input_tokens
            compacted = await openai.responses.compact(model="house-model", input="hi")
            seen.append([*ids, counted.input_tokens, counted._request_id, tokens, compacted._request_id])

    attached.run(main)
    attached.replay(main)  # It names no organization, and still matches.
    assert seen == [["a", "team/b", "c", 7, "req_1", 8, "req_2"]] * 2
    assert [each.path for each in provider.requests] == [
        "/v1/models",
        "/v1/models/team%2Fb",
        "/v1/models?limit=1",
        "/v1/messages/count_tokens",
        "/v1/responses/input_tokens",
        "/v1/responses/compact",
    ]
    assert provider.requests[2].headers["x-api-key"] == provider.KEY and provider.requests[3].body["model"] == "c"
    for sent in (provider.requests[0].headers, provider.requests[5].headers):
        assert (sent["openai-organization"], sent["openai-project"]) == ("org-1", "proj-1")
    assert [each.get("cost_usd") or 0 for each in attached.records()] == [0, 0, 0, 0, 0, 1]


def test_a_replay_does_not_insist_on_a_query_whose_answer_the_client_has_cached(attached, provider, serves_get):
    provider.will(fails(404, "no such path"))
    cache = []

    async def main():
        async with client() as http:
            if not cache:
                cache.append(await http.get("/v1/models"))
            return (await http.post("/v1/chat/completions", json={"model": "m"})).status_code

    assert attached.run(main) == attached.replay(main) == 200
    assert (cache[0].status_code, cache[0].json()["error"]["message"]) == (404, "no such path")


def test_counting_tokens_is_under_the_models_policy(shared_box, tmp_path, provider):
    box = shared_box.with_project(tmp_path)
    box.write("p.toml", '[[rule]]\ntarget = "prompt:m"\ndecision = "deny"')
    box.agent("""
        import os, httpx2

        async def main():
            url, key = os.environ["ANTHROPIC_BASE_URL"], {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
            async with httpx2.AsyncClient(base_url=url, headers=key) as http:
                bodies = ({"model": name, "messages": [{"content": "a b"}]} for name in ("m", "echo"))
                return [(await http.post("/v1/messages/count_tokens", json=body)).text for body in bodies]
    """)
    denied, counted = box.json("run", "agent.py", "--policy", "p.toml")["output"]
    assert "denied" in denied and counted == '{"input_tokens":2}' and not provider.requests


def test_a_request_id_comes_with_a_stream_and_with_an_error(attached, provider):
    def streams_with_an_id(exchange):
        end_headers = exchange.end_headers
        exchange.end_headers = lambda: (exchange.send_header("x-request-id", "req_1"), end_headers())
        streams(chunk(content="a"), chunk("stop"), "[DONE]")(exchange)

    provider.will(streams_with_an_id, fails(400, x_request_id="req_2"))

    async def main():
        async with client() as http:
            body, headers = {"model": "m", "stream": True}, {"x-client-request-id": "mine"}
            responses = [await http.post("/v1/chat/completions", json=body, headers=headers) for _ in range(2)]
            return [each.headers["x-request-id"] for each in responses]

    assert attached.run(main) == attached.replay(main) == ["req_1", "req_2"]
    assert provider.requests[0].headers["x-client-request-id"] == "mine"


def test_an_upgrade_a_probe_and_a_path_that_is_not_served_reach_no_provider(attached, provider):
    async def main():
        async with client() as http:
            responses = [
                await http.get("/v1/responses", headers={"connection": "Upgrade", "upgrade": "websocket"}),
                await http.head("/api/hello", headers={"x-api-key": ""}),
                await http.get("/v1/models/..%2Ffiles"),
                await http.delete("/v1/models/a"),
            ]
            return [each.status_code for each in responses]

    assert attached.run(main) == [426, 200, 422, 404] and not provider.requests


def test_a_reply_that_a_crash_kept_from_its_client_is_given_again_and_no_other_is(box, provider):
    box.env |= provider.env
    box.ctl("daemon", "start")
    hung_up, is_replay = threading.Event(), False
    provider.will(says("first"), once_set(hung_up, says("lost")), says("third"))

    def crash_once_it_is_recorded():
        until(lambda: [each["state"] for each in attached.records()] == ["completed"] * 2)
        kill(box.daemon.pid)
        box.ctl("daemon", "start")

    async def ask():
        async with client() as http:
            response = await http.post("/v1/chat/completions", json={"model": "m"})
            return response.json()["choices"][0]["message"]["content"]

    async def main():
        first = await ask()
        if not is_replay:
            lost = asyncio.ensure_future(ask())
            await asyncio.to_thread(until, lambda: len(provider.requests) == 2)
            lost.cancel()
            await asyncio.wait([lost])
            async with client() as http:
                await http.head("/")  # By its answer, the daemon has seen the other connection close.
            hung_up.set()
            await asyncio.to_thread(crash_once_it_is_recorded)
        return [first, await ask(), await ask()]

    with box.channel() as channel:
        attached = Attached(box, channel)
        assert attached.run(main) == ["first", "lost", "third"]
        is_replay = True
        assert attached.replay(main) == ["first", "lost", "third"] and len(provider.requests) == 3


def test_a_reply_that_a_crash_caught_inside_a_tunnel_is_given_again_and_no_other_is(box, provider, monkeypatch):
    box.env |= provider.env
    box.ctl("daemon", "start")
    provider.will(says("first"), says("other"), says("lost"), says("fourth"))
    crashed = threading.Event()

    class LosesOneReply(socket.socket):
        def sendall(self, data):
            if len(provider.requests) == 3 and not crashed.is_set():
                attached.runs.Signal(runs_pb2.SignalRequest(run_id=attached.id, name="any"))  # This waits for a commit.
                kill(box.daemon.pid)
                box.ctl("daemon", "start")
                crashed.set()
                raise BrokenPipeError
            super().sendall(data)

    def accept(tunnel):
        connection, address = tunnel.socket.accept()
        return LosesOneReply(fileno=connection.detach()), address

    monkeypatch.setattr(GatewayTunnel, "get_request", accept)

    async def ask(http, **fields):
        response = await http.post("/v1/chat/completions", json={"model": "m", **fields}, timeout=60)
        return response.json()["choices"][0]["message"]["content"]

    async def main():
        async with client() as http:
            replies = [await ask(http), await ask(http, seed=1)]
            with pytest.raises(httpx2.TransportError):
                await ask(http)
            return [*replies, await ask(http), await ask(http)]

    with box.channel() as channel:
        attached = Attached(box, channel)
        attached.address += f",unix://{box.home}/none"  # Several addresses make the client use a tunnel.
        assert attached.run(main) == ["first", "other", "lost", "fourth"]
