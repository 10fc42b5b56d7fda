"""Settings that change while the daemon runs, and values that it keeps only in memory."""

import json
import urllib.request
from urllib.error import HTTPError

import pytest

from chidori_proto.v1 import host_call_pb2, runs_pb2
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from support.box import PRELUDE, until


def reload(box, config):
    box.configure(config)
    return box.ctl("daemon", "reload")


def silent_lease(box, run_id):
    """Take a lease for which no heartbeat is ever sent. Its lapse shows that a whole TTL has passed."""
    with box.channel() as channel:
        request = runs_pb2.StartRequest(id=run_id, agent="a", input=b"{}", attach={"host": "elsewhere", "pid": 1})
        return RunsStub(channel).Start(request).token


def wait_for_lapse(box, run_id):
    silent_lease(box, run_id)
    until(lambda: box.json("show", run_id)["status"] == "interrupted")


def test_a_lease_lasts_as_long_as_its_holder_may_have_been_told(box):
    box.configure("runs.lease_ttl_s = 0.5")
    box.ctl("daemon", "start")
    reload(box, "runs.lease_ttl_s = 600")
    tokens = [silent_lease(box, "long")]
    reload(box, "runs.lease_ttl_s = 0.5")
    wait_for_lapse(box, "short")
    with box.channel() as channel:
        assert not HostCallStub(channel).Heartbeat(host_call_pb2.HeartbeatRequest(tokens=tokens)).lost


def test_a_worker_keeps_a_lease_that_is_shorter_than_its_earlier_ones(box):
    box.configure("runs.lease_ttl_s = 600")
    box.ctl("daemon", "start")
    worker = """
async def hold(name):
    await chidori.step("hold", gate, name)

async def serve():
    async with Client() as client:
        await client.run(hold, "first", id="first")
        await client.run(hold, "second", id="second")

asyncio.run(serve())
"""
    box.write("worker.py", PRELUDE + worker)
    process = box.spawn("python", "worker.py")
    box.reach("first")
    reload(box, "runs.lease_ttl_s = 2")
    box.open("first")
    box.reach("second")
    wait_for_lapse(box, "silent")
    assert box.json("show", "second")["status"] == "running"
    box.open("second")
    box.finish(process)


def test_a_reload_changes_the_gateways_limit_and_names_a_limit_that_needs_a_restart(box):
    box.ctl("daemon", "start")
    token, port = silent_lease(box, "r"), (box.home / "gateway.port").read_text()
    reload(box, "limits.value_bytes = 2000")
    body = json.dumps({"model": "echo", "messages": [{"role": "user", "content": "x" * 3000}]}).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/chat/completions", body, {"x-api-key": token})
    with pytest.raises(HTTPError, match="413") as refusal:
        urllib.request.urlopen(request)
    refusal.value.close()
    said = reload(box, "limits.value_bytes = 500_000_000")
    assert "limits.value_bytes" in said.stdout + said.stderr


def test_a_secret_may_name_a_providers_key(box, site):
    box.env["OPENAI_API_KEY"] = "sk-made-up-for-a-test"
    box.configure('secrets.openai = { env = "OPENAI_API_KEY", hosts = ["127.0.0.1"] }')
    box.write("policy.toml", site.rule)
    box.agent("""
        async def main(input):
            await chidori.http("GET", input["url"], headers={"authorization": "Bearer " + chidori.secret("openai")})
    """)
    box.ctl("run", "agent.py", "-i", f"url={site.url}/", "--policy", "policy.toml")
    assert site.visits[0].headers["authorization"] == "Bearer sk-made-up-for-a-test"


CHILD = """
    async def main(input):
        await chidori.step("check", lambda: os.stat("fixed").st_size)
        return len(os.environ["COLOUR"])
"""


def test_a_retried_sub_agent_gets_its_parents_variables(box):
    box.agent(CHILD, "child.py")
    box.agent("async def main(input): return await chidori.call_agent('child.py')")
    box.ctl("daemon", "start")
    box.ctl("run", "agent.py", "--id", "r", "--env", "COLOUR", env={"COLOUR": "teal"}, code=1)
    box.write("fixed", "")
    assert box.json("resume", "r", "--retry-failed", env={"COLOUR": "teal"})["output"] == 4


def test_a_bug_in_the_daemon_is_not_blamed_on_a_provider(box, site):
    box.allow("http")
    buggy = """
        import runpy
        from chidorid.effects.http import Http

        Http.perform = None
        runpy.run_module("chidorid", run_name="__main__")
    """
    box.write("buggy_daemon.py", buggy)
    box.spawn("python", "buggy_daemon.py")
    until(lambda: box.daemon)
    box.agent(f"async def main(): await chidori.http('GET', '{site.url}')")
    box.ctl("run", "agent.py", "--id", "r", code=1)
    assert box.json("trace", "r")["error_type"] == "chidori.InternalError"
