"""The gateway, and scripts that have never heard of chidorid."""

import asyncio
import json
import threading

import httpx2
import pytest

from chidori_client import chidori
from support import toolchains
from support.box import kill, until
from support.provider import answers, chunk, fails, says, streams

CLIENT = """
import json, os, sys, urllib.error, urllib.request
from kit import effect, gate

def ask(text):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": text}]}).encode()
    key = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key)
    try:
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
    except urllib.error.HTTPError as error:
        effect(f"{error.code} {json.load(error)['error']['message']!r}")
        return "swallowed"
"""


def script(box, provider, text):
    box.allow_gateway()
    box.env |= provider.env
    box.write("agent.py", CLIENT + text)


@pytest.fixture
def project(shared_box, tmp_path):
    return shared_box.with_project(tmp_path)


def test_a_scripts_output_and_exit_code_are_the_runs(project, provider):
    box, r = project, "script-exits"
    script(box, provider, "print(ask(sys.argv[1]))\nprint('bad luck', file=sys.stderr)\nsys.exit(int(sys.argv[2]))")
    assert box.ctl("run", "agent.py", "--id", r, "--", "--a b", "0").stdout == f"{r}\nok\n"
    assert provider.requests[0].body["messages"][0]["content"] == "--a b"
    assert box.json("run", "agent.py", "--", "x", "7", code=1)["error"] == "the script exited with code 7: bad luck"
    assert box.json("fork", r, "--at", 1, "--result", '"given"')["output"] == "given\n"
    assert box.json("fork", r, "--at", 1, "--model", "echo")["output"] == "--a b\n"
    box.ctl("replay", "agent.py", r)
    assert len(provider.requests) == 2


def test_a_script_that_raised_is_retried_as_a_script(project, provider):
    script(project, provider, "assert ask('a') == 'ok'\nprint('the answer')")
    provider.will(fails(400))
    failed = project.json("run", "agent.py", code=1)
    retried = project.ctl("resume", failed["run_id"], "--retry-failed")
    assert "the answer" in retried.stdout and "the answer" not in retried.stderr


@pytest.mark.parametrize("backend", [pytest.param("bubblewrap", marks=pytest.mark.needs("bwrap")), "landlock"])
def test_an_isolated_script_outlasts_the_daemons_death(box, provider, backend):
    box.configure(f'sandbox.backend = "{backend}"')
    script(box, provider, "print(ask('a'))\ngate('middle')\nprint(ask('b'))")
    if backend == "landlock" and any("cannot reach the gateway" in each for each in box.json("doctor")["problems"]):
        toolchains.skip("Linux 6.7, before which Landlock cannot let TCP through")
    box.start()
    box.reach("middle")
    kill(box.daemon.pid)
    box.open("middle")
    assert box.json("wait", "r")["output"] == "ok\nok\n" and len(provider.requests) == 2
    assert "not wrapped in a tool or step runs again" in box.ctl("logs", "r").stdout


def test_a_denial_a_spent_budget_and_a_divergence_are_422_and_cannot_be_swallowed(box, provider):
    box.configure("prices.m = { input = 100000.0, output = 0.0 }\nruns.replay_grace_s = 0.3")
    script(box, provider, "print(ask(open('first').read()), ask('b'))")
    box.write("first", "a")
    box.write("p.toml", '[[rule]]\ntarget = "prompt:m"\ndecision = "deny"')
    assert len(box.json("run", "agent.py", "--policy", "p.toml")["warnings"]) == 2
    box.ctl("run", "agent.py", "--id", "r", "--budget", 1, code=4)
    until(lambda: len(box.effects()) == 3)
    box.write("first", "changed")
    box.ctl("resume", "r", "--budget", 9, code=3)
    until(lambda: len(box.effects()) == 5)
    for said, cause in zip(box.effects(), ("denied", "denied", "has spent", "diverged", "no longer"), strict=True):
        assert said.startswith("422 ") and cause in said
    box.write("first", "a")
    assert box.json("resume", "r")["output"] == "ok ok\n" and len(provider.requests) == 2


def test_a_scripts_tool_pauses_for_approval_and_a_request_from_inside_it_replays(project, provider):
    box, r = project, "script-pauses"
    script(
        box,
        provider,
        "from chidori_client import chidori\nprint(ask('a'), chidori.tool(ask)('b'), ask('c'))\nchidori.log('end')",
    )
    box.ctl("run", "agent.py", "--id", r, "--supervised", code=4)
    box.ctl("approve", r)
    assert box.json("wait", r)["output"] == "ok ok ok\n" and len(provider.requests) == 3
    assert [each["function"] for each in box.lines("trace", r)] == ["prompt", "tool", "prompt", "prompt", "log"]
    box.ctl("export", r, "--fixture", "runs")
    box.ctl("verify", "agent.py", r, "--runs-dir", "runs")


def test_a_replay_skips_the_requests_that_steps_made_with_a_plain_http_client(project):
    project.write("client.py", CLIENT)
    project.agent("""
        async def ask(text):
            import client

            return client.ask(text)  # This blocks the loop, which can then tell the daemon nothing.

        async def main():
            for text in "abcd":
                await chidori.step("ask", ask, text)
    """)
    run_id = project.json("run", "agent.py")["run_id"]
    assert [call["function"] for call in project.lines("trace", run_id)] == ["step", "prompt"] * 4
    project.ctl("replay", "agent.py", run_id)


def client():
    return httpx2.AsyncClient(
        base_url=chidori.gateway.anthropic_base_url, headers={"x-api-key": chidori.gateway.api_key}
    )


def test_a_step_may_be_the_first_to_read_the_gateways_address(project):
    project.write(
        "attached.py",
        """
        import json, urllib.request
        from chidori_client import chidori, run

        async def ask():  # This blocks the loop, so its request reaches the daemon before its call does.
            body = json.dumps({"model": "echo", "messages": [{"role": "user", "content": "hi"}]}).encode()
            url, key = chidori.gateway.openai_base_url + "/chat/completions", chidori.gateway.api_key
            with urllib.request.urlopen(urllib.request.Request(url, body, {"authorization": f"Bearer {key}"})) as reply:
                return json.load(reply)["choices"][0]["message"]["content"]

        async def main(input):
            await chidori.uuid()
            return [await chidori.step("ask", ask), await chidori.uuid()]

        run(main)
        """,
    )
    project.finish(project.spawn("python", "attached.py", "--id", "early"))
    assert {call["function"] for call in project.lines("trace", "early")[1:3]} == {"prompt", "step"}
    project.ctl("verify", "attached.py", "early")


def test_an_attached_run_has_its_own_key_and_streams_the_same_bytes_on_replay(attached, provider):
    seen, first = [], threading.Event()
    provider.will(streams(chunk(content="é"), lambda _: first.wait(30), {"new": "kind"}, chunk("stop"), "[DONE]"))
    provider.will(answers({"data": [], "model": "house-model", "usage": {"prompt_tokens": 500_000}}))
    body = b'{ "model": "m",  "stream": true, "stream_options": {"include_usage": true}, "feature_of_tomorrow": 1.0 }'

    async def main():
        async with client() as http:
            volatile = {"x-stainless-retry-count": str(len(seen)), "openai-beta": "b"}
            async with http.stream("POST", "/v1/chat/completions", content=body, headers=volatile) as response:
                seen.append(b"".join([first.set() or piece async for piece in response.aiter_bytes()]))
            await chidori.uuid()
            await http.post("/v1/embeddings", json={"model": "house-model", "input": "x"})

    attached.run(main)
    attached.replay(main)
    assert seen[0] == seen[1] and b'{"new": "kind"}' in seen[0] and seen[0].endswith(b"data: [DONE]\n\n")
    sent = provider.requests[0].headers
    assert (sent["content-length"], sent["openai-beta"], "x-stainless-retry-count" in sent) == (
        str(len(body)),
        "b",
        False,
    )
    assert attached.records()[2]["cost_usd"] == 1


def test_the_daemons_retries_and_the_clients_do_not_multiply(attached, provider):
    answered = threading.Event()
    provider.will(
        *[fails(503, retry_after_ms=1)] * 4, fails(400, "too long"), lambda x: answered.wait(30) and says("late")(x)
    )

    async def main():
        async with client() as http:
            ask = lambda path, model: http.post(path, json={"model": model, "messages": []})  # noqa: E731
            busy, refused = await ask("/v1/messages", "a"), await ask("/v1/responses", "b")
            impatient = asyncio.ensure_future(ask("/v1/chat/completions", "c"))
            await asyncio.to_thread(until, lambda: len(provider.requests) == 6)
            impatient.cancel()
            await asyncio.wait([impatient])
            await http.get("/")  # By its answer, the daemon has seen the other connection close.
            answered.set()
            again = await ask("/v1/chat/completions", "c")
            return [busy.status_code, busy.json()["type"], refused.status_code, refused.json(), "late" in again.text]

    assert attached.run(main) == [422, "error", 400, {"error": {"message": "too long"}}, True]
    assert len(provider.requests) == 6


def test_a_request_that_names_no_model_gets_the_runs_and_echo_makes_no_embeddings(attached):
    async def main():
        async with client() as http:
            said = await http.post("/v1/messages", json={"messages": [{"role": "user", "content": "hi"}]})
            vector = await http.post("/v1/embeddings", json={"model": "echo", "input": "hi"})
            return [said.json()["content"][0]["text"], vector.status_code]

    assert attached.run(main, model="echo") == ["hi", 422]


def test_a_request_without_a_runs_token_or_with_a_bad_body_is_refused(attached):
    async def main():
        async with client() as http:
            bad = [await http.post("/v1/responses", content=body) for body in (b"{", b"[1]", json.dumps({"n": 2**70}))]
            stranger = await http.post("/v1/responses", json={}, headers={"x-api-key": "sk-other"})
            return [each.status_code for each in (*bad, stranger, await http.get("/v1/files"))]

    assert attached.run(main) == [400, 422, 422, 401, 404] and attached.records() == []
