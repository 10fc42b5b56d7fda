"""Random concurrent agents, written against the public SDK.

Each call's args hold the number of outcomes that its code has seen so far. So an outcome that is handed over
out of order changes the next call, and the run diverges.
"""

import asyncio
from contextlib import suppress

from chidori_client import ProviderError, Rejected, chidori

LEAVES = ["step", "step", "twin", "tool", "tool", "idempotent", "prompt", "stream", "uuid", "input", "sleep", "caught"]
COMPOUNDS = ["series", "gather", "gather", "race", "timeout", "nest", "wander"]


def generate(rng, *, flaky):
    """Return a program, as a tree of (kind, name, children). With `flaky`, some calls fail until the run is retried."""

    leaves = [*LEAVES, "flaky", "flaky", "flaky"] if flaky else LEAVES

    def node(name, depth):
        if depth < 3 and rng.random() < (1, 0.7, 0.3)[depth]:
            return rng.choice(COMPOUNDS), name, [node(f"{name}.{k}", depth + 1) for k in range(rng.randint(2, 3))]
        return rng.choice(leaves), name, []

    return "series", "", [node("a", 0), node("b", 0), ("flaky" if flaky else "step", "c", [])]


class Interpreter:
    """Runs a program. Each kind of node has a method, such as `do_step`, and `seen` lists the outcomes in order."""

    def __init__(self, outside, seen, prefix=""):
        self.outside, self.seen, self.prefix = outside, seen, prefix

    async def run(self, node):
        kind, name, children = node
        label = f"{self.prefix}{name}@{len(self.seen)}"
        result = await getattr(self, f"do_{kind}")(label, children)
        self.seen.append([name, result])
        chidori.log("done", name)

    async def do_series(self, label, children):
        for child in children:
            await self.run(child)

    async def do_gather(self, label, children):
        await asyncio.gather(*map(self.run, children))

    async def do_race(self, label, children):
        tasks = [asyncio.create_task(self.run(child)) for child in children]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return [task.result() or index for index, task in enumerate(tasks) if task.done()]
        finally:
            for task in tasks:
                task.cancel()

    async def do_timeout(self, label, children):
        with suppress(TimeoutError):
            async with chidori.timeout(0.15):
                await self.do_series(label, children)
                return "in time"
        return "too late"

    async def do_wander(self, label, children):
        """Run a step whose function makes a different first call each time it runs."""
        return await self.do_nest(label, children, wanders=True)

    async def do_nest(self, label, children, wanders=False):
        async def function(label):
            self.outside.starts(label)
            if wanders:
                await self.do_step(f"{label}?{self.outside.rng.random()}", [])
            inner = Interpreter(self.outside, [], f"{label}/")
            await inner.do_gather(label, children)
            return [inner.seen, chidori.random.random()]

        return await chidori.step("nest", function, label)

    async def do_step(self, label, _):
        return await chidori.step("step", self.outside.work, label)

    async def do_twin(self, label, _):
        return await chidori.step("twin", self.outside.nonce)

    async def do_caught(self, label, _):
        try:
            await chidori.step("caught", self.outside.fail, label)
        except LookupError as error:
            return str(error)

    async def do_flaky(self, label, _):
        return await chidori.step("flaky", self.outside.flake, label)

    async def do_tool(self, label, _):
        with suppress(Rejected):
            return await chidori.tool(self.outside.charge)(label)

    async def do_idempotent(self, label, _):
        return await chidori.tool(idempotent=True)(self.outside.upsert)(label)

    async def do_prompt(self, label, _):
        with suppress(ProviderError):
            return await chidori.prompt(label)

    async def do_stream(self, label, _):
        text = ""
        async with chidori.stream(label) as stream:
            async for delta in stream:
                text = "" if delta.kind == "reset" else text + delta.text
        assert text == stream.response.text
        return text

    async def do_uuid(self, label, _):
        return str(await chidori.uuid())

    async def do_input(self, label, _):
        return await chidori.input(label)

    async def do_sleep(self, label, _):
        await chidori.sleep(0.1)
