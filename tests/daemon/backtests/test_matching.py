"""Which calls take their records, for every kind of agent."""

import pytest

from support.box import until

pytestmark = pytest.mark.needs("bwrap")


@pytest.mark.slow
def test_races_end_as_they_did_and_waits_take_no_time(project):
    box = project.box
    box.agent("""
        @chidori.tool
        async def look(name, after):
            await (after and ready.wait() or asyncio.sleep(0))
            return name

        async def main(input):
            global ready
            ready, order = asyncio.Event(), []
            async def ask(name, after):
                order.append(await look(name, after))
                ready.set()
            await asyncio.gather(ask("slow", True), ask("quick", False))
            try:
                async with chidori.timeout(0.1):
                    await chidori.input("Anyone?")
            except TimeoutError:
                order.append("nobody")
            actor = await chidori.actors.spawn("echo.py")
            await actor.send("say", "hi")
            order.append((await chidori.wait_signal("said")).payload)
            return order
    """)
    box.agent(
        """
        async def main():
            await chidori.actors.send("parent", "said", (await chidori.wait_signal("say")).payload)
        """,
        "echo.py",
    )
    box.env["CHIDORI_POLICY"] = "trusted"
    (run_id,) = project.record(1, code=None)
    until(lambda: box.json("show", run_id)["status"] == "completed")

    (unchanged,) = project.backtest()
    box.edit("agent.py", "    return order", "    await chidori.sleep(86_400)\n    return order")
    box.edit("echo.py", ".payload)", '.payload + "!")')
    (changed,) = project.backtest()

    assert (unchanged["verdict"], unchanged["first_change"]) == ("same", None)
    assert box.json("show", changed["new"]["run_id"])["output"] == ["quick", "slow", "nobody", "hi!"]


@pytest.mark.slow
def test_what_a_step_or_a_tool_keeps_from_being_tried_is_named(project):
    box = project.box
    box.agent("""
        @chidori.tool
        async def summarize(text):
            return await chidori.prompt(text)

        async def main(input):
            if input["n"] == 1:
                return await summarize("inner")
            return await chidori.prompt(await chidori.step("word", lambda: "be kind"))
    """)
    project.record(1, 2)
    box.edit("agent.py", "kind", "rude")

    summary = box.ctl("backtest", "agent.py", "--label", project.label).stdout
    in_tool, in_step = project.backtest("--rerun", "word", "--model", "echo")

    assert "was not tried" in summary and all(each in summary for each in ("step word", "tool summarize", "1 model"))
    assert in_tool["verdict"] == "needs_tool" and "inside tool summarize did not go to echo" in in_tool["reason"]
    assert in_step["untried"] == [] and box.json("show", in_step["new"]["run_id"])["output"] == "be rude"


@pytest.mark.slow
def test_an_edited_prompt_file_is_tried_and_no_baseline_that_reads_it_is_used(project):
    box = project.box
    box.agent('async def main(input): return await chidori.prompt(open("prompt.txt").read())')
    box.write("prompt.txt", "be kind")
    project.record(1)
    (with_workspace,) = project.record(2, flags=("--workspace", "."))
    box.ctl("export", with_workspace, "--fixture", "runs", "--verbatim")
    box.write("prompt.txt", "be rude")
    box.write("chidori.toml", 'include = ["prompt.txt"]')

    from_project, from_workspace = project.backtest("--baseline")
    fixture = box.json("backtest", "agent.py", "--runs-dir", "runs")

    assert all("{+rude+}" in case["first_change"]["summary"] for case in (from_project, from_workspace, fixture))
    assert from_project["baseline"] is None and "made this change too" in from_project["reason"]
    assert box.json("show", from_workspace["baseline"]["run_id"])["output"] == "<be kind>"


PROGRAM = """
    import json, os, sys, urllib.request

    def post(url, body):
        headers = {"content-type": "application/json", "authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
        return urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()

    def ask(text):
        body = {"model": "house-model", "messages": [{"role": "user", "content": text}], "user": os.urandom(4).hex()}
        reply = json.loads(post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
        return reply["choices"][0]["message"]["content"]

    plan = ask(f"plan {sys.argv[2]}")
    urllib.request.urlopen(sys.argv[1], (plan if sys.argv[2] == "a" else open("prompt.txt").read()).encode())
    open("answer.txt", "w").write(ask(open("prompt.txt").read()))
"""


def test_a_program_under_exec_runs_with_the_files_of_the_folder(project, site):
    box = project.box
    box.write("program.py", PROGRAM)
    box.write("prompt.txt", "be brief")
    box.env["CHIDORI_POLICY"] = str(box.write("rules.toml", site.rule))
    for task in "ab":
        box.ctl(
            "exec",
            "--id",
            f"{project.label[-8:]}{task}",
            "--label",
            project.label,
            "--",
            "python",
            "program.py",
            site.url,
            task,
        )
        box.ctl("export", f"{project.label[-8:]}{task}", "--fixture", "runs", "--verbatim")
    project.asked()

    unchanged = box.lines("backtest", ".", "--runs-dir", "runs")
    box.write("prompt.txt", "be kind")
    changed, stopped = project.backtest(file=".")

    assert [case["verdict"] for case in (*unchanged, changed, stopped)] == ["same", "same", "changed", "needs_tool"]
    assert box.ctl("files", changed["new"]["run_id"], "answer.txt").stdout == "<be kind>"
    assert (project.asked(), len(site.visits)) == (["be kind"], 2) and not (box.project / "answer.txt").exists()
    deleted = box.json("delete", "--label", "chidori.backtest=fixtures", "--dry-run")["deleted"]
    assert {case[run]["run_id"] for case in unchanged for run in ("old", "new")} <= set(deleted)
    assert "leave out --no-isolate" in box.error("backtest", ".", "--label", project.label, "--no-isolate")
