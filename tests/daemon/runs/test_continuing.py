"""`continue_with` gives a run a fresh journal, and the run keeps all else."""

import asyncio

import pytest

from chidori_client import InvalidCall, chidori, sync
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.history_pb2 import RecordsRequest, WatchRequest
from support.box import kill, until


def send(attached, payload, key):
    request = pb.SignalRequest(run_id=attached.id, name="message", payload=str(payload).encode(), key=key)
    return attached.runs.Signal(request)


def test_signals_are_neither_lost_nor_doubled_and_nothing_that_must_differ_repeats(attached):
    keys, draws, duplicates = [], [], []

    @chidori.tool
    def note():
        keys.append(chidori.idempotency_key)

    async def main(input):
        heard = input["heard"]
        if not heard:
            await chidori.step("send", lambda: [send(attached, n, f"key-{n}") for n in range(3)] and None)
        else:
            await chidori.step("send again", lambda: duplicates.append(send(attached, 0, "key-0").duplicate))
        draws.append(chidori.random.random())
        await note()
        message = await chidori.poll_signal("message")
        if message is None:
            return heard
        return await chidori.continue_with({"heard": [*heard, message.payload]})

    assert attached.run(main, {"heard": []}) == [0, 1, 2]
    assert (len(set(keys)), len(set(draws)), duplicates) == (4, 4, [True] * 3)
    assert [record["seq"] for record in attached.records()] == list(range(1, 16))
    assert attached.get().run.calls == 15
    for after_seq in range(16):
        page = attached.history.Records(RecordsRequest(run_id=attached.id, after_seq=after_seq, page_size=1)).records
        assert [record.seq for record in page] == [after_seq + 1][: 15 - after_seq]
    watched = attached.history.Watch(WatchRequest(run_id=attached.id, from_position=1))
    assert [record.seq for update in watched for record in update.records] == list(range(1, 16))
    assert attached.run(main, {"heard": []}) == [0, 1, 2]  # The start is still known by its first input.
    assert attached.replay(main) == [0, 1, 2] and draws[-1] == draws[-2]


def test_the_limit_on_calls_and_the_spend_carry_over(attached):
    def main():
        sync.chidori.prompt("Hello", model="echo")
        sync.chidori.continue_with()

    attached.run_until_paused(main, max_calls=5)
    run = attached.get().run
    assert ([wait.kind for wait in run.waits], [each.requests for each in run.spend]) == (["budget"], [3])


def test_it_is_refused_inside_a_step_and_beside_another_call(attached):
    async def main(input):
        if input:
            return (await chidori.poll_signal("message")).payload
        with pytest.raises(InvalidCall, match="inside a step"):
            await chidori.step("inner", lambda: chidori.continue_with())
        listener = asyncio.create_task(chidori.wait_signal("message"))
        await chidori.now()
        with pytest.raises(InvalidCall, match="wait_signal is still open"):
            await chidori.continue_with()
        send(attached, 7, "")  # The wait takes this signal, which the agent never sees.
        listener.cancel()
        await asyncio.wait([listener])
        async with chidori.timeout(600):
            return await chidori.continue_with({"again": True})

    assert attached.run(main) == 7


COUNTER = """
from pathlib import Path

async def main(input):
    turn, folder = input.get("turn", 0), Path(os.environ["CHIDORI_WORKSPACE"])
    if turn == 0:
        (folder / "gone.txt").unlink()
        await chidori.actors.spawn("idle.py")
    with (folder / "log.txt").open("a") as log:
        log.write(f"{turn}\\n")
    await chidori.step("hold", gate, f"turn-{turn}")
    if turn < 2:
        await chidori.continue_with({"turn": turn + 1})
    return (folder / "log.txt").read_text().split()
"""


@pytest.mark.slow
def test_files_history_and_forks_after_a_crash(box):
    box.allow("child:*")
    box.write("project/log.txt", "start\n")
    box.write("project/gone.txt", "old\n")
    box.agent(COUNTER)
    box.agent("async def main(): await chidori.wait_signal('never')", "idle.py")
    box.open("turn-0")
    box.start("--workspace", "project")
    box.reach_in_step("turn-1")
    until(lambda: box.json("show", "r-op1-actor")["status"] == "cancelled")  # It first has to clean up.
    box.ctl("fork", "r", "--id", "early", "--detach")
    box.kill_agent()
    kill(box.daemon.pid)
    box.open("turn-1")
    box.open("turn-2")
    whole = ["start", "0", "1", "2"]
    assert box.json("wait", "r")["output"] == box.json("wait", "early")["output"] == whole
    patch = box.ctl("changes", "r").stdout
    assert "+0\n+1\n+2\n" in patch and "-old" in patch
    last = box.lines("trace", "r")[-1]["seq"]
    assert box.json("fork", "r", "--at", last)["output"] == whole
    assert "continue_with" in box.error("fork", "r", "--at", 2)
    box.ctl("export", "r", "--fixture", "runs")
    box.ctl("verify", "agent.py", "r", "--runs-dir", "runs")
    box.ctl("fsck")
    until(lambda: not box.lines("leases"))
