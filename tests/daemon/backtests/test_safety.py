"""Nothing that a backtest's agent does takes effect. Every effect of these agents leaves a mark."""

import pytest

from support.box import allowing, until

pytestmark = pytest.mark.needs("bwrap")

EFFECTS = """
    @chidori.tool
    def charge(cents):
        effect(f"charged {cents}")
        return f"receipt {cents}"

    def scribble():
        with open(os.environ["OUTSIDE"] + "/mark", "a") as file:
            file.write("x")

    async def main(input):
        tone, site = "plain", os.environ["SITE"]
        said = await chidori.prompt(f"be {tone}")
        await chidori.memory.update("count", lambda count: (count or 0) + 1)
        await chidori.memory.set("said", said)
        seen = [await chidori.memory.get("count"), await chidori.memory.get("said")]
        await chidori.step("scribble", lambda tone: scribble(), tone)
        await chidori.actors.send("listener", "hello")
        await chidori.http("POST", f"{site}/order", body="1")
        command = await chidori.exec(["python3", "-c", POST, f"{site}/from-command", tone])
        child = await chidori.call_agent("child.py", {"tone": tone})
        seen += [await charge(5), command.stdout, child]
        return [*seen, await chidori.input("Ship?"), (await chidori.wait_signal("go")).payload]

    POST = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1], b'2').read().decode(), sys.argv[2], end='')"
"""


def test_recorded_effects_give_their_results_and_do_not_happen_again(own_project, site, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    project = own_project(
        f'sandbox.write = ["{outside}"]\n[[notify]]\nurl = "{site.url}/hook"\non = ["completed", "question"]'
    )
    box = project.box
    box.env |= {"SITE": site.url, "OUTSIDE": str(outside)}
    box.env["CHIDORI_POLICY"] = str(box.write("rules.toml", site.rule + allowing("tool:*", "child:*")))
    variables = ("--env", "SITE", "--env", "OUTSIDE")
    box.agent(EFFECTS)
    box.agent(
        """
        @chidori.tool
        def mail():
            effect("mailed")

        async def main(input):
            await mail()
            return await chidori.prompt(f"child is {input['tone']}")
        """,
        "child.py",
    )
    box.agent('async def main():\n    while True: await chidori.wait_signal("hello")', "listener.py")
    box.agent('async def main(): await chidori.actors.spawn("listener.py", name="listener", detached=True)', "spawn.py")
    box.agent('async def main(): return [await chidori.memory.get(key) for key in ("count", "said")]', "read.py")
    box.ctl("run", "spawn.py")
    (run_id,) = project.record(1, flags=variables, code=4)
    box.ctl("signal", run_id, "go", '"now"')
    box.ctl("answer", run_id, "yes")
    box.ctl("wait", run_id)
    until(lambda: [call["function"] for call in box.lines("trace", "listener")] == ["wait_signal"] * 2)

    def marks():
        requests = [visit.path for visit in site.visits if visit.path != "/hook"]
        return box.effects(), requests, (outside / "mark").read_text(), box.lines("trace", "listener")[1]["state"]

    before = marks()
    box.edit("agent.py", "plain", "warm")
    (case,) = project.backtest(*variables)

    assert case["verdict"] == "changed", case
    output = box.json("show", case["new"]["run_id"])["output"]
    assert output == [1, "<be warm>", "receipt 5", "2 warm", "<child is warm>", "yes", "now"]
    assert marks() == before and before[:3] == (["mailed", "charged 5"], ["/order", "/from-command"], "x")
    assert box.json("run", "read.py", "--id", "last")["output"] == [1, "<be plain>"]
    until(lambda: any(b'"last"' in visit.body for visit in site.visits))
    assert not any(b"backtest" in visit.body for visit in site.visits)

    # The recorded run's labels reach the copies of its data.
    assert case["new"]["run_id"] in box.json("delete", "--label", project.label, "--dry-run")["deleted"]


NEW_CALLS = """
    @chidori.tool
    def charge(cents):
        effect(f"charged {cents}")

    async def main(input):
        is_new, site = False, os.environ["SITE"]
        match input["n"]:
            case 1: return await charge(500 if is_new else 5)
            case 2: return await chidori.input("Ship?", details="500 boxes" if is_new else "5 boxes")
            case 3 if is_new: return (await chidori.http("POST", site, idempotent=True)).text
            case 4 if is_new: return await chidori.call_tool("shop.refund", {})
            case 5 if is_new: return await chidori.actors.spawn("agent.py", detached=True)
            case 6 if is_new: return await chidori.prompt("hi", options={"mcp_servers": [{"url": site}]})
            case 7 if is_new: return await chidori.wait_signal("go")
            case 8 if is_new: return await chidori.prompt("hi", options={"conversation": "conv_1"})
"""


def test_a_call_with_no_record_takes_a_stub_or_ends_its_case(project, site):
    box = project.box
    box.env |= {"SITE": site.url, "CHIDORI_POLICY": "trusted"}
    box.agent(NEW_CALLS)
    ids = project.record(*range(1, 9), flags=("--env", "SITE"), code=None)
    box.ctl("wait", ids[1], code=4)
    box.ctl("answer", ids[1], "yes")
    for run_id in ids:
        box.ctl("wait", run_id)
    box.edit("agent.py", "False", "True")

    cases = project.backtest("--env", "SITE")

    assert [case["verdict"] for case in cases] == ["needs_tool"] * 8
    functions = ["tool", "input", "http", "call_tool", "actors.spawn", "prompt", "wait_signal", "prompt"]
    assert (
        [case["reason"].split()[0] for case in cases]
        == [case["first_change"]["function"] for case in cases]
        == functions
    )
    assert (box.effects(), site.visits, project.asked()) == (["charged 5"], [], [])
    assert not [item for item in box.lines("inbox") if "backtest" in item["run_id"]]


def test_stubs_stand_in_and_no_new_step_runs_without_the_sandbox(project):
    box = project.box
    box.agent("""
        @chidori.tool
        def charge(cents):
            effect("charged")

        async def main(input):
            size = 5
            if input["n"] == 1:
                return await chidori.step("weigh", lambda size: effect("weighed"), size)
            receipt = await charge(size)
            return [receipt, size > 5 and await chidori.input("Sure?")]
    """)
    box.write("stubs.py", "def charge(cents): return cents * 2\ndef input(question): return question['prompt']")
    project.record(1, 2)
    box.edit("agent.py", "size = 5", "size = 6")

    step, tool = project.backtest("--stubs", "stubs.py", "--no-isolate")

    assert step["verdict"] == "needs_tool" and "only in the sandbox" in step["reason"]
    assert tool["verdict"] == "changed" and box.json("show", tool["new"]["run_id"])["output"] == [12, "Sure?"]
    assert sorted(box.effects()) == ["charged", "weighed"]
