"""Deploys of workers: upgrades, bad code under the same version, and what the inbox shows meanwhile."""

import asyncio
import uuid
from contextlib import asynccontextmanager
from functools import wraps

import pytest

from chidori_client import Client, chidori
from support.box import until


def conversation(system):
    async def main(input):
        replies = []
        while (text := (await chidori.wait_signal("msg")).payload) != "bye":
            if text == "restart":
                await chidori.continue_with(None)
            replies.append(await chidori.prompt(text, system=system))
        return [system, *replies]

    return main


class Service:
    """An agent of one test's own on the shared daemon. Its workers run in the test's process."""

    def __init__(self, box):
        self.box, self.agent = box, f"chat-{uuid.uuid4().hex[:8]}"

    @asynccontextmanager
    async def worker(self, main, version="1", **options):
        async with Client(self.box.daemon.address, self.box.token) as client:
            serving = asyncio.create_task(client.serve({self.agent: main}, version=version, **options))
            try:
                yield
            finally:
                serving.cancel()
                await asyncio.wait([serving])

    async def ctl(self, *args, code=0):
        return await asyncio.to_thread(self.box.lines, *args, code=code)

    async def start(self, name, **options):
        async with Client(self.box.daemon.address, self.box.token) as client:
            return await client.start(self.agent, id=f"{self.agent}-{name}", model="echo", **options)

    async def until(self, condition):
        await asyncio.to_thread(until, condition)

    async def until_answered(self, run_id, turns):
        await self.until(lambda: len(self.box.lines("trace", run_id)) == 2 * turns + 1)

    async def until_inbox_has(self, *kinds):
        await self.until(lambda: [each["kind"] for each in self.box.lines("inbox", "--agent", self.agent)] == [*kinds])


def in_event_loop(test):
    return wraps(test)(lambda service: asyncio.run(test(service)))


@pytest.fixture
def service(shared_box):
    return Service(shared_box)


@in_event_loop
async def test_a_run_that_diverged_is_in_the_inbox_keeps_its_signals_and_goes_on_after_the_rollback(service):
    box, run_id = service.box, await service.start("a")
    await service.until_inbox_has("no_worker")
    async with service.worker(conversation("Be brief.")):
        await service.ctl("signal", run_id, "msg", '"one"')
        await service.until_answered(run_id, 1)
        await service.until_inbox_has()
    async with service.worker(conversation("Be kind.")):
        await service.ctl("signal", run_id, "msg", '"two"')
        await service.until_inbox_has("diverged")
        leases = box.json("show", run_id)["epoch"]
        warned = await asyncio.to_thread(box.ctl, "signal", run_id, "msg", '"three"')
        assert "the signal is kept" in warned.stderr and "diverged at seq 2" in warned.stderr
        # The bad worker stays, and has more room than the good one, which must get the run all the same.
        async with service.worker(conversation("Be brief."), concurrency=1):
            await service.until_answered(run_id, 3)
            await service.ctl("signal", run_id, "msg", '"bye"')
            (done,) = await service.ctl("wait", run_id)
    assert done["output"] == ["Be brief.", "one", "two", "three"] and done["epoch"] <= leases + 2


@in_event_loop
async def test_one_command_moves_the_runs_that_replay_and_continue_with_moves_the_rest(service):
    async def strict(input):
        if (await chidori.wait_signal("msg")).payload == "bye":
            return "version 2"
        await chidori.prompt("one", system="Be kind.")
        return await conversation("Be kind.")(input)

    async with service.worker(conversation("Be brief.")):
        moves, stays = await service.start("moves"), await service.start("stays")
        for run_id, text in ((moves, '"one"'), (stays, '"other"')):
            await service.ctl("signal", run_id, "msg", text)
            await service.until_answered(run_id, 1)
        upgrade = "upgrade", "--agent", service.agent, "--version", "2"
        assert "no worker serves" in (await service.ctl(*upgrade, code=1))[0]["reason"]
        async with service.worker(strict, version="2"):
            probe = await service.start("probe", version="2")
            await service.until_answered(probe, 0)
            results = {each["run_id"]: each["result"] for each in await service.ctl(*upgrade, code=3)}
            assert results == {moves: "upgraded", stays: "refused", probe: "current"}
            for run_id, text in ((moves, '"two"'), (moves, '"bye"'), (stays, '"restart"'), (stays, '"bye"')):
                await service.ctl("signal", run_id, "msg", text)
            assert (await service.ctl("wait", moves))[0]["output"] == ["Be kind.", "two"]
            assert (await service.ctl("wait", stays))[0]["output"] == "version 2"
