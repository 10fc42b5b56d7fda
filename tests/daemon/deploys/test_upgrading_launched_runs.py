"""`upgrade --to FILE`: a run moves to code that replays it, and otherwise stays as it was."""

import pytest

from support.box import kill, until
from support.live_files import files_with

CHAT = """
    async def main(input):
        history = []
        while (text := (await chidori.wait_signal("msg")).payload) != "bye":
            history.append({"role": "user", "content": f"Customer: {text}"})
            reply = await chidori.respond(history, system="Be brief.")
            history.append({"role": "assistant", "content": reply.text})
        return [message["content"] for message in history[1::2]]
"""


@pytest.fixture
def project(shared_box, tmp_path):
    return shared_box.with_project(tmp_path)


def calls(box, run_id, function):
    return [record for record in box.lines("trace", run_id) if record["function"] == function]


def say(box, run_id, text):
    """Send a message, and wait until the run waits for the next."""
    turns = len(calls(box, run_id, "prompt"))
    box.ctl("signal", run_id, "msg", f'"{text}"')
    until(lambda: len(calls(box, run_id, "wait_signal")) == turns + 2)


def chat(box, run_id, *texts):
    box.agent(CHAT)
    box.ctl("run", "agent.py", "--id", run_id, "--model", "echo", "--detach")
    for text in texts:
        say(box, run_id, text)
    box.ctl("wait", run_id, code=4)


def test_a_conversation_takes_a_new_system_prompt_and_its_fixture_and_forks_replay(project):
    chat(project, "kind", "one", "two")
    project.edit("agent.py", "Be brief.", "Be kind.")
    printed = project.ctl("upgrade", "kind", "--to", "agent.py").stdout
    assert "[1/1] upgraded kind (2 calls reworded)" in printed and printed.count("[-brief") == 1
    assert project.json("upgrade", "kind", "--to", "agent.py")["result"] == "current"
    say(project, "kind", "three")
    project.ctl("signal", "kind", "msg", '"bye"')
    done = project.json("wait", "kind")
    assert done["output"] == ["Customer: one", "Customer: two", "Customer: three"] and done["reworded_calls"] == 2
    prompts = calls(project, "kind", "prompt")
    assert [each["args"]["system"] for each in prompts] == ["Be brief.", "Be brief.", "Be kind."]
    assert prompts[0]["rewordings"][0]["path"] == "args.system"

    project.ctl("export", "kind", "--fixture", "runs", "--verbatim")
    project.ctl("verify", "agent.py", "kind", "--runs-dir", "runs")
    fork = project.json("fork", "kind", "--at", prompts[1]["seq"], "--result", '"given"', code=4)
    assert [each["result"]["content"][0]["text"] for each in calls(project, fork["run_id"], "prompt")] == [
        "Customer: one",
        "given",
    ]


def test_other_texts_need_the_flag_and_a_refused_run_is_untouched(project):
    chat(project, "words", "one")
    until(lambda: project.json("show", "words")["pid"] is None)  # It stays warm for a moment.
    before = project.lines("trace", "words"), project.json("show", "words")
    project.edit("agent.py", "Customer:", "Client:")
    refused = project.json("upgrade", "words", "--to", "agent.py", code=3)
    assert (refused["result"], refused["divergence"]["seq"]) == ("refused", 2)
    checked = project.json("upgrade", "words", "--to", "agent.py", "--reworded", "--dry-run")
    assert [change["path"] for change in checked["rewordings"]] == ["args.messages[0].content"]
    assert (project.lines("trace", "words"), project.json("show", "words")) == before

    project.ctl("upgrade", "words", "--to", "agent.py", "--reworded")
    say(project, "words", "two")
    project.ctl("signal", "words", "msg", '"bye"')
    assert project.json("wait", "words")["output"] == ["Customer: one", "Client: two"]


def test_a_failed_run_goes_on_with_the_fix_and_a_changed_tool_is_refused(project):
    project.agent("""
        @chidori.tool
        def charge(cents):
            effect(cents)

        async def main(input):
            await charge(20)
            return 1 / 0
    """)
    project.ctl("run", "agent.py", "--id", "bug", "--policy", project.policy("tool:charge"), code=1)
    project.edit("agent.py", "1 / 0", "'fixed'")
    project.edit("agent.py", "charge(20)", "charge(21)")
    assert "bug stays as it was" in project.ctl("upgrade", "bug", "--to", "agent.py", "--reworded", code=3).stdout
    project.edit("agent.py", "charge(21)", "charge(20)")
    project.ctl("upgrade", "bug", "--to", "agent.py")
    assert project.json("wait", "bug")["output"] == "fixed" and project.effects() == ["20"]
    assert project.json("upgrade", "bug", "--to", "agent.py", code=1)["reason"] == "it is completed already"
    assert "--to FILE" in project.error("upgrade", "bug", code=2)


@pytest.mark.slow
def test_messages_that_arrive_during_the_check_are_all_answered_and_a_kill_changes_nothing(box):
    chat(box, "r", "one")
    box.edit("agent.py", "Be brief.", "Be kind.")
    box.edit("agent.py", "    history = []\n", "    history = []\n    gate('checking')\n")
    upgrade = box.spawn("chidorictl", "upgrade", "r", "--to", "agent.py")
    box.reach("checking")
    kill(upgrade.pid)
    kill(box.daemon.pid)
    say(box, "r", "two")
    assert box.json("show", "r")["reworded_calls"] == 0

    box.edit("agent.py", "'checking'", "'again'")
    upgrade = box.spawn("chidorictl", "upgrade", "r", "--to", "agent.py")
    box.reach("again")
    say(box, "r", "three")  # The old code answers this, so the new code has one more call to replay.
    box.open("again")
    assert "(3 calls reworded)" in box.finish(upgrade).stdout
    say(box, "r", "four")
    assert [each["args"]["system"] for each in calls(box, "r", "prompt")] == ["Be brief."] * 3 + ["Be kind."]


@pytest.mark.slow
def test_a_script_that_uses_the_gateway_takes_a_new_system_message(box):
    box.allow_gateway()
    script = """
        import json, os, urllib.request
        from kit import effect, gate

        def ask(text):
            messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": text}]
            headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
            body = json.dumps({"model": "echo", "messages": messages}).encode()
            request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
            return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

        print(ask("one"), ask("two"))
        1 / 0
    """
    box.write("agent.py", script)
    box.ctl("run", "agent.py", "--id", "r", "--model", "echo", code=1)
    box.edit("agent.py", "Be brief.", "Be kind.")
    box.edit("agent.py", "1 / 0", "ask('three')")
    assert box.json("upgrade", "r", "--to", "agent.py")["reworded_calls"] == 2
    box.ctl("wait", "r")
    systems = [each["args"]["body"]["messages"][0]["content"] for each in calls(box, "r", "prompt")]
    assert systems == ["Be brief.", "Be brief.", "Be kind."]
    box.ctl("export", "r", "--fixture", "runs", "--verbatim")
    box.ctl("verify", "agent.py", "r", "--runs-dir", "runs")


def test_continue_with_takes_the_file_as_it_is_now(project):
    project.agent("""
        async def main(input):
            if input == "again":
                return "old"
            await chidori.wait_signal("go")
            await chidori.continue_with("again")
    """)
    project.ctl("run", "agent.py", "--id", "newest", code=4)
    project.edit("agent.py", '"old"', '"new"')
    project.ctl("signal", "newest", "go")
    assert project.json("wait", "newest")["output"] == "new"


@pytest.mark.slow
def test_a_run_with_files_and_a_secret_moves_once_its_tool_has_ended(box):
    box.agent("""
        @chidori.tool
        def charge():
            effect("charged")
            gate("charging")

        async def main(input):
            notes = os.path.join(os.environ["CHIDORI_WORKSPACE"], "notes.txt")
            open(notes, "a").write("once")
            await chidori.prompt("Hi", system=f"Be brief. {os.environ['SHOP_TOKEN']}")
            await charge()
            await chidori.wait_signal("go")
            return ["old", open(notes).read()]
    """)
    box.allow("tool:charge")
    box.env["SHOP_TOKEN"] = secret = "kq83hd72jsu4nd91mxo2"
    box.start("--model", "echo", "--env", "SHOP_TOKEN")
    box.reach("charging")
    box.edit("agent.py", "Be brief.", "Be kind.")
    box.edit("agent.py", '"old"', '"new"')
    box.edit("agent.py", "    await charge()", "    effect(await chidori.patched('checked'))\n    await charge()")
    upgrade = box.spawn("chidorictl", "upgrade", "r", "--to", "agent.py")
    until(lambda: "False" in box.effects())
    box.open("charging")
    printed = box.finish(upgrade).stdout
    box.ctl("signal", "r", "go")
    assert box.json("wait", "r")["output"] == ["new", "once"] and box.effects().count("charged") == 1
    assert "1 call reworded" in printed and secret not in printed
    assert files_with(secret, box.home / "store") == []
