"""Which times a cron expression names, and what a schedule does about those that are due."""

from datetime import datetime
from itertools import takewhile

import pytest

from chidori_journal.errors import Invalid
from chidori_proto.v1 import schedules_pb2 as pb
from chidorid.schedules.rules import decide
from chidorid.schedules.ticks import Ticks

MINUTE, HOUR = 60_000, 3_600_000


def ms(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def between(ticks, from_ms, until_ms):
    return list(takewhile(lambda tick: tick <= until_ms, ticks.after(from_ms)))


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/New_York", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("time", ["0 0", "30 1", "15 2", "0 3", "30 23"])
def test_a_daily_schedule_ticks_once_on_each_day_of_a_year(zone, time):
    ticks = Ticks(f"{time} * * *", zone)
    local = [ticks.local(tick) for tick in between(ticks, ms("2026-12-30T00:00Z"), ms("2028-01-03T00:00Z"))]
    assert [each.timetuple().tm_yday for each in local if each.year == 2027] == list(range(1, 366))


@pytest.mark.parametrize(
    ("cron", "day", "expected"),
    [
        ("30 2 * * *", "2027-03-28", ["03:00:00+02:00"]),
        ("30 2 * * *", "2027-10-31", ["02:30:00+02:00"]),
        ("15 30 2 * * *", "2027-03-28", ["03:00:15+02:00"]),
        ("15 30 2 * * *", "2027-10-31", ["02:30:15+02:00"]),
        ("0 * * * *", "2027-03-28", ["03:00:00+02:00", "04:00:00+02:00"]),
        ("0 * * * *", "2027-10-31", ["02:00:00+01:00", "03:00:00+01:00"]),
        ("*/30 2 * * *", "2027-10-31", ["02:30:00+02:00", "02:00:00+01:00", "02:30:00+01:00"]),
    ],
)
def test_a_set_time_ticks_once_when_the_clocks_change_and_others_follow_real_time(cron, day, expected):
    ticks = Ticks(cron, "Europe/Paris")
    found = between(ticks, ms(f"{day}T00:00Z"), ms(f"{day}T02:00Z"))
    assert [ticks.local(tick).isoformat()[11:] for tick in found] == expected


@pytest.mark.parametrize("day", ["2027-03-28", "2027-10-31"])
@pytest.mark.parametrize("cron", ["30 2 * * *", "0,20,40 1-3 * * *", "*/20 * * * *", "0,20 30 2 * * *", "5 * * * *"])
def test_a_daemon_that_starts_at_any_moment_of_a_clock_change_finds_the_same_ticks(cron, day):
    ticks, first_ms = Ticks(cron, "Europe/Paris"), ms(f"{day}T00:00+02:00")
    last_ms = first_ms + 6 * HOUR
    every = between(ticks, first_ms, last_ms)
    for at_ms in range(first_ms, last_ms, 5 * MINUTE):
        assert between(ticks, at_ms, last_ms) == [tick for tick in every if tick > at_ms]
        assert ticks.latest(first_ms, at_ms) == max((tick for tick in every if tick <= at_ms), default=None)


@pytest.mark.parametrize(
    ("cron", "zone", "cause"),
    [
        ("61 * * * *", "UTC", "bad minute"),
        ("0 3 * *", "UTC", "wrong number of fields"),
        ("0 0 30 2 *", "UTC", "bad day-of-month"),
        ("@daily", "Mars/Olympus", "no time zone 'Mars/Olympus'"),
        ("@daily", "../../etc/passwd", "no time zone"),
        ("@daily", "Europe", "no time zone"),
    ],
)
def test_a_bad_expression_or_zone_is_refused_with_its_cause(cron, zone, cause):
    with pytest.raises(Invalid, match=cause):
        Ticks(cron, zone)


def actions(now_ms, *, busy=False, cron="@hourly", **spec):
    """Carry out the decisions of a schedule that is done until 0, and return each action with its tick in hours."""
    schedule, taken = pb.Schedule(spec=pb.ScheduleSpec(**spec)), []
    while decision := decide(schedule, Ticks(cron, "UTC"), now_ms, unfinished_run_id="r" if busy else ""):
        taken.append((decision.action, decision.tick_ms / HOUR))
        if decision.action in ("wait", "cancel"):
            break
        schedule.done_until_ms = decision.tick_ms
    return taken


def test_missed_ticks_follow_their_rule():
    assert actions(HOUR - 1) == []
    assert actions(HOUR) == [("start", 1)]
    assert actions(3 * HOUR + 2 * MINUTE) == [("skip", 2), ("start", 3)]
    assert actions(3 * HOUR + 2 * MINUTE, missed=pb.MISSED_ALL) == [("start", 1), ("start", 2), ("start", 3)]
    assert actions(3 * HOUR + 2 * MINUTE, missed=pb.MISSED_SKIP) == [("skip", 2), ("skip", 3)]
    assert actions(2 * HOUR + MINUTE, missed=pb.MISSED_SKIP) == [("skip", 1), ("start", 2)]


def test_years_of_missed_seconds_take_two_decisions():
    assert [action for action, _ in actions(100_000 * HOUR, cron="* * * * * *")] == ["skip", "start"]


@pytest.mark.parametrize(
    ("overlap", "action"),
    [(pb.OVERLAP_WAIT, "wait"), (pb.OVERLAP_SKIP, "skip"), (pb.OVERLAP_ALLOW, "start"), (pb.OVERLAP_REPLACE, "cancel")],
)
def test_a_tick_during_the_previous_run_follows_its_rule(overlap, action):
    assert actions(HOUR, busy=True, overlap=overlap) == [(action, 1)]
