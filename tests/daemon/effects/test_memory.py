"""Memory outlives a run, and a branch or a fork sees only what was there when it started."""

import asyncio
import secrets

import pytest

from chidori_client import InvalidValue, chidori
from support.box import kill


def test_memory_outlives_a_run_and_replay_reads_what_was_recorded(attached):
    memory, space = chidori.memory, {"namespace": secrets.token_hex(4)}

    async def counts():
        seen = await memory.get("count", 0, **space)
        await memory.set("count", seen + 1, **space)
        await memory.set("counted/bytes", b"\xff", **space)
        return seen

    async def tidies():
        found = [
            await memory.get("count", **space),
            await memory.get("counted/bytes", **space),
            await memory.list("counted", **space),
        ]
        return [*found, await memory.delete("count", **space), await memory.clear(**space), await memory.list(**space)]

    assert attached.run(counts) == attached.replay(counts) == 0
    attached.id += "-next"
    assert attached.run(tidies) == [1, b"\xff", ["counted/bytes"], True, 1, []]


def test_branches_and_forks_write_memory_to_overlays_and_see_nothing_from_later(box):
    box.agent(
        """
        async def main(name):
            seen = await chidori.memory.get("k")
            await chidori.memory.clear()
            await chidori.memory.set(name, 1)
            return [seen, await chidori.memory.list()]
    """,
        "s.py",
    )
    box.agent("""
        async def main():
            await chidori.memory.set("k", "early")
            outcomes = await chidori.branch([{"source": "s.py", "input": name} for name in "ab"])
            seen = await chidori.memory.get("k")
            await chidori.memory.set("k", await chidori.prompt("late", model="echo"))
            return [*(each.output for each in outcomes), seen]
    """)
    expected = [["early", ["a"]], ["early", ["b"]], "early"]
    assert box.json("run", "agent.py", "--id", "r")["output"] == expected
    assert box.json("branch-rerun", "r", "0")["output"] == expected[0]
    box.edit("agent.py", "late", "forked")
    assert box.json("fork", "r", "--at", 2, "--source", "agent.py")["output"] == expected
    kill(box.daemon.pid)
    assert box.json("run", "s.py", "-i", '"c"')["output"] == ["late", ["c"]]


def test_a_fork_does_not_see_what_its_origin_writes_afterwards(box):
    box.agent("""
        async def main():
            await chidori.memory.set("k", "early")
            await chidori.wait_signal("go")
            seen = [await chidori.memory.get("k"), await chidori.memory.list()]
            await chidori.memory.set("k", "late")
            await chidori.memory.set("new", 1)
            return seen
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    box.ctl("fork", "r", "--at", 2, "--id", "f", code=4)
    for run_id in "rf":
        box.ctl("signal", run_id, "go")
        assert box.json("wait", run_id)["output"] == ["early", ["k"]]


def test_twenty_concurrent_updates_add_twenty_and_replay_adds_nothing(attached):
    key, seen = secrets.token_hex(4), []

    async def add_one(count):
        seen.append(count)
        while len(seen) < 20:  # Every run has read 0 before any of them writes.
            await asyncio.sleep(0.01)
        return count + 1

    async def adds():
        return await chidori.memory.update(key, add_one, 0)

    async def reads():
        with pytest.raises(InvalidValue, match="return the new value"):
            await chidori.memory.update(key + "-list", lambda items: items.append(1), [])
        return await chidori.memory.get(key)

    async def work(client):
        ids = [f"{attached.id}-{number}" for number in range(20)]
        sums = await asyncio.gather(*(client.run(adds, id=run_id) for run_id in ids))
        assert [await client.replay(adds, run_id) for run_id in ids[-3:]] == sums[-3:]
        return sorted(sums), await client.run(reads)

    assert attached.with_client(work) == (list(range(1, 21)), 20)
    assert seen[:20] == [0] * 20


def test_an_update_counts_once_through_a_kill_and_stays_private_to_a_branch_or_a_fork(box):
    box.agent('async def main(): return await chidori.memory.update("n", lambda n: n + 100, 0)', "add.py")
    box.write(
        "agent.py",
        """
        from chidori_client.sync import chidori, run
        from kit import gate

        def add_one(n):
            gate("read")
            return n + 1

        def main():
            first = chidori.memory.update("n", add_one, 0)
            chidori.label(stage="added")
            (branch,) = chidori.branch([{"source": "add.py", "input": {}}])
            return [first, branch.output, chidori.memory.update("n", add_one)]

        run(main)
    """,
    )
    box.start()
    box.reach("read")
    assert box.json("run", "add.py")["output"] == 100
    box.kill_agent()
    kill(box.daemon.pid)
    box.open("read")
    done = box.json("wait", "r")
    assert (done["output"], done["labels"]) == ([101, 201, 102], {"stage": "added"})
    fork = box.json("fork", "r", "--at", 5)
    assert (fork["output"], fork["labels"]) == (done["output"], done["labels"])
    assert box.json("run", "add.py")["output"] == 202
