"""Six real agents, unchanged and under default settings, against a scripted model.

An agent takes seconds to start, so each has one run that is killed at every turn, and most tests look at that run.
"""

import json
import queue
import re
import shutil
import subprocess
import threading
import time
from itertools import pairwise

import pytest

from real_agents import task
from real_agents.catalog import AGENTS
from real_agents.model import without_cache_marks
from real_agents.user import User
from support import api
from support.box import kill, kill_tree, until

pytestmark = [pytest.mark.real_agents, pytest.mark.timeout(900)]

LAST_TURN = len(task.TURNS) + 1
DAEMON_DIES_IN = 4
START_S = 120
# With the slowest first, the workers finish at about the same time.
SLOWEST = ("aider", "mini-swe-agent", "deepagents", "smolagents")
NAMES = [*SLOWEST, *(name for name in AGENTS if name not in SLOWEST)]


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in NAMES])
def user(request, new_box, tmp_path_factory):
    user = User(new_box(tmp_path_factory.mktemp(request.param)), AGENTS[request.param])
    yield user
    user.close()


@pytest.fixture(scope="module")
def killed(user):
    """The requests of the run `killed`, whose agent dies in every model call and every command."""
    box, arrived = user.box, queue.SimpleQueue()

    def wait_for_the_kill(turn):
        if turn:
            arrived.put((turn, may_reply := threading.Event()))
            may_reply.wait(START_S)

    def when(condition):
        until(lambda: condition() or follower.poll() is not None, START_S)
        assert follower.poll() is None, follower.communicate()[1]

    def in_model_call(turn):
        when(lambda: not arrived.empty())
        asked, may_reply = arrived.get()
        assert asked == turn
        return may_reply

    user.model.before_reply = wait_for_the_kill
    holds = {turn: user.hold(turn) for turn in range(1, LAST_TURN)}
    follower = user.start("--id", "killed")
    try:
        for turn in range(1, LAST_TURN + 1):
            may_reply = in_model_call(turn)
            if turn == DAEMON_DIES_IN:
                kill(box.daemon.pid)
                may_reply.set()
                may_reply = in_model_call(turn)
            kill_tree(box.agent_pid("killed"))
            may_reply.set()
            if turn in holds:
                when(lambda turn=turn: user.is_in_command(turn))
                kill_tree(box.agent_pid("killed"))
                holds[turn].unlink()
    finally:
        user.model.before_reply = lambda turn: None
        for hold in holds.values():
            hold.unlink(missing_ok=True)
    assert task.ANSWER in box.finish(follower).stdout
    return list(user.model.asked)


@pytest.fixture(scope="module")
def checkout(user, killed):
    """Another clone of the project, with the fixture of the run `killed` in it."""
    folder = clone(user, "checkout")
    user.box.ctl("export", "killed", "--fixture", folder / "runs")
    return folder


def clone(user, name):
    subprocess.run(["git", "clone", "--quiet", user.box.project, user.root / name], check=True)
    task.make_venv(user.root / name)
    return user.root / name


def file_of(user, run, path, *flags):
    return user.box.ctl("files", run, path, *flags).stdout


def verify(user, checkout, *more, code=0, env=None):
    """Verify as a CI job would, with no key, no provider and no daemon of the user's."""
    names = [*user.model.env, "CHIDORI_HOME"]
    elsewhere = dict.fromkeys(names, "") | {"CHIDORI_HOME": str(user.root / "unused")} | (env or {})
    asked = len(user.model.requests)
    result = user.box.ctl(
        "verify", checkout, "killed", "--runs-dir", checkout / "runs", *more, code=code, env=elsewhere
    )
    assert len(user.model.requests) == asked
    return result.stderr


def test_it_does_the_task_and_its_patch_is_taken(user):
    user.model.asked.clear()
    result = user.box.finish(user.start("--id", "plain"))
    assert task.ANSWER in result.stdout and "warning " not in result.stderr, result.stderr
    assert [each.turn for each in user.model.asked if each.turn] == list(range(1, LAST_TURN + 1))
    assert re.search(r"Ran 1 test in \S+s(\\+n)+OK", json.dumps(user.model.asked[-1].body))
    user.model.asked.clear()

    patch = user.box.ctl("changes", "plain").stdout
    assert re.findall(r"(?m)^\+\+\+ b/(.*)", patch) == ["NOTES.md", "calc.py", "stamp.txt"]
    assert task.BUG in (user.box.project / "calc.py").read_text()
    folder = clone(user, "applied")
    user.box.ctl("apply", "plain", "--to", folder)
    assert (folder / "NOTES.md").read_text() == f"# Notes\n{task.NOTE}\n"
    subprocess.run([folder / ".venv/bin/python", "-m", "unittest"], cwd=folder, check=True, capture_output=True)


def test_its_requests_read_as_one_conversation(user):
    if "plain" not in [run["run_id"] for run in user.box.lines("ls")]:
        user.box.finish(user.start("--id", "plain"))
        user.model.asked.clear()
    with api.client(user.box) as http:
        chats = api.body_of(http.get("/v1/runs/plain/conversations"))["conversations"]
        longest = max(chats, key=lambda chat: chat["turns"])
        turns = api.body_of(http.get(f"/v1/runs/plain/conversations/{longest['id']}"))["turns"]
    assert len(turns) == LAST_TURN
    assert [turn for turn in turns if task.ANSWER in json.dumps(turn["reply"])] == turns[-1:]
    assert "Ran 1 test" in json.dumps(turns[-1]["said"])


def test_killed_at_every_turn_it_finishes_with_each_edit_made_once(user, killed):
    shown = user.box.json("show", "killed")
    assert shown["restarts"] >= 2 * LAST_TURN - 1
    (warning,) = shown["warnings"]
    assert "sent again after a crash of the daemon" in warning["message"]
    assert file_of(user, "killed", "NOTES.md") == f"# Notes\n{task.NOTE}\n"
    assert task.FIX in file_of(user, "killed", "calc.py")


def test_the_provider_is_asked_again_only_for_the_request_that_died_with_the_daemon(user, killed):
    assert [each.turn for each in killed if each.turn] == sorted([*range(1, LAST_TURN + 1), DAEMON_DIES_IN])
    asides = [json.dumps(each.body) for each in killed if not each.turn]
    assert len(asides) == len(set(asides))


def test_each_later_request_has_the_recorded_history(user, killed):
    histories = [without_cache_marks(user.agent.history(each.body)) for each in killed if each.turn]
    for earlier, later in pairwise(histories):
        assert later[: len(earlier)] == earlier
    stamps = {stamp for each in killed for stamp in re.findall(r"stamp \d+", json.dumps(each.body))}
    assert stamps == {file_of(user, "killed", "stamp.txt").strip()}


def test_its_fixture_verifies_elsewhere_on_another_date(user, checkout):
    # The sandbox cannot move the kernel's clock, but in one of these zones it is always another day.
    zone = "Etc/GMT-14" if time.gmtime().tm_hour >= 11 else "Etc/GMT+12"
    verify(user, checkout, "--env", "TZ", env={"TZ": zone})


def test_a_changed_task_fails_with_a_diff(user, checkout):
    command = user.agent.with_other_task(task.PROMPT.replace("Fix add()", "Break add()"))
    assert "{+Break+}" in verify(user, checkout, "--", *command, code=3)


def test_a_changed_prompt_fails_with_a_diff(user, checkout):
    edited = shutil.copytree(checkout, user.root / "other-prompt", symlinks=True)
    command = [*user.agent.command(task.PROMPT), *user.agent.change_prompt(edited, "Answer in Welsh. ")]
    assert re.search("Welsh|CLAUDE.md|AGENTS.md|CONVENTIONS.md", verify(user, edited, "--", *command, code=3))


def test_a_changed_source_file_fails_with_a_diff(user, checkout):
    edited = shutil.copytree(checkout, user.root / "other-source", symlinks=True)
    (edited / "calc.py").write_text(task.FILES["calc.py"].replace(task.BUG, "return a * b"))
    assert "[---]{+*+}" in verify(user, edited, code=3)
    replayed = user.box.ctl("replay", edited, "killed", "--runs-dir", edited / "runs", code=3).stderr
    assert "{+*+}" in replayed or "M calc.py" in replayed  # Claude Code starts by telling the model git's status.


def test_a_fork_has_the_files_of_its_turn(user, killed):
    box = user.box
    prompts = [each["seq"] for each in box.lines("trace", "killed") if each["function"] == "prompt"]
    turns = [each.turn for each in killed]
    turns.remove(DAEMON_DIES_IN)
    at = prompts[turns.index(4)]
    user.model.asked.clear()
    hold = user.hold(4)
    box.ctl("fork", "killed", "--at", at, "--id", "forked", "--detach")
    until(lambda: user.is_in_command(4), START_S)
    assert task.BUG in file_of(user, "forked", "calc.py")
    hold.unlink()
    box.finish(box.spawn("chidorictl", "wait", "forked"))
    assert [each.turn for each in user.model.asked if each.turn] == list(range(4, LAST_TURN + 1))
    for name in ("NOTES.md", "stamp.txt", "calc.py"):
        assert file_of(user, "forked", name) == file_of(user, "killed", name)
    assert file_of(user, "killed", "stamp.txt").strip() in json.dumps(user.model.asked[-1].body)


def test_trace_shows_its_turns_their_tool_calls_and_their_files(user, killed):
    trace = user.box.ctl("trace", "killed", env={"COLUMNS": "300"}).stdout
    assert trace.count(" prompt") == len(killed) - 1
    assert trace.index("NOTES.md") < trace.index("stamp.txt") < trace.rindex("calc.py")
    for name in ("NOTES.md", "stamp.txt", "calc.py"):
        assert re.search(rf"changed.* {name}", trace)
    if user.agent.tool:
        assert len(re.findall(rf"\b{user.agent.tool}\b", trace)) >= len(task.TURNS)


def test_a_budget_stops_it(user, killed):
    budget = user.box.json("show", "killed")["cost_usd"] / 3
    user.model.asked.clear()
    result = user.box.finish(user.start("--id", "thrifty", "--budget", f"{budget:.6f}"), code=4)
    assert "budget" in result.stderr and len(user.model.asked) < len(killed) / 2
    user.box.ctl("cancel", "thrifty")
