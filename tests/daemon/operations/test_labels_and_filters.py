"""Labels find runs, and a command with a filter acts on exactly the runs that match."""

import asyncio
import secrets

import pytest

from chidori_client import InvalidCall, chidori


@pytest.fixture
def project(shared_box, tmp_path):
    return shared_box.with_project(tmp_path)


def queue(box, agent, *labels):
    """Start a run that stays pending, since no worker serves its agent."""
    flags = [word for label in labels for word in ("--label", label)]
    return box.json("run", "--agent", agent, "--detach", *flags)["run_id"]


def ids(lines):
    return [line["run_id"] for line in lines]


def test_a_filter_chooses_the_runs_to_list_count_and_cancel(project):
    agent, team = secrets.token_hex(4), f"team={secrets.token_hex(4)}"
    gold, plain = queue(project, agent, team, "tier=gold"), queue(project, agent, team)
    other = queue(project, agent + "-other", team, "tier=gold")

    assert ids(project.lines("ls", "--label", team, "--since", "1h")) == [other, plain, gold]
    assert ids(project.lines("ls", "--label", "tier=gold", "--agent", agent)) == [gold]
    assert f"{team} tier=gold" in project.ctl("ls", "--label", team).stdout
    assert f"{team} tier=gold" in project.ctl("show", gold).stdout

    assert ids(project.lines("cancel", "--agent", agent, "--dry-run")) == [gold, plain]
    assert project.json("stats", "--label", team)["by_status"] == {"pending": 3}
    assert ids(project.lines("cancel", "--agent", agent)) == [gold, plain]
    assert project.json("stats", "--label", team)["by_status"] == {"cancelled": 2, "pending": 1}
    assert project.lines("cancel", "--label", team, "--status", "cancelled") == []
    assert ids(project.lines("cancel", "--label", team)) == [other]


@pytest.mark.parametrize("command", ["cancel", "resume", "delete"])
def test_a_command_with_no_run_and_no_filter_is_refused(project, command):
    assert "give either a RUN" in project.error(command, code=2)
    assert "give either a RUN" in project.error(command, "", code=2)
    assert "--agent is empty" in project.error(command, "--agent", "", "--since", "1d", code=2)
    assert "key=value" in project.error(command, "--label", "customer=", code=2)


def test_labels_outside_the_limits_are_refused(project):
    start = ("run", "--agent", "nobody", "--detach")
    assert "cannot be a label's key" in project.error(*start, "--label", "a b=c")
    assert "1 to 256 characters" in project.error(*start, "--label", "a=" + "x" * 257)
    assert "32 labels at most" in project.error(*start, *(f"--label=k{n}=v" for n in range(33)))


def test_a_label_cannot_hold_a_secret(project):
    project.agent("async def main(): pass")
    key = "sk-" + secrets.token_hex(20)
    message = project.error("run", "agent.py", "--env", "MY_API_KEY", "--label", f"key={key}", env={"MY_API_KEY": key})
    assert "holds a secret" in message and key not in message


def test_a_run_labels_itself_with_or_without_await_and_a_refused_label_changes_nothing(attached):
    async def main():
        await chidori.label({"app/tier": "gold"}, customer=7, stage="new")
        for labels in ({"ok": "yes", "empty": ""}, {"token": attached.box.token}):
            with pytest.raises(InvalidCall):
                await chidori.label(labels)
        await asyncio.to_thread(chidori.label, threaded=True)
        chidori.label(stage=None)
        await chidori.now()
        chidori.label(last="unawaited")

    attached.run(main)
    attached.replay(main)
    labels = {"app/tier": "gold", "customer": "7", "threaded": "true", "last": "unawaited"}
    assert attached.get().run.labels == labels
    assert ["holds a secret" in warning for warning in attached.warnings()] == [False, True]
    assert attached.box.token not in str(attached.records())


def test_a_filter_resumes_failed_runs_only_when_asked_to_retry(project):
    team = f"team={secrets.token_hex(4)}"
    project.agent("async def main(): assert not first_time('try')")
    failed = project.json("run", "agent.py", "--label", team, code=1)["run_id"]
    assert project.lines("resume", "--label", team) == []
    assert ids(project.lines("resume", "--label", team, "--retry-failed")) == [failed]
    assert project.json("wait", failed)["status"] == "completed"
