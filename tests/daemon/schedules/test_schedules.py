"""Schedules on a real daemon."""

from datetime import datetime
from itertools import pairwise

import pytest

from support.box import kill, until

EACH_SECOND = ("--cron", "* * * * * *")
LEAP_DAY = ("--cron", "0 0 29 2 *")


def runs_of(box, name):
    return sorted(each["run_id"] for each in box.lines("ls", "--label", f"schedule={name}"))


def schedule(box, name):
    return next(each for each in box.lines("schedule", "ls") if each["name"] == name)


def test_each_tick_has_one_run_although_the_daemon_is_killed(box):
    box.ctl("schedule", "add", "s", "--agent", "job", *EACH_SECOND, "--overlap", "allow", "--missed", "all")
    for count in (1, 3, 5):
        until(lambda count=count: len(runs_of(box, "s")) >= count)
        kill(box.daemon.pid)
    box.ctl("schedule", "pause", "s")
    ticks = [datetime.fromisoformat(run_id.removeprefix("s-")) for run_id in runs_of(box, "s")]
    assert {(later - earlier).total_seconds() for earlier, later in pairwise(ticks)} == {1}
    assert schedule(box, "s")["skipped_tick_at"] is None


def test_a_schedule_runs_its_stored_source_with_the_tick_and_can_be_replaced(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent('async def main(input): return ["first", input]')
    add = ("schedule", "add", "stored", "agent.py", *LEAP_DAY, "--tz", "Asia/Tokyo", "-i", "n=1", "--tick-as", "day")
    assert box.json(*add)["next_tick_at"].endswith("-02-28T15:00:00.000Z")
    box.ctl(*add)
    box.edit("agent.py", '"first"', '"second"')
    word, input = box.json("schedule", "run", "stored")["output"]
    assert (word, input["n"], input["day"][-6:]) == ("first", 1, "+09:00")
    assert "--replace" in box.error(*add)
    box.ctl(*add, "--replace")
    assert box.json("schedule", "run", "stored")["output"][0] == "second"
    box.ctl("schedule", "rm", "stored")
    assert "no schedule 'stored'" in box.error("schedule", "run", "stored")
    assert len(runs_of(box, "stored")) == 2


def test_a_tick_waits_for_the_previous_run_or_replaces_it(shared_box):
    box, add = shared_box, ("schedule", "add", "overlapping", "--agent", "nobody", *EACH_SECOND)
    box.ctl(*add)
    try:
        held_by = until(lambda: schedule(box, "overlapping")["held_by"])
        (first,) = runs_of(box, "overlapping")
        assert held_by == f"run {first} has not finished" and held_by in box.ctl("schedule", "ls").stdout
        extra = box.json("schedule", "run", "overlapping", "--detach")["run_id"]
        box.ctl("cancel", extra)  # The end of a later run must not let a tick overlap the first.
        box.ctl(*add, "--overlap", "skip", "--replace")
        until(lambda: schedule(box, "overlapping")["skip_reason"] == f"run {first} had not finished")
        box.ctl(*add, "--overlap", "replace", "--replace")
        until(lambda: len(runs_of(box, "overlapping")) > 2)
        assert box.json("show", first)["status"] == "cancelled"
    finally:
        box.ctl("schedule", "rm", "overlapping")


def test_a_schedules_runs_have_its_queue_key_and_priority(shared_box):
    place = "--queue", "default", "--key", "reports", "--priority", "-5"
    shared_box.ctl("schedule", "add", "placed", "--agent", "nobody", *LEAP_DAY, *place)
    run = shared_box.json("schedule", "run", "placed", "--detach")
    assert (run["queue"], run["key"], run["priority"]) == ("default", "reports", -5)
    shared_box.ctl("schedule", "rm", "placed")
    shared_box.ctl("cancel", run["run_id"])


def test_a_schedule_that_could_never_start_a_run_is_refused(shared_box, tmp_path):
    box, key = shared_box.with_project(tmp_path), "sk-live-4eC39HqLyjWDarjtT1zdp7dc"
    box.agent("async def main(input): return input")

    def refusal(*flags, name="bad"):
        return box.error("schedule", "add", name, "agent.py", *flags, env={"SHOP_KEY": key})

    assert "'0 25 * * *' is not valid: bad hour" in refusal("--cron", "0 25 * * *")
    assert "no time zone 'Paris'" in refusal(*LEAP_DAY, "--tz", "Paris")
    assert "letters, digits" in refusal(*LEAP_DAY, name="a/b")
    assert "nowhere" in refusal(*LEAP_DAY, "--model", "nowhere:model")
    assert "there is no queue 'nightly'" in refusal(*LEAP_DAY, "--queue", "nightly")
    assert "an object" in refusal(*LEAP_DAY, "--input", "[1]", "--tick-as", "day")
    assert "pass it with --env" in refusal(*LEAP_DAY, "--env", "SHOP_KEY", "-i", f"key={key}")
    assert "bad" not in [each["name"] for each in box.lines("schedule", "ls")]


@pytest.mark.slow
def test_a_restored_schedule_is_paused_and_no_value_of_env_is_stored(box):
    key = box.env["SHOP_KEY"] = "sk-live-4eC39HqLyjWDarjtT1zdp7dc"
    box.agent('async def main(): return len(os.environ["SHOP_KEY"])')
    box.ctl("schedule", "add", "s", "agent.py", *LEAP_DAY, "--env", "SHOP_KEY")
    box.ctl("backup", "copy")
    assert key.encode() not in (box.home / "store/data.mdb").read_bytes()
    box.ctl("daemon", "stop")
    box.ctl("restore", "copy")
    assert "restored" in schedule(box, "s")["pause_reason"]
    assert not box.json("schedule", "resume", "s")["paused"]
    assert box.json("schedule", "run", "s")["output"] == len(key)
