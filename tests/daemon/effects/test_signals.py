"""Each signal is consumed exactly once, whenever it arrives."""

import asyncio

import pytest

from chidori_client import chidori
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
        return (await chidori.wait_signal("a", timeout=60)).payload

    assert attached.run(main) == 1
    is_live = False
    assert attached.replay(main) == 1
