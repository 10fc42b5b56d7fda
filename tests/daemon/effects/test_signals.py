"""Mailboxes, memory and templates."""

import asyncio
import secrets

import pytest

from chidori_client import TemplateError, chidori
from chidori_proto.v1 import runs_pb2
from support.box import kill


def test_signals_sent_before_during_and_after_a_wait_are_each_consumed_once_across_a_restart(box):
    box.agent("""
        async def main():
            await chidori.step("hold", gate, "start")
            got = [await chidori.wait_signal(["a", "b"]) for _ in range(3)]
            await chidori.input("Go?")
            got += [await chidori.poll_signal("a"), await chidori.poll_signal("a")]
            got.append(await chidori.wait_signal("a", timeout=0.01))
            return [each and [each.name, each.payload] for each in got]
    """)
    box.start()
    for name, payload in (("b", 1), ("other", 0), ("a", 2)):
        box.ctl("signal", "r", name, payload, "--key", f"k{payload}")
    box.open("start")
    assert box.json("wait", "r", code=4)["next"] == ["chidorictl signal r a|b [JSON]"]
    kill(box.daemon.pid)
    assert box.json("signal", "r", "a", 2, "--key", "k2")["duplicate"]
    box.ctl("signal", "r", "a", 3)
    box.ctl("wait", "r", code=4)
    box.ctl("signal", "r", "a", '{"n": 4}')
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == [["b", 1], ["a", 2], ["a", 3], ["a", {"n": 4}], None, None]
    assert "takes no more" in box.error("signal", "r", "a")


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_the_signals_that_a_run_ends_without_reading_are_shown(attached, is_cancelled):
    async def main():
        await chidori.wait_signal("msg")
        await chidori.input("Go?")

    box = attached.box
    attached.run_until_paused(main)
    for text in ("thanks, bye", "wait, cancel my order"):
        box.ctl("signal", attached.id, "msg", f'"{text}"')
    attached.run_until_paused(main)
    assert attached.warnings() == []
    if is_cancelled:
        box.ctl("cancel", attached.id)
    else:
        attached.answer("yes")
        attached.run(main)
    shown = box.json("show", attached.id)
    assert any("1 signal unread (msg)" in warning["message"] for warning in shown["warnings"])
    assert [(each["name"], each["payload"]) for each in shown["unread_signals"]] == [("msg", "wait, cancel my order")]
    assert "wait, cancel my order" in box.ctl("show", attached.id).stdout


def test_a_signal_that_reaches_a_wait_as_it_is_cancelled_is_not_lost(attached):
    is_live = True

    async def main():
        waiting = asyncio.ensure_future(chidori.wait_signal("a"))
        await chidori.uuid()
        if is_live:  # The loop is blocked, so the outcome cannot be handed over before the cancel.
            attached.runs.Signal(runs_pb2.SignalRequest(run_id=attached.id, name="a", payload=b"1"))
        waiting.cancel()
        await asyncio.wait([waiting])
        return (await chidori.wait_signal("a", timeout=5)).payload

    assert attached.run(main) == 1
    is_live = False
    assert attached.replay(main) == 1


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


def test_an_undefined_variable_or_a_runaway_template_is_a_recorded_error(attached):
    async def main():
        with pytest.raises(TemplateError, match=r"undefined.*nmae"):
            await chidori.template("Hi {{ user.nmae }}", {"user": {"name": "Ada"}})
        with pytest.raises(TemplateError, match="1 GiB"):
            await chidori.template(
                "{% set n = namespace(s='x') %}{% for _ in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}"
            )
        return await chidori.template("{{ a }} & {{ b | join('<') }}", {"a": "<x>", "b": [1, 2]})

    assert attached.run(main) == attached.replay(main) == "<x> & 1<2"


def test_a_template_file_and_what_it_includes_are_pinned_with_the_source(box):
    box.write("prompts/ask.md", "{% include 'tone.txt' %} {{ topic }}")
    (box.project / "prompts/tone.txt").write_bytes(b"\xef\xbb\xbfBe\r\nbrief:")
    box.agent("""
        async def main():
            return await chidori.template("prompts/ask.md", {"topic": await chidori.input("Topic?")})
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    box.write("prompts/tone.txt", "Be\nwordy:")
    box.ctl("answer", "r", "tides")
    assert box.json("wait", "r")["output"] == "Be\nbrief: tides"
    assert "[-brief:-]{+wordy:+}" in box.ctl("replay", "agent.py", "r", code=3).stderr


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
