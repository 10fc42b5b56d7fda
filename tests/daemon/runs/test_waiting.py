"""A run that only waits holds no process, and one that has other work keeps its process."""

from datetime import datetime, timedelta

from support.box import is_alive, kill, until


def test_a_long_sleep_holds_no_process_and_keeps_its_time_across_a_crash(box):
    box.configure("runs.park_after_s = 0.5")
    box.agent("""
        async def main(input):
            effect(host_pid())
            before = await chidori.now()
            await chidori.sleep(7)
            return [before, await chidori.now()]
    """)
    box.start()
    until(lambda: box.effects() and not is_alive(int(box.effects()[0])))
    kill(box.daemon.pid)
    before, after = map(datetime.fromisoformat, box.json("wait", "r")["output"])
    assert after - before >= timedelta(seconds=7)
    assert "earlier_attempts" not in box.lines("trace", "r")[1]
    assert len(box.effects()) == 2


def test_a_question_does_not_stop_a_process_that_has_other_work(box):
    box.agent("""
        async def main(input):
            return await asyncio.gather(chidori.input("A?"), chidori.input("B?"), asyncio.to_thread(gate, "busy"))
    """)
    box.start()
    until(lambda: len(box.lines("inbox")) == 2)
    assert box.json("show", "r")["status"] == "running"
    assert "--seq: 1, 2" in box.error("answer", "r", "x")
    box.ctl("answer", "r", "b", "--seq", "2")
    box.ctl("answer", "r", "a", "--seq", 1)
    box.open("busy")
    result = box.json("wait", "r")
    assert (result["output"], result["epoch"]) == (["a", "b", None], 1)


def test_a_question_behind_a_lock_pauses_the_run(box):
    box.agent("""
        async def main():
            turn = asyncio.Lock()
            async def ask(text):
                async with turn:
                    return await chidori.input(text)
            return await asyncio.gather(ask("a?"), ask("b?"))
    """)
    assert box.json("run", "agent.py", code=4)["waits"][0]["prompt"] == "a?"
