"""Long-lived processes that serve queued runs."""

import signal
from collections import Counter

import pytest

from chidori_client.sync import Client
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from support.box import PRELUDE, kill, until

WORKER = """
import signal, sys

@chidori.tool
async def charge(n):
    effect(n)
    await asyncio.sleep(0.01)

async def order(n):
    while not os.path.exists("open-orders"):
        await asyncio.sleep(0.01)
    await chidori.step("think", asyncio.sleep, 0.1)
    await charge(n)
    return os.getpid()

async def ask(input):
    await chidori.input("Go?")
    await chidori.tool(gate)("tool")
    return [sys.argv[1], await chidori.step("hold", gate, "step")]

async def serve():
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGCONT, loop.call_later, 0.1, first_time, "thawed")
    async with Client() as client:
        await client.serve({"order": order, "ask": ask}, version=sys.argv[1], concurrency=4, drain=0.1)

asyncio.run(serve())
"""


def worker(box, version="1"):
    box.write("worker.py", PRELUDE + WORKER)
    return box.spawn("python", "worker.py", version)


@pytest.mark.slow
def test_three_workers_share_300_runs_while_one_is_killed_and_one_is_frozen(box):
    box.configure("runs.lease_ttl_s = 5")
    box.ctl("daemon", "start")
    killed, frozen, steady = workers = [worker(box) for _ in range(3)]
    with Client(box.daemon.address, box.token) as client, box.channel() as channel:
        runs = RunsStub(channel)

        def unfinished():
            statuses = [status for status in pb.Status.values() if status and status != pb.STATUS_COMPLETED]
            return runs.List(pb.ListRequest(statuses=statuses, page_size=1000)).runs

        def resolve_doubts():
            for run in runs.List(pb.ListRequest(waiting_for_person=True)).runs:
                if run.HasField("stuck"):
                    continue
                happened = run.id.removeprefix("o") in box.effects()
                resolution = {"result": b"null"} if happened else {"retry": True}
                named = {"seq": run.waits[0].seq, "occurrence": run.waits[0].occurrence}
                runs.Resolve(pb.ResolveRequest(run_id=run.id, **named, **resolution))
            return not unfinished()

        ids = [client.start("order", n, id=f"o{n}") for n in range(300)]
        until(lambda: {run.owner.pid for run in unfinished()} >= {each.pid for each in workers})
        first_runs = {run.owner.pid: run.id for run in unfinished()}
        box.open("orders")
        assert [client.result(first_runs[each.pid]) for each in workers] == [each.pid for each in workers]
        until(lambda: len(box.effects()) > 30)
        frozen.send_signal(signal.SIGSTOP)
        kill(killed.pid)
        until(lambda: frozen.pid not in {run.owner.pid for run in unfinished()})
        frozen.send_signal(signal.SIGCONT)
        until((box.project / "thawed").exists)  # A tool that was frozen halfway has now had its effect.
        until(resolve_doubts, timeout=90)
        assert {client.result(run_id) for run_id in ids} >= {frozen.pid, steady.pid}
    assert Counter(box.effects()) == Counter(map(str, range(300)))


def test_a_run_keeps_to_its_version_says_when_it_has_no_worker_and_outlasts_a_drain(box):
    box.ctl("run", "--agent", "ask", "--id", "r", "--detach")
    assert "pending (no worker)" in box.ctl("ls").stdout
    first = worker(box)
    assert box.json("wait", "r", code=4)["pid"] is None
    kill(box.daemon.pid)
    box.ctl("answer", "r", "yes")
    box.reach("tool")
    worker(box, "2")
    first.send_signal(signal.SIGTERM)
    box.open("tool")
    until(lambda: box.json("ls")["reason"] == "no worker serves ask at version 1")
    box.open("step")
    box.finish(first)
    worker(box)
    assert box.json("wait", "r")["output"] == ["1", None]


def test_a_worker_waits_for_the_first_start_of_its_daemon(box):
    box.write(
        "worker.py",
        """
        import asyncio
        from chidori_client import Client

        async def serve():
            async with Client() as client:
                await client._connect()
                print("connecting", flush=True)
                await client.serve({"chat": lambda input: "served"})

        asyncio.run(serve())
        """,
    )
    address = f"unix://{box.home}/socket/chidorid.sock"
    early = box.spawn("python", "worker.py", env={"CHIDORI_ADDR": address})
    assert early.stdout.readline() == "connecting\n"
    box.ctl("run", "--agent", "chat", "--id", "r", "--detach")
    until(lambda: early.poll() is not None or box.json("show", "r")["output"] == "served")
    assert early.poll() is None, early.stderr.read()


GATEWAY_WORKER = """
import urllib.request

def complete():
    body = b'{"model": "echo", "messages": [{"role": "user", "content": "hi"}]}'
    headers = {"Authorization": f"Bearer {chidori.gateway.api_key}", "Content-Type": "application/json"}
    request = urllib.request.Request(chidori.gateway.openai_base_url + "/chat/completions", body, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.status

async def chat(name):
    if name == "later":
        await asyncio.to_thread(complete)
    await chidori.now()
    await asyncio.to_thread(gate, name)
    try:
        return await asyncio.to_thread(complete)
    except OSError:
        effect(name)
        if name == "first":
            raise
        return "sorry"

async def serve():
    async with Client() as client:
        await client.serve({"chat": chat})

asyncio.run(serve())
"""


def test_a_request_to_the_gateway_that_fails_while_the_daemon_is_down_is_made_again(box):
    names = ["first", "later"]
    box.write("worker.py", PRELUDE + GATEWAY_WORKER)
    box.ctl("daemon", "start")
    with Client(box.daemon.address, token=box.token) as client:
        for name in names:
            client.start("chat", name, id=name)
    # A worker that is given the address does not start the daemon again by itself.
    box.spawn("python", "worker.py", env={"CHIDORI_ADDR": box.daemon.address})
    for name in names:
        box.reach(name)
    kill(box.daemon.pid)
    for name in names:
        box.open(name)
    until(lambda: sorted(box.effects()) == names)
    assert [box.json("wait", name)["output"] for name in names] == [200, 200]
