"""A shop's agents, a worker that serves them, and a month of their history, for the console to show."""

import itertools
import random
import time
from contextlib import closing

from chidori_journal.model import transitions
from chidori_journal.model.entries import Charge, Usage
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.spend import HOUR_MS, HourlySpend
from chidori_journal.model.values import digest
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import Snapshot, Write
from support.api import body_of
from support.box import until
from support.browser import HOSTILE

POLICY = '[[rule]]\ntarget = "tool:issue_refund"\ndecision = "ask"\nreason = "a person checks every refund"\n'
PAST_RUNS = 120
PAST_AGENTS = ("triage", "research", "triage", "digest", "onboarding", "triage")
PAST_MODELS = ("openai:large", "openai:small", "anthropic:medium", "openai:large")
PAST_COST_USD = [round(random.Random(number).uniform(0.1, 1) * (2 + number / 30), 2) for number in range(PAST_RUNS)]

_TEAMS = itertools.count(1)

_WORKER = f"""
    import asyncio
    from chidori_client import *
    from kit import first_time

    @chidori.tool
    def issue_refund(**details):
        return details

    async def refunds(input):
        try:
            return [await issue_refund(**each) for each in input]
        except Denied as denied:
            return str(denied)

    async def interview(input):
        return [await chidori.input(**each) for each in input]

    async def writer(input):
        draft = await chidori.prompt("Write a draft.", model=input.get("model", "echo"))
        return await chidori.prompt(f"Polish this: {{draft}}", model=input.get("model", "echo"))

    async def listener(input):
        return repr((await chidori.wait_signal("shipped")).payload)

    @chidori.tool
    def reserve_stock(run):
        if first_time(run):
            raise RuntimeError("the warehouse did not answer")
        return "reserved"

    async def flaky(input):
        return await reserve_stock(**input)

    async def serve():
        agents = {{each.__name__: each for each in (refunds, interview, writer, listener, flaky)}}
        async with Client() as client:
            await client.serve(agents | {{{HOSTILE!r}: interview}})

    asyncio.run(serve())
"""


def write_history(home):
    """Store a finished run for every five hours of the last weeks. The daemon must not be running."""
    now_ms = round(time.time() * 1000)
    with closing(LmdbStore(home / "store")) as store:
        store.commit([_past_run(index, now_ms - (PAST_RUNS - index) * 5 * HOUR_MS) for index in range(PAST_RUNS)])


def _past_run(index, at_ms):
    agent, model = PAST_AGENTS[index % len(PAST_AGENTS)], PAST_MODELS[index % len(PAST_MODELS)]
    state = transitions.created(
        f"past-{index}", index + 1, agent=agent, seed="", input_id=digest(b"null"), parent=None, at_ms=at_ms
    )
    state = transitions.labels_changed(state, {"age": "past", "customer": str(index % 10)})
    state = transitions.status_changed(state, Status.COMPLETED if index % 20 else Status.CANCELLED, at_ms)
    spent = HourlySpend.of(Charge(model, Usage(90_000, 7000), PAST_COST_USD[index]), agent, at_ms)
    return Write(index + 1, 1, 0, blobs=[b"null"], snapshot=Snapshot.of(state), spending=(spent,))


def start_worker(box):
    box.spawn("python", box.write("worker.py", _WORKER.replace("\n    ", "\n")), stdout=None, stderr=None)


class Shop:
    """Starts runs for one test. They have a label of their own, by which `filter` finds them."""

    def __init__(self, http):
        self._http, self.team = http, f"{next(_TEAMS):04}"
        self.filter = f"label=team%3D{self.team}"

    def start(self, agent, input=None, *, status="paused", labels=None, **options):
        """Start a run, wait until it has this status, and return its id."""
        labels = {"team": self.team} | (labels or {})
        request = {"agent": agent, "input": input or {}, "labels": labels} | options
        run_id = body_of(self._http.post("/v1/runs", json=request), 201)["run_id"]
        self.once(run_id, status)
        return run_id

    def get(self, run_id):
        return body_of(self._http.get(f"/v1/runs/{run_id}"))

    def once(self, run_id, status):
        """Wait until the run has this status, and return it."""
        return until(lambda: (run := self.get(run_id))["status"] == status and run, timeout=20)

    def output(self, run_id):
        return self.once(run_id, "completed")["output"]
