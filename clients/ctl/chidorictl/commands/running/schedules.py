"""`chidorictl schedule`, which starts runs at the times of a cron expression."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from chidori_common.views import service, wording
from chidori_proto.v1 import schedules_pb2 as pb
from chidori_proto.v1.common_pb2 import Terms
from chidorictl.arguments.options import Arguments, Detach, Env, Input, Json, Labels, Model, parse_labels, text
from chidorictl.arguments.policy_flags import takes_policy_flags, with_defaults
from chidorictl.arguments.queue_flags import Key, Priority, Queue
from chidorictl.commands.running.starting import require_file_or_agent, start_request
from chidorictl.exits import Exit
from chidorictl.follow import announce_and_follow
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json, show_table

app = typer.Typer(help="Start runs at set times.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, Argument(metavar="NAME", callback=text, help="The schedule's name.")]


class Overlap(StrEnum):
    """What a tick does while the previous run is unfinished."""

    WAIT = "wait"
    SKIP = "skip"
    ALLOW = "allow"
    REPLACE = "replace"


class Missed(StrEnum):
    """Which of the ticks that could not start on time get a run."""

    LATEST = "latest"
    ALL = "all"
    SKIP = "skip"


@app.command()
@takes_policy_flags
def add(
    name: Name,
    file: Annotated[Path | None, Argument(metavar="FILE", help="The agent. Its source is stored as it is now.")] = None,
    arguments: Arguments = None,
    *,
    cron: Annotated[str, Option(metavar="EXPRESSION", callback=text, help='When, as in "0 3 * * *".')],
    tz: Annotated[str, Option(metavar="ZONE", callback=text, help="The time zone of --cron.")] = "UTC",
    agent: Annotated[
        str,
        Option(
            metavar="NAME", callback=text, help="In place of FILE: an agent that is deployed, or that workers serve."
        ),
    ] = "",
    version: Annotated[str, Option(metavar="V", callback=text, help="With --agent: the workers' version.")] = "",
    overlap: Annotated[Overlap, Option(metavar="|".join(Overlap), help=Overlap.__doc__)] = Overlap.WAIT,
    missed: Annotated[Missed, Option(metavar="|".join(Missed), help=Missed.__doc__)] = Missed.LATEST,
    input: Input = None,
    tick_as: Annotated[
        str, Option(metavar="KEY", callback=text, help="Put the tick's time into each run's input, under this key.")
    ] = "",
    label: Labels = None,
    queue: Queue = None,
    key: Key = None,
    priority: Priority = 0,
    model: Model = "",
    env: Env = None,
    replace: Annotated[bool, Option("--replace", help="Change the schedule if it exists.")] = False,
    json: Json = False,
    run_policy: Terms,
) -> None:
    """Start one run at each time that --cron names."""
    require_file_or_agent(file, agent, version, env)
    start = start_request(file, input, model, env, None, [])
    start.agent, start.version = agent, version
    start.queue_name, start.key, start.priority = queue or "", key or "", priority
    start.arguments.extend(arguments or ())
    start.labels.update(parse_labels(label))
    start.terms.CopyFrom(with_defaults(run_policy))
    spec = pb.ScheduleSpec(
        name=name,
        cron=cron,
        time_zone=tz,
        overlap=f"OVERLAP_{overlap.name}",
        missed=f"MISSED_{missed.name}",
        tick_key=tick_as,
    )
    request = pb.AddScheduleRequest(spec=spec, start=start, replace=replace)
    _report(remote().schedules.AddSchedule(request).schedule, json=json)


@app.command("list", hidden=True)
@app.command()
def ls(json: Json = False) -> None:
    """List the schedules. It says what holds each, and the last tick that each skipped."""
    schedules = remote().schedules.ListSchedules(pb.ListSchedulesRequest()).schedules
    if json:
        for schedule in schedules:
            show_json(service.schedule(schedule))
    elif schedules:
        show_table(("NAME", "AGENT", "CRON", "ZONE", "NEXT", "LAST RUN"), map(_row, schedules))
        for note in (note for schedule in schedules for note in _notes(schedule)):
            show(note)
    else:
        say("there are no schedules; `chidorictl schedule add` makes one")


@app.command()
def pause(name: Name, json: Json = False) -> None:
    """Start no runs until the schedule is resumed. Those that have started go on."""
    _report(remote().schedules.PauseSchedule(pb.PauseScheduleRequest(name=name, paused=True)).schedule, json=json)


@app.command()
def resume(name: Name, json: Json = False) -> None:
    """Go on with the next tick. The ticks that passed during the pause start no runs."""
    _report(remote().schedules.PauseSchedule(pb.PauseScheduleRequest(name=name, paused=False)).schedule, json=json)


@app.command()
def run(name: Name, detach: Detach = False, json: Json = False) -> Exit:
    """Start one more run now, and wait for it."""
    started = remote().schedules.RunSchedule(pb.RunScheduleRequest(name=name)).run
    return announce_and_follow(started, is_new=True, detach=detach, json=json)


@app.command()
def rm(name: Name, json: Json = False) -> None:
    """Remove a schedule. Its runs stay."""
    remote().schedules.RemoveSchedule(pb.RemoveScheduleRequest(name=name))
    if json:
        show_json({"name": name, "removed": True})
    else:
        show(f"removed {name}")


def _report(schedule: pb.Schedule, *, json: bool) -> None:
    if json:
        show_json(service.schedule(schedule))
    elif schedule.paused:
        show(f"{schedule.spec.name} is paused")
    else:
        show(f"{schedule.spec.name}: the next tick is at {wording.timestamp(schedule.next_tick_ms)}, {_next(schedule)}")


def _next(schedule: pb.Schedule) -> str:
    if schedule.paused:
        return "paused"
    return wording.relative(schedule.next_tick_ms) if schedule.next_tick_ms else "never"


def _row(schedule: pb.Schedule) -> tuple[str, ...]:
    spec = schedule.spec
    return spec.name, schedule.agent, spec.cron, spec.time_zone, _next(schedule), schedule.last_run_id


def _notes(schedule: pb.Schedule) -> list[str]:
    name, notes = schedule.spec.name, []
    if schedule.pause_reason:
        notes.append(f"{name} is paused: {schedule.pause_reason}; `chidorictl schedule resume {name}` lets it go on")
    if schedule.held_by:
        notes.append(f"{name} is held: {schedule.held_by}")
    if schedule.skipped_tick_ms:
        notes.append(
            f"{name} skipped the tick at {wording.timestamp(schedule.skipped_tick_ms)}: {schedule.skip_reason}"
        )
    return notes
