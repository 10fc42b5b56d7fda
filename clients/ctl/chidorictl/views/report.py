"""Prints a run's state for people: in full for `show`, and in brief after a command has waited for the run."""

import sys
from collections.abc import Sequence

from chidori_client.tooling import terminal
from chidori_common.views import advice, shapes, waits, wording
from chidori_proto.v1 import runs_pb2 as pb
from chidorictl.exits import Exit, exit_for
from chidorictl.views.output import say, show, show_json

_VALUE_CHARACTERS = 2000
_LABEL_WIDTH = 10
_BRIEF_WARNINGS = 5
_LISTED_SIGNALS = 20
_LISTED_PATHS = 10
_BRIEF_PATHS = 3


def show_run(found: pb.GetResponse) -> None:
    run = found.run
    parent, origin = run.parent, run.origin
    rows = {
        "run": run.id,
        "agent": f"{run.agent} ({_kind(run)})",
        "labels": wording.labels(run),
        "parent": f"{parent.run_id}, seq {parent.seq}: {parent.kind} {parent.label}" if parent.seq else "",
        "fork of": f"{origin.run_id} at seq {origin.seq}" if origin.run_id else "",
        "status": wording.status(run) + (f" (pid {run.owner.pid} on {run.owner.host})" if run.owner.pid else ""),
        "queue": _queue(run),
        "resuming": wording.rerun(run),
        "why": _clipped(advice.why_stopped(run)),
        "details": _details(run.waits),
        "where": advice.site(run),
        "started": f"{wording.timestamp(run.created_at_ms)} ({wording.relative(run.created_at_ms)})",
        "restarts": _restarts(run),
        "model": run.model,
        "policy": _policy(run),
        "sandbox": (", ".join(run.isolation) or "none") if run.launched else "",
        "calls": _calls(run),
        "differed": _differed(found),
        "reworded": _reworded(found),
        "cost": "\n".join([wording.cost(run.spend), *map(_model_line, run.spend)]),
        "input": _clipped(found.input[: 4 * _VALUE_CHARACTERS].decode(errors="ignore")),
        "output": _clipped(terminal.format_output(found.output)) if found.output else "",
        "changed": _changed(found, _LISTED_PATHS),
        "warnings": "\n".join(map(_warning, found.warnings)),
        "unread": _unread_signals(found),
        "traceback": run.failure.traceback.rstrip(),
        "next": "\n".join(advice.next_commands(run)),
    }
    show(aligned(rows))


def report_outcome(found: pb.GetResponse, *, json: bool, is_output_shown: bool = False) -> Exit:
    """Print a stopped run's output on stdout and a summary on stderr, and return the exit code for it."""
    run = found.run
    if json:
        show_json(shapes.report(found))
        return exit_for(run)
    if run.status == pb.STATUS_COMPLETED and not is_output_shown:
        print(terminal.format_output(found.output).removesuffix("\n"))
        sys.stdout.flush()
    rows = {wording.status(run): f"calls: {_calls(run)}; cost: {wording.cost(run.spend)}"}
    rows["restarts"] = _restarts(run)
    rows["differed"] = _differed(found)
    rows["changed"] = _changed(found, _BRIEF_PATHS)
    warnings = list(map(_warning, found.warnings[:_BRIEF_WARNINGS]))
    if len(found.warnings) > _BRIEF_WARNINGS:
        warnings.append(f"and more: chidorictl show {run.id}")
    rows["warning"] = "\n".join(warnings)
    if exit_for(run) is not Exit.SUCCESS:
        rows |= {
            "why": _clipped(advice.why_stopped(run)),
            "details": _details([wait for wait in run.waits if wait.kind in ("approval", "doubt")]),
            "where": advice.site(run),
            "next": "\n".join(advice.next_commands(run)),
        }
    say(aligned(rows))
    return exit_for(run)


def _changed(found: pb.GetResponse, limit: int) -> str:
    if not found.changed_files.count:
        return ""
    return f"{wording.changed_files(found.changed_files, limit)} (see `chidorictl changes {found.run.id}`)"


def _reworded(found: pb.GetResponse) -> str:
    if not found.reworded_calls:
        return ""
    calls = wording.count(found.reworded_calls, "call")
    return f"an upgrade changed the words of {calls}, and kept the results (see `chidorictl trace {found.run.id}`)"


def _differed(found: pb.GetResponse) -> str:
    if not found.differed_turns:
        return ""
    turns = wording.count(found.differed_turns, "turn")
    return f"{turns} had other results on a resume, and kept the recorded ones (see `chidorictl trace {found.run.id}`)"


def _queue(run: pb.Run) -> str:
    """Name the run's queue, key and priority, unless all of them are the defaults and nothing holds the run."""
    if run.queue_name in ("", "default", "workers") and not (run.key or run.priority or run.held_by):
        return ""
    key, priority = f"key {run.key!r}" if run.key else "", f"priority {run.priority}" if run.priority else ""
    return ", ".join(filter(None, (run.queue_name, key, priority)))


def _kind(run: pb.Run) -> str:
    if run.launched:
        return "launched"
    return f"workers {run.version}".strip() if run.served else "attached"


def _details(pending: Sequence[pb.Wait]) -> str:
    """Return each wait's details. Those that a person decides by are never shortened."""
    lines = []
    for wait in pending:
        if details := waits.details_of(wait):
            text = details if wait.kind in ("approval", "doubt", "input") else _clipped(details)
            lines.append(f"seq {wait.seq}: {text}" if len(pending) > 1 else text)
    return "\n".join(lines)


def _policy(run: pb.Run) -> str:
    given = run.terms
    budget = f"${given.budget_usd:g}" if given.HasField("budget_usd") else ""
    cap = wording.count(given.max_calls, "call") if given.HasField("max_calls") else ""
    inherited = "its parent's" if run.HasField("parent") else ""
    connections = (f"--connect {each}" for each in given.connect)
    return ", ".join(filter(None, (given.policy.name, given.profile or inherited, budget, cap, *connections)))


def _restarts(run: pb.Run) -> str:
    return f"{run.restarts:,} (the last because {run.restart_reason})" if run.restarts else ""


def _calls(run: pb.Run) -> str:
    if run.epoch < 2:
        return f"{run.calls:,}"
    return f"{run.calls:,} (since its last start: {run.replayed_calls:,} replayed, {run.live_calls:,} live)"


def _model_line(spend: pb.Spend) -> str:
    requests = wording.count(spend.requests, "request")
    return f"{spend.model}: {requests}, tokens {wording.tokens(spend.usage)}, {wording.cost([spend])}"


def _warning(warning: pb.RunWarning) -> str:
    seq = f"seq {warning.seq}: " if warning.seq else ""
    site = f" ({warning.site})" if warning.site else ""
    return f"{seq}{warning.message}{site}"


def _unread_signals(found: pb.GetResponse) -> str:
    lines = [
        f"{signal.name} from {signal.sender}, {wording.timestamp(signal.at_ms)}: "
        + _clipped(signal.payload[: 4 * _VALUE_CHARACTERS].decode(errors="ignore"))
        for signal in found.unread_signals[:_LISTED_SIGNALS]
    ]
    if len(found.unread_signals) > _LISTED_SIGNALS:
        lines.append(f"and {len(found.unread_signals) - _LISTED_SIGNALS:,} more (--json has them)")
    return "\n".join(lines)


def _clipped(text: str) -> str:
    return text if len(text) <= _VALUE_CHARACTERS else f"{text[:_VALUE_CHARACTERS]}… (--json has more)"


def aligned(rows: dict[str, str]) -> str:
    """Lay out labels and texts in two columns. A row with no text is left out."""
    width = max(_LABEL_WIDTH, *map(len, rows)) + 1
    return "\n".join(
        label.ljust(width) + text.replace("\n", "\n" + " " * width) for label, text in rows.items() if text
    )
