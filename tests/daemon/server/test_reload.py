"""Settings that change while the daemon runs."""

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
    reload(box, "runs.lease_ttl_s = 5")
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
