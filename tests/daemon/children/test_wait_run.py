"""A run can wait for the end of any other, with no process, as far as its policy and its holder's token allow."""

import asyncio

import pytest

from chidori_client import Denied, NewRun, NoReply, NotFound, Stranded, chidori
from support.box import kill, until
from support.service import next_wait


def test_a_waiter_holds_no_process_and_gets_the_outcome_after_a_restart(box):
    box.agent("async def main():\n    return {'said': await chidori.input('Say?')}", "other.py")
    box.agent("async def main():\n    return await chidori.wait_run('other')")
    box.ctl("run", "other.py", "--id", "other", code=4)
    box.start()
    shown = until(lambda: (run := box.json("show", "r"))["status"] == "sleeping" and not run["pid"] and run)
    assert shown["reason"] == "seq 1: wait_run other"
    assert [each["run_id"] for each in box.lines("inbox")] == ["other"]
    kill(box.daemon.pid)
    box.ctl("answer", "other", "hi")
    assert box.json("wait", "r")["output"] == {
        "id": "other",
        "status": "completed",
        "output": {"said": "hi"},
        "error": None,
    }


def test_every_kind_of_end_is_reported(service):
    async def main(input):
        if "fail" in input:
            raise ValueError("broken")
        if "for" not in input:
            await chidori.wait_signal("never")
        outcome = await chidori.wait_run(input["for"], timeout=input.get("timeout"))
        return [outcome.status, outcome.error]

    async def backend(client):
        async def waiter(target, **options):
            return await client.start(service.agent, {"for": target} | options)

        failed, idle = await client.start(service.agent, {"fail": 1}), await client.start(service.agent)
        assert await client.result(await waiter(failed)) == ["failed", "ValueError: broken"]
        with pytest.raises(TimeoutError, match="had not finished"):
            await client.result(await waiter(idle, timeout=0.01))
        with pytest.raises(NotFound, match="no run 'nobody'"):
            await client.result(await waiter("nobody"))
        with pytest.raises(Stranded):
            await client.result(await client.start(service.agent, {"for": service.id}, id=service.id))
        waiting = await waiter(idle)
        await next_wait(client, waiting, "run")
        await client.cancel(idle)
        assert await client.result(waiting) == ["cancelled", None]

    service.run(main, backend)


def test_two_runs_that_wait_for_each_other_do_not_hang(service):
    async def main(other):
        await chidori.wait_signal("go")
        try:
            return (await chidori.wait_run(other)).output
        except Stranded:
            return "stranded"

    async def backend(client):
        ids = [f"{service.id}-a", f"{service.id}-b"]
        for own, other in (ids, ids[::-1]):
            await client.start(service.agent, other, id=own)
        for each in ids:
            await client.signal(each, "go")
        assert [await client.result(each) for each in ids] == ["stranded", "stranded"]

    service.run(main, backend)


def test_policy_and_the_starters_token_limit_whose_outcome_a_run_can_read(service, tmp_path):
    project, launched = service.box.with_project(tmp_path), f"{service.id}-launched"
    project.agent("def main():\n    return 'private'")
    project.ctl("run", "agent.py", "--id", launched)

    async def main(other):
        await chidori.wait_run(other)

    async def backend(client):
        with pytest.raises(Denied, match="neither attached nor queued"):
            await client.result(await client.start(service.agent, launched, id=service.id))
        with pytest.raises(Denied, match="run:wait"):
            await client.result(await client.start(service.agent, service.id, policy="untrusted"))

    service.run(main, backend)


def test_deleting_a_run_ends_the_waits_and_the_asks_for_it(service):
    async def main(input):
        if input:
            return (await chidori.wait_run(input)).status
        await chidori.wait_signal("say")
        return await chidori.input("Go?")

    async def backend(client):
        asking = asyncio.create_task(client.ask(service.id, "say", start=NewRun(service.agent)))
        # Until the worker has connected, the inbox lists the run as stuck.
        while [wait.kind for wait in await client.inbox(agent=service.agent)] != ["input"]:
            await asyncio.sleep(0.02)
        waiter = await client.start(service.agent, service.id)
        await next_wait(client, waiter, "run")
        await client.delete(service.id, force=True)
        assert await client.result(waiter) == "cancelled"
        with pytest.raises((NoReply, NotFound)):
            await asking

    service.run(main, backend)
