"""A launched run keeps to its recorded source, until someone resumes it on code that replays."""

import shutil

import pytest

from support.box import is_alive, until

ASKS = """
    import helpers.text

    async def main(input):
        effect(f"pid {host_pid()}")
        draft = await chidori.step("draft", helpers.text.draft, "topic")
        try:
            answer = await chidori.input("Publish?", choices=["yes", "no"], details=draft)
        finally:
            effect("finally")
        return [draft, answer, helpers.text.VERSION]
"""


def paused_run(box):
    box.write("helpers/__init__.py", "")
    box.write("helpers/text.py", 'VERSION = 1\ndef draft(topic): return f"on {topic}"\n')
    box.agent(ASKS)
    return box.json("run", "agent.py", "--id", "r", code=4)


@pytest.mark.usefixtures("with_and_without_sandbox")
def test_a_paused_run_holds_no_process_and_starts_again_on_the_answer(box):
    assert paused_run(box)["site"] == "agent.py:11"
    (started,) = box.effects()
    until(lambda: not is_alive(int(started.split()[1])))
    waiting = box.json("inbox")
    assert (waiting["run_id"], waiting["seq"], waiting["prompt"], waiting["details"]) == (
        "r",
        2,
        "Publish?",
        "on topic",
    )
    assert "one of: yes, no" in box.error("answer", "r", "maybe")
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == ["on topic", "yes", 1]
    assert box.effects().count("finally") == 1
    assert box.lines("inbox") == []
    assert "no open question" in box.error("answer", "r", "no")


def test_an_answer_runs_the_recorded_source_whatever_was_deployed(box):
    paused_run(box)
    box.edit("agent.py", "Publish?", "Ship?")
    shutil.rmtree(box.project / "helpers")
    shutil.rmtree(box.home / "sources")
    box.ctl("daemon", "restart")
    box.ctl("answer", "r", "no")
    assert box.json("wait", "r")["output"] == ["on topic", "no", 1]


def test_an_incompatible_edit_parks_the_run_and_the_old_code_resumes_it(box):
    commit = paused_run(box)["source_commit"]
    box.edit("agent.py", '"topic"', '"other topic"')
    assert "agent.py" in box.error("resume", "r")
    diverged = box.json("resume", "r", "--allow-source-change", code=3)
    assert diverged["status"] == "diverged" and diverged["source_commit"] == commit
    assert diverged["divergence"] | {"summary": ""} == {
        "diff": "[-topic-]{+other topic+}",
        "hint": "",
        "kind": "changed_call",
        "seq": 1,
        "summary": "",
        "path": "args.args[0]",
        "recorded": '"topic"',
        "issued": '"other topic"',
        "site": "agent.py:9",
    }
    box.edit("agent.py", '"other topic"', '"topic"')
    box.ctl("resume", "r", code=4)
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == ["on topic", "yes", 1]


def test_a_compatible_edit_is_pinned_once_it_has_replayed(box):
    commit = paused_run(box)["source_commit"]
    box.edit("helpers/text.py", "VERSION = 1", "VERSION = 2")
    assert "helpers/text.py" in box.error("resume", "r")
    assert box.json("resume", "r", "--allow-source-change", code=4)["source_commit"] != commit
    box.edit("helpers/text.py", "VERSION = 2", "VERSION = 3")
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"][2] == 2


def test_lax_replay_lets_changed_args_through_and_says_so(box):
    paused_run(box)
    box.edit("agent.py", '"topic"', '"other topic"')
    box.ctl("resume", "r", "--allow-source-change", code=4, env={"CHIDORI_REPLAY_LAX": "1"})
    box.ctl("answer", "r", "yes")
    result = box.json("wait", "r")
    assert result["output"][0] == "on topic"
    (warning,) = result["warnings"]
    assert '"other topic"' in warning["message"]


def test_a_bug_is_fixed_without_running_finished_steps_again(box):
    box.agent("""
        async def main(input):
            await chidori.step("pay", effect, "paid")
            return input["missing"]
    """)
    failed = box.json("run", "agent.py", "--id", "r", code=1)
    assert (failed["error_type"], failed["site"]) == ("KeyError", "agent.py:7")
    box.edit("agent.py", 'input["missing"]', '"fixed"')
    assert 'input["missing"]' in box.ctl("show", "r").stdout
    assert box.json("resume", "r", "--allow-source-change")["output"] == "fixed"
    assert box.effects() == ["paid"]


def test_pinned_code_finds_its_data_files_and_dynamic_imports(box):
    box.write("app/data.txt", "data")
    box.write("app/plugin.py", "NAME = 'plugin'")
    box.write("app/space/inner.py", "from . import sibling")
    box.write("app/space/sibling.py", "NAME = 'pinned'")
    box.write("app/kit.py", "effect = first_time = gate = host_pid = None")
    box.agent(
        """
        import importlib, pathlib
        from space import inner

        async def main(input):
            await chidori.input("Go?")
            data = (pathlib.Path(__file__).parent / "data.txt").read_text()
            return [data, importlib.import_module("plugin").NAME, inner.sibling.NAME, os.getcwd()]
        """,
        "app/agent.py",
    )
    box.ctl("run", "app/agent.py", "--id", "r", code=4)
    box.edit("app/space/sibling.py", "pinned", "deployed")
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == ["data", "plugin", "pinned", str(box.project)]


def test_an_error_in_a_prompt_is_the_same_when_replayed_from_another_folder(box):
    box.allow("tool:read")
    box.agent("""
        @chidori.tool
        def read(name: str) -> str:
            return open(os.path.abspath(name)).read()

        async def main(input):
            try:
                await read("missing.txt")
            except FileNotFoundError as error:
                reply = await chidori.prompt(f"The tool said: {error}", model="echo")
            await chidori.input("Go?")
            return reply
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    recorded_in, box.project = box.project, box.project.rename(box.project.with_name("moved"))
    box.allow("tool:read")
    process = box.spawn("python", "agent.py", "--id", "r")
    until(lambda: not box.json("show", "r")["launched"])
    box.ctl("answer", "r", "yes")
    assert f"{recorded_in}/missing.txt" in box.finish(process).stdout
