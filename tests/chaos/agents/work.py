"""The agent of every run. It logs each call that it asks for, each effect, and each result that it sees."""

import asyncio
import json
import os
import random
import secrets
import time
from contextlib import suppress
from pathlib import Path

from documents import document, fingerprint

from chidori_client import Retry, RunStopped, Stranded, chidori

# Reach each daemon through its relay, which can drop and stall connections.
os.environ["CHIDORI_ADDR"] = os.environ["CHIDORI_ADDR"].replace("home/socket/chidorid.sock", "relay.sock")

# An agent that is launched on another host than its parent's is not in the project's folder.
_ROOT = Path(os.environ["CHIDORI_ADDR"].split(",")[0].removeprefix("unix://")).parents[1]
_EVENTS = os.open(_ROOT / "project" / "events.jsonl", os.O_WRONLY | os.O_APPEND)


class Declined(Exception):
    pass


class Pass:
    """One execution of `main`, under one lease. `input["parts"]` names the methods to call, in order."""

    def __init__(self, input):
        self.input, self.id, self.run, self.seen = input, secrets.token_hex(6), chidori.run_id, {}
        self.lines = []  # Each command so far has added one of these to a file.
        self.written = []  # The agent has written these lines to a file of its own.

    def note(self, event, **fields):
        os.write(_EVENTS, json.dumps({"event": event, "run": self.run, "by": self.id, **fields}).encode() + b"\n")

    async def call(self, call, kind, make):
        self.note("asked", call=call, kind=kind)
        try:
            value = await make()
        except (Declined, Stranded) as error:
            value = str(error)
        self.note("saw", call=call, value=value)
        self.seen[call] = value
        return value

    def function(self, key=lambda: None):
        async def act(call):
            # The value is new every time, so that a second execution cannot pass for the first.
            value = secrets.token_hex(6)
            await asyncio.sleep(random.uniform(0, 0.02))
            self.note("did", call=call, value=value, key=key())
            print(call)  # A launched agent's output is on the disk that fills.
            await asyncio.sleep(random.uniform(0, 0.06))
            if value < "2":
                raise Declined(value)
            return value

        return act

    async def step(self, call):
        await self.call(call, "step", lambda: chidori.step("step", self.function(), call))

    async def read(self, call):
        async def fetch():
            text = document(self.input["document"])
            self.note("did", call=call, value=fingerprint(text))
            return text

        async def make():
            return fingerprint(await chidori.step("read", fetch))

        await self.call(call, "step", make)

    async def charge(self, call):
        await self.call(call, "unsafe", lambda: chidori.tool(name="charge")(self.function())(call))

    async def refund(self, call):
        await self.call(call, "gated", lambda: chidori.tool(name="refund")(self.function())(call))

    async def upsert(self, call):
        tool = chidori.tool(name="upsert", idempotent=True)(self.function(lambda: chidori.idempotency_key))
        await self.call(call, "idempotent", lambda: tool(call))

    async def prompt(self, call):
        await self.call(call, "prompt", lambda: chidori.prompt(f"{self.run} {call}", model="openai:test-model"))

    async def retry(self, call):
        async def flaky(call):
            self.note("attempted", call=call, attempt=chidori.attempt)
            if chidori.attempt < 3:
                await asyncio.sleep(random.uniform(0, 0.04))
                raise ConnectionError
            return await self.function(lambda: chidori.idempotency_key)(call)

        policy = Retry(attempts=3, backoff=0.05, on=ConnectionError)
        await self.call(
            call, "idempotent", lambda: chidori.tool(name="flaky", idempotent=True, retry=policy)(flaky)(call)
        )

    async def limited(self, call):
        def ask(name):
            return self.call(name, "prompt", lambda: chidori.prompt(f"{self.run} {name}", model="openai:scarce"))

        await asyncio.gather(ask(f"{call}-a"), ask(f"{call}-b"))

    async def post(self, call):
        async def make():
            return (await chidori.http("POST", f"{self.input['site']}/order", body=f"{self.run} {call}")).text

        await self.call(call, "post", make)

    async def command(self, call):
        async def damage():
            self.lines.append(line := f"{self.run}:{call}")
            ended = await chidori.exec(f"echo {line} >> log; sleep 0.05; cat log")
            found = (ended.stdout + ended.stderr).split()
            return None if [each for each in found if each.startswith(f"{self.run}:")] == self.lines else found

        await self.call(call, "command", damage)

    async def write(self, call):
        """Append to a file with `open`, in the agent's own code and in a step. Only a launched run has the folder."""
        if "CHIDORI_WORKSPACE" not in os.environ:
            return
        path = Path(os.environ["CHIDORI_WORKSPACE"], self.run)

        def append(line):
            with path.open("a") as file:
                print(line, file=file)

        async def slowly():
            append(f"{call}:half")
            await asyncio.sleep(0.05)
            append(f"{call}:whole")

        async def damage():
            self.written += [call, f"{call}:half", f"{call}:whole"]
            append(call)
            await chidori.step("write", slowly)
            found = path.read_text().split()
            return None if found == self.written else found

        await self.call(call, "command", damage)

    async def question(self, call):
        await self.call(call, "question", lambda: chidori.input(call))

    async def sleep(self, call):
        await self.call(call, "sleep", lambda: chidori.sleep(0.1))

    async def signals(self, call):
        async def payload(receive):
            return (signal := await receive("update")) and signal.payload

        for number in range(2):
            await self.call(f"update-{number}", "signal", lambda: payload(chidori.wait_signal))
        await self.call(call, "nothing", lambda: payload(chidori.poll_signal))

    async def nested(self, call):
        async def outer(call):
            await self.step(f"{call}.a")
            await self.charge(f"{call}.b")

        await chidori.step("outer", outer, call)
        # Replay skips the outer step, so what its inner calls saw cannot be part of the output.
        self.seen = {name: value for name, value in self.seen.items() if "." not in name}

    async def concurrent(self, call):
        async def lane(name, *parts):
            for number, part in enumerate(parts):
                await part(f"{call}-{name}{number}")

        await asyncio.gather(
            lane("a", self.step, self.charge), lane("b", self.prompt, self.upsert), lane("c", self.post, self.step)
        )

    def child(self, *parts):
        return self.input | {"parts": [*parts, "concurrent", "read", "command", "write", "step"]}

    async def branches(self, call):
        async def make():
            outcomes = await chidori.branch([{"source": "job.py", "input": self.child()}] * 2, concurrency=2)
            return [{"id": o.branch_id, "status": o.status, "output": o.output, "error": o.error} for o in outcomes]

        await self.call(call, "children", make)

    async def actor(self, call):
        actor = await chidori.actors.spawn("job.py", self.child("signals"))
        for number in range(2):
            await actor.send("update", f"{actor.id} {number}")

        async def join():
            end = await actor.join()
            return [{"id": actor.id, "status": end.status, "output": end.output, "error": end.error}]

        await self.call(call, "children", join)


async def main(input):
    this = Pass(input)
    real_s = time.clock_gettime(time.CLOCK_REALTIME)  # In a launched run, `time.time` gives the recorded time.
    this.note("began", pid=os.getpid(), at_ms=real_s * 1000)
    try:
        for number, part in enumerate(input["parts"]):
            await getattr(this, part)(f"{part}-{number}")
    except RunStopped:
        with suppress(RunStopped):  # As a framework that swallows errors would.
            await this.call("too-late", "forbidden", lambda: chidori.tool(name="charge")(this.function())("too-late"))
        raise
    finally:
        this.note("ended")
    return this.seen
