"""Commands that list runs, and show their state, calls, logs and totals."""

import codecs
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Annotated

import orjson
from typer import Argument, Option

from chidori_client.tooling import terminal
from chidori_common.views import shapes, wording
from chidori_proto.v1 import history_pb2, runs_pb2
from chidori_proto.v1.admin_pb2 import SendTraceRequest
from chidorictl import installed
from chidorictl.arguments import filters
from chidorictl.arguments.options import Json, RunId, stored_run
from chidorictl.exits import UsageError
from chidorictl.follow import STOPPED, watch
from chidorictl.remote import remote
from chidorictl.views import output, report
from chidorictl.views.output import say, show_json, show_table

_TRACE_HEADER = ("SEQ", "CALL", "TIME", "TOKENS", "COST", "WHERE", "RESULT")


@filters.takes_filter_flags
def ls(
    limit: Annotated[
        int, Option("-n", "--limit", metavar="N", min=0, help="List at most this many, or with 0 all.")
    ] = 100,
    children: Annotated[bool, Option("--children", help="List branches, sub-agents and actors too.")] = False,
    json: Json = False,
    *,
    run_filter: runs_pb2.RunFilter,
) -> None:
    """List runs, newest first."""
    request = runs_pb2.ListRequest(filter=run_filter, with_children=children, page_size=200)
    runs = remote().list_runs(request)
    listed = islice(runs, limit or None)
    if json:
        for run in listed:
            show_json({**shapes.summary(run), **shapes.queueing(run), "reason": run.reason or None})
    elif found := list(listed):
        header = ("RUN", "STATUS", "AGENT", "CALLS", "COST", "STARTED", "LABELS")
        columns = len(header) if any(run.labels for run in found) else -1
        show_table(header[:columns], (_ls_row(run)[:columns] for run in found))
    else:
        say("no such runs" if filters.is_set(run_filter) else "no runs yet; start one with `chidorictl run FILE`")
    if next(runs, None):
        say("there are older runs; --limit 0 lists them all")


def show(run_id: RunId, json: Json = False) -> None:
    """Show why a run stopped, where in the code, what it cost, and what to do next."""
    found = remote().get(run_id)
    if json:
        show_json(shapes.report(found))
    else:
        report.show_run(found)


def trace(
    run_id: RunId,
    follow: Annotated[bool, Option("-f", "--follow", help="Print calls as they end, until the run does.")] = False,
    otlp: Annotated[bool, Option("--otlp", help="Send them as spans to the collector that OTEL_* names.")] = False,
    json: Json = False,
) -> None:
    """List a run's calls, nested ones included."""
    if otlp:
        variables = {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}
        sent = remote().admin.SendTrace(SendTraceRequest(run_id=run_id, variables=variables))
        facts = {"spans": sent.spans, "trace_id": sent.trace_id}
        if json:
            show_json(facts)
        else:
            output.show(f"sent {wording.count(sent.spans, 'span')} of trace {sent.trace_id}")
        return
    records = _followed(run_id, brief=not json) if follow else remote().records(run_id, brief=not json)
    if json:
        for record in records:
            show_json(shapes.record(record))
    else:
        show_table(_TRACE_HEADER, _trace_rows(records), widths=(4, 48, 7, 9, 7, 14, 0) if follow else None)


def logs(run_id: RunId, json: Json = False) -> None:
    """Print a run's log and mark notes, then what its processes wrote."""
    for record in remote().records(run_id, brief=False, functions=("log", "mark")):
        args, at = orjson.loads(record.args), wording.timestamp(record.began_at_ms)
        message, data = args.get("message", args.get("label")), args.get("data")
        if json:
            show_json(
                {
                    "source": record.function,
                    "seq": record.seq,
                    "timestamp": at,
                    "message": message,
                    "data": data,
                }
            )
        else:
            prefix = "mark:" if record.function == "mark" else ""
            suffix = "" if data is None else orjson.dumps(data).decode()
            output.show(" ".join(filter(None, (at, prefix, message, suffix))))
    written = remote().output(run_id)
    if installed.is_command(remote().get(run_id).run.launch):
        written = chain(written, remote().output(run_id, stdout=True))
    for chunk in codecs.iterdecode(written, "utf-8", "replace"):
        if json:
            show_json({"source": "output", "message": chunk})
        else:
            print(terminal.printable(chunk), end="")


@filters.takes_filter_flags
def stats(
    run_id: Annotated[str, Argument(metavar="[RUN]", callback=stored_run, help="One run, rather than all.")] = "",
    json: Json = False,
    *,
    run_filter: runs_pb2.RunFilter,
) -> None:
    """Total the runs, calls, tokens and cost."""
    if run_id and filters.is_set(run_filter):
        raise UsageError("give either a RUN or a filter")
    if run_id:
        run = remote().get(run_id).run
        totals = runs_pb2.StatsResponse(runs={wording.status(run): 1}, calls=run.calls, spend=run.spend)
    else:
        totals = remote().runs.Stats(runs_pb2.StatsRequest(filter=run_filter))
    by_status = dict(Counter(dict(totals.runs)).most_common())
    if json:
        counts = {"runs": sum(by_status.values()), "by_status": by_status, "calls": totals.calls}
        show_json({**counts, **shapes.spend(totals.spend), "models": shapes.models(totals.spend)})
        return
    breakdown = ", ".join(f"{number:,} {name}" for name, number in by_status.items())
    total = f"runs   {sum(by_status.values()):,}"
    output.show(f"{total} ({breakdown})" if breakdown else total)
    output.show(f"calls  {totals.calls:,}\ncost   {wording.cost(totals.spend)}")
    if totals.spend:
        output.show("")
        rows = ((s.model, f"{s.requests:,}", wording.tokens(s.usage), wording.cost([s])) for s in totals.spend)
        show_table(("MODEL", "REQUESTS", "TOKENS", "COST"), rows)


def _ls_row(run: runs_pb2.Run) -> tuple[str, ...]:
    started = wording.relative(run.created_at_ms)
    status = wording.status(run)
    if run.reason.startswith("no worker"):
        status += " (no worker)"
    elif run.held_by:
        status += f" (held by {run.held_by})"
    if run.restarts:
        status += f" ({wording.count(run.restarts, 'restart')})"
    return (
        run.id,
        status,
        wording.cut(run.agent, 40),
        f"{run.calls:,}",
        wording.cost(run.spend),
        started,
        wording.cut(wording.labels(run), 80),
    )


def _followed(run_id: str, *, brief: bool) -> Iterator[history_pb2.Record]:
    for update in watch(history_pb2.WatchRequest(run_id=run_id, from_position=1, brief=brief)):
        yield from (record for record in update.records if record.state not in ("open", "in_doubt", "held"))
        if update.run.status in STOPPED:
            return


def _trace_rows(records: Iterable[history_pb2.Record]) -> Iterator[tuple[str, ...]]:
    depths: dict[int, int] = {}  # By seq. Top-level calls are left out.
    for record in records:
        if record.parent_seq:
            depths[record.seq] = depths.get(record.parent_seq, 0) + 1
        usage, charged = record.usage, record.HasField("usage")
        read = usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens
        yield (
            str(record.seq),
            "  " * min(depths.get(record.seq, 0), 10) + wording.call(record, 40),
            wording.duration(record.duration_ms) if record.duration_ms else "",
            f"{read}→{usage.output_tokens}" if charged else "",
            wording.call_cost(record) if charged else "",
            record.site,
            wording.outcome(record, 60),
        )
        yield from (("", "", "", "", "", "", line) for line in _turn_details(record))


def _turn_details(record: history_pb2.Record) -> Iterator[str]:
    if record.differed_path:
        yield f"  differed on a resume, at {record.differed_path}:"
        yield from (f"    {line}" for line in record.differed_diff.split("\n"))
    for change in record.rewordings:
        yield f"  reworded by an upgrade, at {change.path}:"
        yield from (f"    {line}" for line in change.diff.split("\n"))
    for call in record.tool_calls:
        yield f"  → {call.name} {wording.cut(call.arguments, 100)}"


COMMANDS = (ls, show, trace, logs, stats)
