"""What an agent writes with `open()` is part of its run: it is there once, whatever is killed."""

import json
import shutil
import textwrap

import pytest

from support import toolchains
from support.box import kill, kill_tree, until

HELPERS = """
import pathlib, subprocess

def append(line, path="log"):
    with open(path, "a") as file:
        print(line, file=file)

def lines(path="log"):
    return pathlib.Path(path).read_text().split()

def stop_at(name):
    subprocess.run({wait!r}.replace("GATE", name), shell=True)
"""


@pytest.fixture
def write_agent(box, gates):
    def write(body, name="agent.py"):
        box.agent(HELPERS.format(wait=gates.wait("GATE")) + textwrap.dedent(body), name)

    box.allow("tool:*")
    return write


def start(box, *args):
    box.start("--workspace", ".", *args)


MIXED = """
    def step():
        append("half")
        stop_at("step")
        append("whole")

    async def main():
        append("main")
        await chidori.step("first", append, "step")
        append("between")
        await chidori.exec("echo command >> log")
        await chidori.workspace.write("log", await chidori.workspace.read("log") + "call\\n")
        append("again")
        await chidori.step("second", step)
        append("last")
        return lines()
"""
ALL_ONCE = ["main", "step", "between", "command", "call", "again", "half", "whole", "last"]


@pytest.mark.parametrize("victim", ["agent", "daemon", "both"])
@pytest.mark.slow
def test_each_write_is_there_once_after_a_kill(box, gates, backend, write_agent, victim):
    write_agent(MIXED)
    start(box)
    gates.reach("step")
    pid = box.agent_pid()
    if victim != "agent":
        kill(box.daemon.pid)
    if victim != "daemon":
        kill_tree(pid)
    box.ctl("daemon", "start")
    gates.open("step")
    assert box.json("wait", "r")["output"] == ALL_ONCE
    assert box.json("show", "r")["epoch"] == (1 if victim == "daemon" else 2)
    assert box.ctl("files", "r", "log").stdout.split() == ALL_ONCE
    assert not (box.project / "log").exists()
    until(lambda: not any((box.home / "copies").iterdir()))


def test_a_call_has_its_own_changes_and_a_fork_has_the_files_of_its_moment(box, gates, write_agent):
    write_agent(MIXED)
    gates.open("step")
    box.ctl("run", "agent.py", "--id", "r", "--workspace", ".")
    added = [line for line in box.ctl("changes", "r", "--seq", 1).stdout.splitlines() if line.startswith("+")]
    assert added == ["+++ b/log", "+step"]
    assert box.json("fork", "r", "--at", 2)["output"] == ALL_ONCE
    box.ctl("apply", "r")
    assert (box.project / "log").read_text().split() == ALL_ONCE


def test_without_a_sandbox_the_agent_still_works_in_its_copy(box, gates, write_agent):
    write_agent(MIXED.replace('await chidori.exec("echo command >> log")', 'append("command")'))
    start(box, "--no-isolate")
    gates.reach("step")
    box.kill_agent()
    gates.open("step")
    assert box.json("wait", "r")["output"] == ALL_ONCE
    assert not (box.project / "log").exists()


def test_what_an_unfinished_step_had_committed_is_rolled_back(box, gates, write_agent):
    write_agent("""
        async def step():
            pathlib.Path(f"attempt-{os.urandom(4).hex()}").touch()
            append("before")
            await chidori.workspace.list(os.urandom(4).hex())
            stop_at("a")

        async def main():
            await chidori.step("step", step)
            return [len(list(pathlib.Path().glob("attempt-*"))), lines()]
    """)
    box.configure(f'runs.replay_grace_s = 0.2\nsandbox.read = ["{gates.folder}"]')
    start(box)
    gates.reach("a")
    box.kill_agent()
    gates.open("a")
    assert box.json("wait", "r")["output"] == [1, ["before"]]
    assert sum(file["path"].startswith("attempt-") for file in box.lines("files", "r")) == 1


def test_a_tools_edit_in_tmp_outlasts_a_long_wait(box, write_agent):
    write_agent("""
        FILE = pathlib.Path(os.environ["TMPDIR"], "checkout")

        @chidori.tool
        def edit() -> None:
            FILE.write_text("fixed")

        async def main():
            FILE.write_text("buggy")
            await edit()
            await chidori.input("Publish?")
            return FILE.read_text()
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    until(lambda: not any((box.home / "copies").iterdir()))
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == "fixed"


def test_a_file_in_tmp_that_grew_too_large_does_not_come_back_as_it_was(box, write_agent):
    write_agent("""
        FILE = os.environ["TMPDIR"] + "/file"

        async def main():
            await chidori.step("write", append, "small", FILE)
            await chidori.step("grow", os.truncate, FILE, 129 * 2**20)
            await chidori.input("Go on?")
            return os.path.exists(FILE)
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    until(lambda: not any((box.home / "copies").iterdir()))
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] is False


def test_what_a_step_wrote_before_its_timeout_is_there_in_a_replay(box, write_agent):
    write_agent("""
        async def endless():
            append("half")
            await asyncio.Event().wait()

        async def main():
            try:
                async with chidori.timeout(4):
                    await chidori.step("endless", endless)
            except TimeoutError:
                append("timeout")
            return await chidori.step("look", list, lines())
    """)
    assert box.json("run", "agent.py", "--id", "r", "--workspace", ".")["output"] == ["half", "timeout"]
    box.ctl("verify", "agent.py", "r")
    assert box.json("fork", "r", "--at", 3)["output"] == ["half", "timeout"]


def test_a_step_that_was_retried_replays_with_the_files_of_its_last_try(box, write_agent):
    write_agent("""
        LOG = os.environ["CHIDORI_WORKSPACE"] + "/log"

        async def flaky():
            append("half", LOG)
            assert os.path.exists("fixed")
            append("whole", LOG)

        async def main():
            await chidori.step("first", int)
            await chidori.step("flaky", flaky)
            return await chidori.step("look", list, lines(LOG))
    """)
    box.ctl("run", "agent.py", "--id", "r", code=1)
    box.write("fixed", "")
    assert box.json("resume", "r", "--retry-failed")["output"] == ["half", "whole"]
    box.ctl("verify", "agent.py", "r")


def test_a_replay_sets_the_tree_and_keeps_open_files_and_writes_made_during_a_wait(box, write_agent):
    write_agent("""
        async def main():
            name = os.urandom(4).hex()
            pathlib.Path(f"own-{name}").write_text("")
            with open("log", "a", buffering=1) as log:
                print(name, file=log)
                await chidori.step("step", append, "step")
                print("after", file=log)
            answer = asyncio.ensure_future(chidori.input("Go on?"))
            await asyncio.sleep(0)
            pathlib.Path("meanwhile").touch()
            await answer
            return [[path.name[4:] for path in pathlib.Path().glob("own-*")], lines(), os.path.exists("meanwhile")]
    """)
    box.ctl("run", "agent.py", "--id", "r", "--workspace", ".", code=4)
    first = box.ctl("files", "r", "log").stdout.split()[0]
    until(lambda: not any((box.home / "copies").iterdir()))
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == [[first], [first, "step", "after"], True]


def test_a_file_that_a_step_has_removed_again_does_not_come_back(box, write_agent):
    write_agent("""
        async def main():
            path = pathlib.Path(os.environ["CHIDORI_WORKSPACE"], "draft")
            await chidori.step("first", int)
            path.touch()
            await chidori.step("remove", path.unlink)
            await chidori.step("third", int)
            await chidori.input("Go on?")
            return path.exists()
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    until(lambda: not any((box.home / "copies").iterdir()))
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] is False
    box.ctl("verify", "agent.py", "r")


def test_concurrent_tasks_append_once_each_on_replay(box, write_agent):
    write_agent("""
        async def task(name):
            for turn in range(3):
                await chidori.prompt(f"{name}{turn}", model="echo")
                append(f"{name}{turn}")

        async def main():
            await asyncio.gather(*map(task, "abc"))
            await chidori.input("Go on?")
            return sorted(lines())
    """)
    box.ctl("run", "agent.py", "--id", "r", "--workspace", ".", code=4)
    until(lambda: not any((box.home / "copies").iterdir()))
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == [f"{name}{turn}" for name in "abc" for turn in range(3)]


def test_writes_through_memory_maps_outlast_a_restart(box, backend, write_agent):
    box.write("mapped", "...")
    write_agent("""
        import mmap, sqlite3, tempfile

        async def main():
            await chidori.step("first", int)
            with open("mapped", "r+b") as file:
                memory = mmap.mmap(file.fileno(), 0)
            await chidori.step("one", memory.write_byte, ord("a"))
            await chidori.step("two", memory.write_byte, ord("b"))
            database = sqlite3.connect(tempfile.gettempdir() + "/db", isolation_level=None, check_same_thread=False)
            database.executescript("pragma journal_mode = wal; create table numbers (n)")
            for n in range(3):
                await chidori.step("add", lambda n: database.execute("insert into numbers values (?)", [n]).rowcount, n)
                await chidori.sleep(0.06)  # A file that has only just changed is read again anyway.
            await chidori.input("Go on?")
            return [lines("mapped"), [n for (n,) in database.execute("select n from numbers")]]
    """)
    box.ctl("run", "agent.py", "--id", "r", "--workspace", ".", code=4)
    until(lambda: not any((box.home / "copies").iterdir()))
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == [["ab."], [0, 1, 2]]


def test_a_step_whose_half_committed_with_another_is_in_doubt(box, gates, write_agent):
    write_agent("""
        def slow():
            append("half")
            stop_at("slow")

        async def main():
            await asyncio.gather(chidori.step("slow", slow), chidori.step("quick", stop_at, "quick"))
    """)
    start(box)
    gates.reach("slow")
    gates.open("quick")
    until(lambda: box.lines("files", "r") and "log" in box.ctl("files", "r").stdout)
    box.kill_agent()
    until(lambda: [(wait["kind"], wait["seq"]) for wait in box.json("show", "r")["waits"]] == [("doubt", 1)])


def test_a_write_that_a_command_or_another_agent_replaces_is_named(box, gates, write_agent):
    write_agent(
        """
        async def main():
            stop_at("child")
            append("child", "shared")
        """,
        "child.py",
    )
    write_agent(f"""
        async def main():
            append("alone")
            command = asyncio.ensure_future(chidori.exec({gates.wait("command") + "; echo command >> log"!r}))
            await asyncio.to_thread(stop_at, "append")
            append("beside")
            await asyncio.to_thread(stop_at, "appended")
            await command
            child = asyncio.ensure_future(chidori.call_agent("child.py"))
            await asyncio.to_thread(stop_at, "parent")
            await chidori.step("step", append, "parent", "shared")
            await asyncio.to_thread(stop_at, "committed")
            await child
    """)
    start(box)
    for waiting, first, then in (("command", "append", "appended"), ("child", "parent", "committed")):
        gates.reach(waiting)
        gates.open(first)
        gates.reach(then)
        gates.open(waiting)
        gates.open(then)
    by_command, by_child = (warning["message"] for warning in box.json("wait", "r")["warnings"])
    assert "'log'" in by_command and "has replaced this agent's" in by_command
    assert "'shared'" in by_child and "has replaced the other" in by_child


def test_a_sub_agent_that_starts_again_does_not_undo_a_later_write(box, gates, write_agent):
    write_agent(
        """
        async def main():
            append("child")
            await chidori.step("wait", stop_at, "child")
        """,
        "child.py",
    )
    write_agent("""
        async def main():
            child = asyncio.ensure_future(chidori.call_agent("child.py"))
            await asyncio.to_thread(stop_at, "parent")
            await chidori.exec("echo parent >> log")
            await asyncio.to_thread(stop_at, "written")
            await child
            return lines()
    """)
    start(box)
    gates.reach("child")
    gates.open("parent")
    gates.reach("written")
    box.kill_agent("r-op1-agent")
    gates.open("child")
    gates.open("written")
    ended = box.json("wait", "r")
    assert (ended["output"], ended["warnings"]) == (["child", "parent"], [])


def test_a_sub_agent_shares_the_files_and_replays_them(box, gates, write_agent):
    write_agent(
        """
        async def main():
            append("child")
            await chidori.exec("echo command >> log")
            append("later")
            stop_at("child")
        """,
        "child.py",
    )
    write_agent("""
        async def main():
            append("parent")
            await chidori.call_agent("child.py")
            append("end")
            return lines()
    """)
    start(box)
    gates.reach("child")
    box.kill_agent("r-op1-agent")
    box.kill_agent()
    gates.open("child")
    assert box.json("wait", "r")["output"] == ["parent", "child", "command", "later", "end"]


def test_the_agent_sees_what_a_command_installed_into_an_ignored_folder(box, write_agent):
    toolchains.require("bwrap")
    box.write(".gitignore", "vendor/\n")
    box.write("vendor/lib/old", "old")
    write_agent("""
        def state():
            return {path.name: path.read_text() for path in pathlib.Path("vendor/lib").iterdir()}

        async def main():
            before = [state(), os.path.exists("vendor/lib/new")]
            await chidori.exec("printf new > vendor/lib/new; rm vendor/lib/old")
            await chidori.step("write", pathlib.Path("vendor/lib/own").write_text, "own")
            live = await chidori.step("look", state)
            await chidori.input("Go on?")
            return [before, live, state()]
    """)
    box.ctl("run", "agent.py", "--id", "r", "--workspace", ".", code=4)
    until(lambda: not any((box.home / "copies").iterdir()))
    box.ctl("answer", "r", "yes")
    after = {"new": "new", "own": "own"}
    assert box.json("wait", "r")["output"] == [[{"old": "old"}, False], after, after]
    assert [path.name for path in (box.project / "vendor/lib").iterdir()] == ["old"]


def test_a_folder_that_is_deleted_under_the_agent_loses_no_file(box, gates, write_agent):
    box.write("kept", "kept")
    write_agent("""
        async def main():
            await chidori.step("wait", stop_at, "a")
            return lines("kept")
    """)
    start(box)
    gates.reach("a")
    shutil.rmtree((box.home / "copies").rename(box.home / "deleted"))
    gates.open("a")
    assert box.json("wait", "r")["output"] == ["kept"]


def test_a_link_that_replaces_a_folder_is_never_followed(box, write_agent, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "secret").write_text("not for the agent")
    box.write("folder/file", "")
    write_agent(f"""
        async def main():
            written = asyncio.ensure_future(chidori.exec("echo x > folder/file"))
            await asyncio.sleep(0)
            subprocess.run("rm -r folder; ln -s {outside} folder", shell=True)
            await written
    """)
    box.ctl("run", "agent.py", "--id", "r", "--workspace", ".")
    assert [path.name for path in outside.iterdir()] == ["secret"]
    assert "secret" not in box.ctl("files", "r").stdout


def test_files_left_in_the_home_folder_and_hidden_key_files_are_named(box):
    box.write(".env", "KEY=1")
    box.write("script.sh", "echo result > ~/report.txt; echo x > ~/.cache; cat .env || echo refused")
    shown = box.json("run", "script.sh", "--id", "r")
    assert shown["output"] == "refused\n"
    hidden, left = (warning["message"] for warning in box.json("show", "r")["warnings"])
    assert ".env" in hidden and "report.txt" in left and ".cache" not in left
    assert box.ctl("files", "r", "/tmp/chidori-home/report.txt").stdout == "result\n"


def test_a_refused_write_that_the_agent_carries_on_from_is_named(box):
    toolchains.require("bwrap")
    box.write("script.sh", "echo fixed > fix.txt; echo done")
    box.ctl("run", "script.sh", "--id", "r")
    (warning,) = box.json("show", "r")["warnings"]
    assert "fix.txt" in warning["message"] and "--workspace" in warning["message"]


def test_the_policy_holds_for_open_too(box):
    box.write("script.sh", "echo x > $1 && echo written || echo refused")
    assert box.json("run", "script.sh", "--workspace", ".", "--untrusted", "--", "a")["output"] == "refused\n"
    rule = '[[rule]]\ntarget = "workspace:write"\nargs.path = { under = "docs" }\ndecision = "deny"\n'
    box.write("docs/page", "")
    args = ("run", "script.sh", "--workspace", ".", "--policy", box.write("policy.toml", rule))
    assert box.json(*args, "--", "a")["output"] == "written\n"
    assert "may not write 'docs/page'" in json.dumps(box.json(*args, "--", "docs/page", code=1))


def test_an_agent_that_fills_its_workspace_fails_at_the_limit(box):
    box.configure("sandbox.workspace_mb = 20")
    box.write("script.sh", "for n in $(seq 40); do head -c 1000000 /dev/zero > f$n; done; sleep 60")
    assert "sandbox.workspace_mb = 20" in box.ctl("run", "script.sh", "--workspace", ".", code=1).stderr


def test_a_replay_compares_the_files_and_touches_none_of_the_users(box, write_agent):
    box.write("log", "start\n")
    write_agent("""
        async def main():
            append("early")
            await chidori.step("step", append, "step")
            append("late")
    """)
    box.ctl("run", "agent.py", "--id", "r", "--workspace", ".")
    box.ctl("replay", "agent.py", "r")
    for word in ("early", "late"):
        box.edit("agent.py", f'"{word}"', '"changed"')
        divergence = box.json("replay", "agent.py", "r", code=3)["divergence"]
        assert divergence["kind"] == "changed_file" and word in divergence["recorded"]
        box.edit("agent.py", '"changed"', f'"{word}"')
    assert (box.project / "log").read_text() == "start\n"


SCRIPT = """
    import json, os, subprocess, urllib.request

    def ask(text):
        body = json.dumps({"model": "echo", "messages": [{"role": "user", "content": text}]}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(urllib.request.Request(url, body, headers))

    for command in COMMANDS:
        ask(command)
        subprocess.run(command, shell=True)
"""


def test_a_program_with_no_sdk_reruns_its_commands_on_the_recorded_files(box, gates):
    box.allow_gateway()
    commands = ["echo one >> log; mktemp -p . file.XXXX", "echo two >> log", f"echo three >> log; {gates.wait('a')}"]
    box.write("agent.py", SCRIPT.replace("COMMANDS", repr(commands)))
    start(box)
    gates.reach("a")
    recorded = box.lines("files", "r")
    box.kill_agent()
    gates.open("a")
    box.ctl("wait", "r")
    assert box.ctl("files", "r", "log").stdout.split() == ["one", "two", "three"]
    assert [file["path"] for file in box.lines("files", "r")] == [file["path"] for file in recorded]
    assert "+two" in box.ctl("changes", "r", "--seq", 2).stdout
