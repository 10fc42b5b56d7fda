"""A run that has been active keeps its process for a while, within bounds, and gives way to other runs."""

import signal

import pytest

from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidorid.scheduling.warm import warm_ms
from support.box import PRELUDE, until

CHAT = """
async def main():
    while True:
        await chidori.wait_signal("message")
"""
SERVE = """
async def serve():
    async with Client() as client:
        await client.serve({"chat": main}, concurrency=3, drain=600)

asyncio.run(serve())
"""
TURNS = 120  # A run that has had this many stays warm for longer than a test may take.


class Chats:
    def __init__(self, channel):
        self.runs = RunsStub(channel)

    def idle(self, run_id, calls):
        """Wait until the run has made this many calls and waits, and return it."""

        def found():
            run = self.runs.Get(pb.GetRequest(run_id=run_id)).run
            return run.calls == calls and run.status == pb.STATUS_PAUSED and run

        return until(found)

    def say(self, run_id, times=1):
        calls = self.runs.Get(pb.GetRequest(run_id=run_id)).run.calls
        for _ in range(times):
            self.runs.Signal(pb.SignalRequest(run_id=run_id, name="message", payload=b"1"))
        return self.idle(run_id, calls + times)

    def start(self, run_id):
        self.runs.Start(pb.StartRequest(id=run_id, agent="chat", input=b"{}", queue=True))
        return self.idle(run_id, 1)

    def warm(self):
        return sorted(run.id for run in self.runs.List(pb.ListRequest()).runs if run.HasField("owner"))


def test_the_time_grows_with_what_a_replay_would_cost():
    times = [warm_ms(ended_waits=turns, calls=3 * turns + 50, most_s=300) for turns in (0, 1, 20, 2000)]
    assert times == [0, 1530, 21_100, 300_000]


def test_runs_on_a_worker_stay_warm_and_the_longest_idle_gives_way(box):
    box.configure("runs.warm_runs = 2")
    box.write("worker.py", PRELUDE + CHAT + SERVE)
    box.ctl("daemon", "start")
    worker = box.spawn("python", "worker.py")
    with box.channel() as channel:
        chats = Chats(channel)
        assert not any(chats.start(run_id).HasField("owner") for run_id in "abc")
        epoch = chats.say("a", TURNS).epoch
        chats.say("b", TURNS)
        assert chats.say("a").epoch == epoch
        chats.say("c", TURNS)
        until(lambda: chats.warm() == ["a", "c"])
        assert chats.say("b").replayed_calls >= TURNS
        worker.send_signal(signal.SIGTERM)  # It does not wait for its warm runs.
        box.finish(worker)
        assert chats.warm() == []


@pytest.mark.slow
def test_a_warm_run_gives_up_its_workers_room(box):
    box.write("worker.py", PRELUDE + CHAT + SERVE.replace("concurrency=3", "concurrency=1"))
    box.ctl("daemon", "start")
    box.spawn("python", "worker.py")
    with box.channel() as channel:
        chats = Chats(channel)
        chats.start("a")
        assert chats.say("a", TURNS).HasField("owner")
        chats.start("b")
        assert chats.warm() == []


@pytest.mark.slow
@pytest.mark.parametrize(("config", "is_warm"), [("", True), ("runs.warm_mb = 5", False)])
def test_a_launched_run_stays_warm_if_its_process_fits(box, config, is_warm):
    box.configure(config)
    box.agent(CHAT)
    box.start()
    with box.channel() as channel:
        chats = Chats(channel)
        chats.idle("r", 1)
        before = chats.say("r", TURNS)
        assert before.HasField("owner") == is_warm
        assert (chats.say("r").epoch == before.epoch) == is_warm
