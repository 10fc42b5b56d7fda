"""Forks, and `dev`, which makes one on every save."""

import signal

from support.box import kill, until
from support.provider import says

AGENT = """
    @chidori.tool
    def send(text):
        effect(f"sent {text}")

    async def main():
        await chidori.workspace.write("state", "early")
        topic = await chidori.prompt("topic")
        outline = await chidori.prompt("outline " + topic)
        title = await chidori.prompt("title")
        state = await chidori.workspace.read("state")
        await chidori.workspace.write("state", "late")
        if await chidori.input("Send?") == "yes":
            await send(outline)
        return [topic, outline, title, state]
"""


def recorded(box, provider):
    box.allow("tool:send")
    box.env |= provider.env
    provider.will(says("T"), says("O"), says("H"))
    box.agent(AGENT)
    box.ctl("run", "agent.py", "--id", "r", "--model", "m", code=4)
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == ["T", "O", "H", "early"]
    provider.reset()
    return box.lines("trace", "r")


def asked(provider):
    return [(each.body["model"], each.body["messages"][0]["content"]) for each in provider.requests]


def test_a_fork_shares_the_start_sees_nothing_later_and_asks_before_it_repeats_an_effect(box, provider):
    original = recorded(box, provider)
    fork = box.json("fork", "r", "--at", 3, "--model", "other", "--id", "f", code=4)
    assert fork["waits"][0]["prompt"] == "Send?" and fork["token_usage"]["input_tokens"] == 20
    assert asked(provider) == [("other", "outline T"), ("other", "title")]
    kill(box.daemon.pid)
    box.ctl("answer", "f", "yes")
    (wait,) = box.json("wait", "f", code=4)["waits"]
    assert (wait["kind"], wait["target"], box.effects()) == ("approval", "tool:send", ["sent O"])
    box.ctl("approve", "f")
    assert box.json("wait", "f")["output"] == ["T", "ok", "ok", "early"]
    assert box.effects() == ["sent O", "sent ok"]
    assert box.lines("trace", "r") == original and box.lines("trace", "f")[:2] == original[:2]

    parting = box.json("diff", "r", "f")
    assert (parting["same_calls"], parting["seq"], parting["diff"]) == (2, 3, "[-O-]{+ok+}")
    assert "they part after 2 calls" in box.ctl("diff", "r", "f").stdout
    box.ctl("export", "f", "--fixture", "runs")
    box.ctl("verify", "agent.py", "f", "--runs-dir", "runs")

    box.ctl("fork", "f", "--at", 8, "--id", "g", code=4)  # a fork of a fork
    box.ctl("deny", "g", "--reason", "once is enough")
    assert "once is enough" in box.json("wait", "g", code=1)["error"]


def test_with_reuse_only_what_depends_on_the_change_is_paid_for(box, provider):
    recorded(box, provider)
    provider.will(says("O"))
    fork = box.json("fork", "r", "--at", 2, "--result", '"given"', "--reuse")
    assert fork["output"] == ["given", "O", "H", "early"]
    assert (asked(provider), box.effects()) == ([("m", "outline given")], ["sent O"])

    box.edit("agent.py", '"title"', '"subtitle"')
    assert box.json("fork", "r", "--source", "agent.py", "--reuse")["output"] == ["T", "O", "ok", "early"]
    assert box.json("fork", "r", "--source", "agent.py", "--at", 5, code=3)["divergence"]["seq"] == 4
    assert "has no seq 99" in box.error("fork", "r", "--at", 99)


def test_a_fork_inside_a_step_and_beside_open_calls_keeps_what_came_before(box):
    box.allow("tool:key")
    box.agent("""
        async def inner():
            return [await chidori.uuid(), await chidori.uuid()]

        async def slow():
            await chidori.sleep(0.3)
            return await chidori.uuid()

        @chidori.tool(idempotent=True)
        def key(value):
            return chidori.idempotency_key

        async def main():
            async with chidori.timeout(600):
                beside, (first, second) = await asyncio.gather(chidori.step("slow", slow), chidori.step("inner", inner))
                return [beside, first, second, await key("same"), await key(second)]
    """)
    original = box.json("run", "agent.py", "--id", "r")["output"]
    seq = next(each["seq"] for each in box.lines("trace", "r") if each["result"] == original[2])
    forked = box.json("fork", "r", "--at", seq)["output"]
    assert [old == new for old, new in zip(original, forked, strict=True)] == [True, True, False, True, False]


def test_a_fork_shows_the_branches_that_it_shares_and_copies_nothing(box):
    box.agent("async def main():\n    return await chidori.uuid()", "s.py")
    box.agent("""
        async def main():
            await chidori.step("big", lambda: os.urandom(2_000_000))
            (outcome,) = await chidori.branch([{"source": "s.py"}])
            return [outcome.output, await chidori.uuid()]
    """)
    original = box.json("run", "agent.py", "--id", "r")["output"]
    before = box.json("daemon", "status")["store_bytes"]
    fork = box.json("fork", "r", "--at", 20_001, "--id", "f")
    assert fork["output"][0] == original[0] and fork["output"][1] != original[1]
    assert [each["seq"] for each in box.lines("trace", "f")] == [1, 2, 10_001, 20_001]
    assert box.json("daemon", "status")["store_bytes"] - before < 500_000 and box.json("stats")["calls"] == 5
    assert "belongs to r-op2-branch-0" in box.error("fork", "r", "--at", 10_001)
    box.ctl("export", "f", "--fixture", "runs")
    box.ctl("verify", "agent.py", "f", "--runs-dir", "runs")
    box.edit("s.py", "uuid", "now")
    assert "s.py" in box.error("verify", "agent.py", "f", "--runs-dir", "runs")


def test_dev_pays_only_from_the_first_changed_call_or_the_mark(box, provider, tmp_path):
    box.env |= provider.env
    box.agent("""
        async def main():
            await chidori.prompt("one")
            await chidori.prompt("two")
            chidori.mark("tail")
            return [await chidori.prompt("three"), "v1"]
    """)
    with (tmp_path / "said").open("w") as said:
        dev = box.spawn("chidorictl", "dev", "agent.py", "--model", "m", "--from", "tail", stderr=said)

    def saving(old, new, expected):
        box.edit("agent.py", old, new)
        until(lambda: expected in (tmp_path / "said").read_text())

    saving("v1", "v1", "replayed 0, live 4")
    saving('"two"', '"second"', "replayed 1, live 3")
    saving('"one")', '"one"', "error: ")
    saving('"one"\n', '"one")  # mended\n', "replayed 3, live 1")
    assert [text for _, text in asked(provider)] == ["one", "two", "three", "second", "three", "three"]
    dev.send_signal(signal.SIGINT)
    box.finish(dev, 130)


def test_a_fork_asks_about_an_effect_that_its_origin_had_only_after_the_fork(box):
    box.allow("tool:effect")
    box.agent("""
        async def main():
            await chidori.input("Go?")
            await chidori.tool(effect)("paid")
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    box.ctl("fork", "r", "--id", "f", code=4)
    for run_id, code in (("r", 0), ("f", 4)):
        box.ctl("answer", run_id, "yes")
        box.ctl("wait", run_id, code=code)
    assert box.effects() == ["paid"]


def test_a_retried_run_forks_along_the_path_that_it_took_and_so_does_its_import(box):
    box.agent("""
        async def main():
            await chidori.workspace.write("early", "")
            try:
                await chidori.step("flaky", os.path.getsize, "needed")
            finally:
                tidied = await chidori.prompt("tidy", model="echo")
            return [tidied, await chidori.workspace.list()]
    """)
    box.ctl("run", "agent.py", "--id", "r", code=1)
    box.write("needed", "")
    box.ctl("resume", "r", "--retry-failed")
    assert "set aside" in box.error("fork", "r", "--at", 3)
    box.ctl("export", "r", "--fixture", "runs")
    box.ctl("import", "runs/r", "--id", "copy")
    for run_id in ("r", "copy"):
        forked = box.json("fork", run_id, "--at", 4, "--result", '"given"', "--source", "agent.py")
        assert forked["output"] == ["given", ["early"]]
