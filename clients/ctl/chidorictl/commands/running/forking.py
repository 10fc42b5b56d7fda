"""Commands that start a run from the middle of another, and compare the two."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client.tooling import settings
from chidori_common.views import advice, shapes, wording
from chidori_proto.v1 import history_pb2
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import Terms
from chidorictl import agents, installed
from chidorictl.arguments.options import Detach, Json, RunId, json_value, stored_run, text
from chidorictl.arguments.policy_flags import takes_policy_flags, tightened
from chidorictl.exits import Exit, UsageError
from chidorictl.follow import announce_and_follow
from chidorictl.remote import remote
from chidorictl.views.output import show, show_json, show_table


@takes_policy_flags
def fork(
    run_id: RunId,
    at: Annotated[
        int | None,
        Option(
            metavar="SEQ",
            min=1,
            max=2**62,
            help="The first call to make again, as `trace` numbers it. Default: the first.",
        ),
    ] = None,
    source: Annotated[Path | None, Option(metavar="FILE", help="Go on with this code.")] = None,
    model: Annotated[
        str, Option(metavar="MODEL", callback=text, help="The model for that call, and the fork's default.")
    ] = "",
    result: Annotated[str | None, Option(metavar="JSON|@file", help="Give that call this result.")] = None,
    reuse: Annotated[
        bool, Option("--reuse", help="Later calls that are unchanged take their recorded results.")
    ] = False,
    new_id: Annotated[str, Option("--id", metavar="ID", callback=text, help="Name the fork.")] = "",
    detach: Detach = False,
    json: Json = False,
    *,
    run_policy: Terms,
) -> Exit:
    """Start a new run that shares a run's calls before --at, and goes on live from there."""
    if result is not None and at is None:
        raise UsageError("--result needs --at SEQ, the call that gets it")
    origin = remote().get(run_id).run
    request = pb.ForkRequest(
        run_id=origin.id,
        at_seq=at,
        id=new_id,
        model=model,
        result=None if result is None else json_value(result, "--result"),
        reuse=reuse,
        terms=tightened(run_policy, origin),
        env=agents.passed_env(origin.launch),
        caller_variables=settings.provider_variables(),
    )
    if source and installed.is_command(origin.launch):
        raise UsageError(f"run {origin.id} runs a command, so it has no source to replace; leave out --source")
    if source:
        files, root = agents.replacement(source, origin.launch)
        request.source.CopyFrom(files)
        request.launch.CopyFrom(origin.launch if origin.HasField("launch") else agents.load(source)[1])
        request.launch.source_root = root
    return announce_and_follow(remote().runs.Fork(request).run, is_new=False, detach=detach, json=json)


def diff(
    one: Annotated[str, Argument(metavar="RUN", callback=stored_run, help="A run.")],
    other: Annotated[str, Argument(metavar="OTHER_RUN", callback=stored_run, help="The run to compare it with.")],
    json: Json = False,
) -> None:
    """Show where two runs first differ, with the output, cost and time of each."""
    a, b = remote().get(one), remote().get(other)
    found = remote().history.Compare(history_pb2.CompareRequest(run_id=a.run.id, other_run_id=b.run.id))
    calls = [record if record.seq else None for record in (found.record, found.other_record)]
    if json:
        difference = {
            "seq": next((call.seq for call in calls if call), None),
            "path": found.path or None,
            "diff": found.diff or None,
        }
        sides = {name: _side(run, call) for name, run, call in zip("ab", (a, b), calls, strict=True)}
        show_json({"same_calls": found.same_calls, **difference, **sides})
        return
    same = wording.count(found.same_calls, "call")
    show(f"they part after {same}" if any(calls) else f"they make the same {same}, with the same results")
    if any(calls):
        for run, call in zip((a.run, b.run), calls, strict=True):
            what = f"seq {call.seq}, {wording.call(call, 60)}  {call.site}" if call else "no further call"
            show(f"  {run.id}: {what}")
    show("".join(f"  {line}\n" for line in (found.path, *found.diff.split("\n")) if line))
    show_table(("RUN", "STATUS", "CALLS", "COST", "TIME", "OUTPUT"), map(_row, (a, b)))


def _side(found: pb.GetResponse, call: history_pb2.Record | None) -> shapes.Json:
    facts = {"output": shapes.value(found.output), "duration_ms": wording.running_ms(found.run)}
    return {**shapes.summary(found.run), **facts, "seq": call and call.seq, "function": call and call.function}


def _row(found: pb.GetResponse) -> tuple[str, ...]:
    run = found.run
    output = wording.cut(found.output[:800].decode(errors="ignore") or advice.why_stopped(run), 100)
    return (
        run.id,
        wording.status(run),
        f"{run.calls:,}",
        wording.cost(run.spend),
        wording.duration(wording.running_ms(run)),
        output,
    )


COMMANDS = (fork, diff)
