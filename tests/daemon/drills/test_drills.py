"""Drills, through `chidorictl drill` and the pytest plugin."""

import json
import re

import pytest

from support import toolchains
from support.box import allowing

pytestmark = [pytest.mark.slow, pytest.mark.needs(*toolchains.FOR_GATEWAY)]

ONLY_STEPS = ("--skip", "order", "--skip", "files")


@pytest.fixture
def box(shared_box, tmp_path):
    return shared_box.with_project(tmp_path)


def record(box, request, *flags):
    """Run `agent.py` under an id that no other test on the shared daemon has, and return the id."""
    run_id = request.node.name.replace("_", "-")[:60]
    box.ctl("run", "agent.py", "--id", run_id, "--model", "echo", *flags)
    return run_id


def line_of(box, text, name="agent.py"):
    (number,) = [n for n, line in enumerate((box.project / name).read_text().splitlines(), 1) if text in line]
    return f"{name}:{number}"


def found(report):
    return [(fault["cause"], fault["after"]["seq"], fault["site"]) for fault in report["faults"]]


def test_a_sound_agent_passes_and_nothing_takes_effect(box, request, site):
    box.write("notes.txt", "read in a step")
    site.pages["/page"] = lambda page: page.reply(b"hello")
    box.agent(f"""
        import time, urllib.request
        from pathlib import Path

        @chidori.tool
        def charge():
            effect("charged")

        def fetch(unrecorded):
            Path(os.environ["CHIDORI_WORKSPACE"], "log").write_text(str(time.time_ns()))
            return urllib.request.urlopen("{site.url}/page?" + (str(time.time_ns()) if unrecorded else "")).read()

        async def ask(question):
            return await chidori.prompt(question or str(time.time_ns()))

        async def main():
            notes = await chidori.step("read", Path("notes.txt").read_text)
            page = await chidori.step("fetch", fetch, False)
            await chidori.step("fetch anew", fetch, True)
            await charge()
            asked = await asyncio.gather(chidori.step("ask", ask, "why"), chidori.step("stray", ask, ""))
            stamp = await chidori.step("stamp", time.time_ns)
            log = Path(os.environ["CHIDORI_WORKSPACE"], "log").read_text()
            return await chidori.prompt(str([notes, page, asked, stamp, log, sorted({{"a", "b"}}), list({{2, 1}})]))
    """)
    run_id = record(box, request, "--policy", box.write("policy.toml", site.rule + allowing("tool:charge")))
    trace, requests = box.lines("trace", run_id), len(site.visits)

    report = box.json("drill", "agent.py", run_id, "--repeats", "1")
    assert (report["status"], report["positions"], report["left_out"]) == ("passed", len(trace) + 1, [])
    assert [(each["call"], each["site"]) for each in report["waits"]] == [
        ('tool "charge"', line_of(box, "await charge"))
    ]
    assert sorted(re.search('step "(.*?)"', note)[1] for note in report["notes"]) == ["fetch anew", "stamp", "stray"]
    assert (box.effects(), len(site.visits), box.lines("trace", run_id)) == (["charged"], requests, trace)


def test_the_step_that_changes_a_global_is_named_even_if_only_another_step_reads_it(box, request):
    box.agent("""
        state = {}

        def connect():
            state["token"] = "t-1"

        async def main():
            await chidori.step("before", int)
            await chidori.step("connect", connect)
            await chidori.prompt("between")
            return await chidori.step("query", lambda: state.get("token", "anonymous"))
    """)
    run_id = record(box, request)
    box.ctl("verify", "agent.py", run_id)
    printed = box.ctl("drill", "agent.py", run_id, *ONLY_STEPS, code=3).stdout
    site = line_of(box, ", connect)")
    assert f'after      seq 2, step "connect"\nwhere      {site}' in printed
    assert 'then returns "anonymous"' in printed and 'with no crash, it returns "t-1"' in printed
    assert "diverges   after seq 2 to 3\n" in printed + "\n"


def test_a_long_run_is_sampled_and_the_step_at_fault_is_still_found(box, request):
    box.agent("""
        seen = []

        def work(number):
            if number == 21:
                seen.append(number)

        async def main():
            for number in range(1, 33):
                await chidori.step("work", work, number)
            return await chidori.prompt(f"saw {seen}")
    """)
    run_id = record(box, request)
    report = box.json("drill", "agent.py", run_id, "--sample", "2", "--seed", "7", *ONLY_STEPS, code=3)
    assert found(report) == [("lost_state", 21, line_of(box, '"work"'))]
    assert report["faults"][0]["divergence"]["site"] == line_of(box, "saw")
    diverging, left_out = {each["seq"] for each in report["diverges_after"]}, set(report["left_out"])
    assert report["seed"] == 7 and 20 not in left_out and len(left_out) > 20
    assert min(diverging) == 21 and diverging | left_out >= set(range(21, 34))


def test_a_set_and_a_file_are_caught_though_the_run_verifies(box, request):
    box.write("tone.txt", "kind")
    box.write("pinned.txt", "in the source")
    box.write("chidori.toml", 'include = ["pinned.txt"]')
    box.agent("""
        async def main():
            await chidori.prompt(open("pinned.txt").read())
            topics = ", ".join({"cats", "dogs"})
            harmless = sorted({"a", "b"})
            await chidori.prompt(f"{topics} {harmless}")
            await chidori.prompt(open("tone.txt").read())
    """)
    run_id = record(box, request)
    report = box.json("drill", "agent.py", run_id, "--repeats", "1", code=3)
    assert found(report) == [("set_order", 2, line_of(box, "cats")), ("outside_file", 3, line_of(box, "tone"))]
    assert [each["seq"] for each in report["diverges_after"]] == [2, 3]
    assert "no check 'all'" in box.error("drill", "agent.py", run_id, "--skip", "all")


def test_a_program_with_no_sdk_is_drilled_by_the_rules_of_a_resume(box):
    program = """
        import json, os, time, urllib.request

        def ask(messages):
            body = json.dumps({"model": "echo", "messages": messages}).encode()
            headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            reply = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
            return reply["choices"][0]["message"]

        tools = tuple({"grep", "sed"})
        messages = [{"role": "user", "content": f"Use {tools}, and run:\\n```sh\\ndate\\n```"}]
        messages += [ask(messages), {"role": "user", "content": f"the command has printed {time.monotonic_ns()}"}]
        ask(messages)
    """
    box.write("program.py", program)
    box.ctl("exec", "--id", "drilled-program", "--", "python", "program.py")
    report = box.json("drill", ".", "drilled-program", "--repeats", "1", code=3)
    assert found(report) == [("set_order", 1, line_of(box, "grep", "program.py"))]


def test_the_pytest_plugin_records_and_drills_a_function(box):
    box.write(
        "test_it.py",
        """
        from chidori_client import chidori

        calls = []

        async def sound(input):
            return await chidori.input("Go on?") + await chidori.step("upper", str.upper, input)

        async def forgetful():
            await chidori.step("count", lambda: calls.append(1))
            return len(calls)

        def test_sound(chidori_drill):
            assert chidori_drill(sound, "a", answers=["yes"], skip=["order"])["positions"] == 3

        def test_forgetful(chidori_drill):
            chidori_drill(forgetful)
        """,
    )
    printed = box.finish(box.spawn("python", "-m", "pytest", "-q", "--chidori-record"), code=1).stdout
    assert "1 failed, 1 passed" in printed and f"where      {line_of(box, 'append', 'test_it.py')}" in printed
    assert json.loads((box.project / "recordings/test_it/test_sound-drill/output.json").read_text()) == "yesA"
