"""Agents that run inside the test's own process, against a daemon that many tests share."""

import asyncio
import secrets

import orjson

from chidori_client import Client
from chidori_common.views import shapes
from chidori_proto.v1 import history_pb2, runs_pb2
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from support.box import until


class Attached:
    """Drives one run, with whichever `main` a test gives it, and acts as the person who answers its requests."""

    def __init__(self, box, channel, run_id=None):
        self.box, self.id = box, run_id or secrets.token_hex(6)
        self.address = box.daemon.address
        self.runs, self.history = RunsStub(channel), HistoryStub(channel)

    def with_client(self, work):
        """Await `work(client)` on a new event loop and a new client, and return its result."""

        async def go():
            async with Client(self.address, self.box.token) as client:
                return await work(client)

        return asyncio.run(go())

    def run(self, main, input=None, **options):
        return self.with_client(lambda client: client.run(main, input, id=self.id, **options))

    def replay(self, main, **options):
        return self.with_client(lambda client: client.replay(main, self.id, **options))

    def run_until(self, main, condition, **options):
        """Run the agent until the condition holds, and then detach from the run as Ctrl-C would."""

        async def work(client):
            task = asyncio.create_task(client.run(main, id=self.id, **options))
            await asyncio.to_thread(until, lambda: task.done() or (self.exists() and condition()))
            assert not task.done(), task.result()
            task.cancel()
            await asyncio.wait([task])

        self.with_client(work)

    def run_until_paused(self, main, **options):
        epoch = self.get().run.epoch if self.exists() else 0
        self.run_until(main, lambda: self.get().run.epoch > epoch and self.status == "paused", **options)

    def exists(self):
        return self.id in [run.id for run in self.runs.List(runs_pb2.ListRequest(page_size=20)).runs]

    def get(self):
        return self.runs.Get(runs_pb2.GetRequest(run_id=self.id))

    @property
    def status(self):
        return shapes.summary(self.get().run)["status"]

    def _name_of(self, kind):
        """Return the fields that name the run's one open request of this kind."""
        (wait,) = [wait for wait in self.get().run.waits if wait.kind == kind] or [runs_pb2.Wait()]
        return {"seq": wait.seq, "occurrence": wait.occurrence}

    def answer(self, text):
        self.runs.Answer(runs_pb2.AnswerRequest(run_id=self.id, **self._name_of("input"), answer=text))

    def approve(self):
        self.runs.Approve(runs_pb2.ApproveRequest(run_id=self.id, **self._name_of("approval")))

    def resolve(self, **resolution):
        self.runs.Resolve(runs_pb2.ResolveRequest(run_id=self.id, **self._name_of("doubt"), **resolution))

    def records(self):
        """Return the run's records as `chidorictl trace --json` prints them."""
        records = self.history.Records(history_pb2.RecordsRequest(run_id=self.id)).records
        return [orjson.loads(orjson.dumps(shapes.record(record))) for record in records]

    def warnings(self):
        return [warning.message for warning in self.get().warnings]
