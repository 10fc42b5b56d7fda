"""Memory outlives a run, and a branch or a fork sees only what was there when it started."""

import secrets

from chidori_client import chidori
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
