"""Commands that try new code or another model against many recorded runs."""

import sys
from pathlib import Path
from typing import Annotated

import grpc
import orjson
from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import recordings, settings
from chidori_common import command_runs
from chidori_common.views.backtests import Backtest, Case
from chidori_proto.v1 import backtests_pb2 as pb
from chidori_proto.v1.runs_pb2 import ReplayRequest, RunFilter
from chidorictl import agents
from chidorictl.arguments import filters
from chidorictl.arguments.backtest_flags import Junit, MaxWorse, MinScore, NoRegression, Report, ResultFlags
from chidorictl.arguments.options import Env, Include, Json, text
from chidorictl.arguments.policy_flags import NoIsolate
from chidorictl.commands.running import backtest_results, replaying
from chidorictl.commands.running.replaying import Code
from chidorictl.exits import Exit, UsageError
from chidorictl.remote import remote
from chidorictl.views import backtests as views
from chidorictl.views.output import say, show, show_json, show_table

_WAIT_MS = 10_000
_SERVING = "\nfrom chidori_client._backtesting import {0} as _serve\n_serve(globals())\n"


@filters.takes_filter_flags
def backtest(
    file: Code,
    run_filter: RunFilter,
    runs_dir: Annotated[Path | None, Option(metavar="DIR", help="Take the runs from these fixtures.")] = None,
    model: Annotated[str, Option(metavar="MODEL", callback=text, help="Send every model call to this model.")] = "",
    score: Annotated[Path | None, Option(metavar="FILE", help="A file with a function score(old, new).")] = None,
    stubs: Annotated[Path | None, Option(metavar="FILE", help="Functions for tool calls that have no record.")] = None,
    rerun: Annotated[
        list[str] | None, Option(metavar="STEP", help="Run this step again, to try an edit in it.")
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="USD", min=0, help="The most that the whole backtest may spend.")
    ] = None,
    baseline: Annotated[bool, Option("--baseline", help="Also run the unchanged code live, to show noise.")] = False,
    baseline_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="The unchanged code, where the runs do not hold it. Implies --baseline."),
    ] = None,
    policy: Annotated[Path | None, Option(metavar="FILE", help="Rules in place of each run's own.")] = None,
    jobs: Annotated[int, Option(metavar="N", min=1, max=256, help="Run this many cases at a time.")] = 4,
    timeout: Annotated[
        int, Option(metavar="SECONDS", min=1, max=2**31, help="Fail a case whose run takes longer.")
    ] = 3600,
    min_score: MinScore = None,
    max_worse: MaxWorse = None,
    no_regression: NoRegression = False,
    junit: Junit = None,
    report: Report = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only estimate the cost.")] = False,
    env: Env = None,
    include: Include = None,
    no_isolate: NoIsolate = False,
    json: Json = False,
) -> Exit:
    """Try new code or another model against recorded runs. Only changed model calls are paid for, and no tool runs.

    Exits with 0 unless a case has failed or a threshold is missed.
    """
    if (runs_dir is not None) == filters.is_set(run_filter):
        raise UsageError("give either --runs-dir, or a filter such as --agent, --label or --since")
    if baseline_file and file.is_dir():
        raise UsageError("a run of `exec` holds its unchanged files; give --baseline in place of --baseline-file")
    flags = ResultFlags.of(min_score, max_worse, no_regression, junit, report)
    if flags.thresholds.needs_scores and not score:
        raise UsageError("--min-score and --no-regression need scores; give a scorer with --score")
    request = pb.StartBacktestRequest(
        code=replaying.replay_request(file, env, no_isolate=no_isolate),
        filter=run_filter,
        model=model,
        rerun_steps=rerun,
        caller_variables=settings.provider_variables(),
        budget_usd=budget,
        terms=settings.run_policy(policy or settings.default_policy()),
        baseline=baseline or baseline_file is not None,
        baseline_code=replaying.replay_request(baseline_file, env, no_isolate=no_isolate) if baseline_file else None,
        scorer=_helper(score, "serve_scorer", env) if score else None,
        stubs=_helper(stubs, "serve_stubs", env) if stubs else None,
        jobs=jobs,
        timeout_s=timeout,
        dry_run=dry_run,
    )
    if runs_dir:
        _add_fixtures(request, runs_dir)
    replaying.send_project(remote(), request.code, runs_dir, include)
    response = remote().backtests.StartBacktest(request)
    started: Backtest = orjson.loads(response.backtest)
    if dry_run:
        show_json(started["estimate"]) if json else show(views.estimate(started))
        return Exit.SUCCESS
    say(f"{started['id']}: {views.estimate(started) if response.created else 'it is running already, and goes on'}")
    try:
        return _follow(started["id"], dict(request.code.env), flags, json=json)
    except KeyboardInterrupt:
        remote().backtests.CancelBacktest(pb.CancelBacktestRequest(id=started["id"]))
        say(f"{started['id']} is cancelled; the same command takes the replies that it has paid for")
        return Exit.INTERRUPTED


def backtests(
    backtest_id: Annotated[
        str, Argument(metavar="[ID]", callback=text, help="A backtest, whose cases are shown.")
    ] = "",
    cancel: Annotated[bool, Option("--cancel", help="Stop that backtest.")] = False,
    min_score: MinScore = None,
    max_worse: MaxWorse = None,
    no_regression: NoRegression = False,
    junit: Junit = None,
    report: Report = None,
    json: Json = False,
) -> Exit:
    """List the backtests, or show one. If that one is running, follow it to its end."""
    if cancel and not backtest_id:
        raise UsageError("--cancel needs the ID of a backtest; `chidorictl backtests` lists them")
    if (cancel or not backtest_id) and (min_score or max_worse or no_regression or junit or report):
        raise UsageError("thresholds, --junit and --report are for showing one backtest; give only its ID")
    if cancel:
        remote().backtests.CancelBacktest(pb.CancelBacktestRequest(id=backtest_id))
    elif backtest_id:
        return _follow(backtest_id, {}, ResultFlags.of(min_score, max_worse, no_regression, junit, report), json=json)
    else:
        found: list[Backtest] = [
            *map(orjson.loads, remote().backtests.ListBacktests(pb.ListBacktestsRequest()).backtests)
        ]
        for each in found if json else ():
            show_json(each)
        if found and not json:
            show_table(views.LIST_HEADER, map(views.row, found))
        elif not json:
            say("there are no backtests; `chidorictl backtest` starts one")
    return Exit.SUCCESS


def _helper(file: Path, server: str, env: list[str] | None) -> ReplayRequest:
    """Load a scorer or stubs. A Python file of plain functions is made into an agent. Any other must be one."""
    if not file.is_file():
        raise UsageError(f"{file} is not a file; --score and --stubs each take a file of functions")
    source, launch = agents.load(file, env)
    if file.suffix == ".py":
        edited = {source.entry: source.files[source.entry] + _SERVING.format(server).encode()}
        source = agents.read_source(file.resolve(), Path(launch.source_root), launch.python, edited)
    return ReplayRequest(source=source, launch=launch)


def _add_fixtures(request: pb.StartBacktestRequest, runs_dir: Path) -> None:
    """Import the fixtures, which the daemon keeps out of its lists, and name them in the request."""
    code = request.code
    needs_old_code = (
        request.baseline and not request.HasField("baseline_code") and code.source.entry != command_runs.ENTRY
    )
    for folder in _fixtures(runs_dir):
        try:
            stored = recordings.store(remote().runs, recordings.read(folder), for_backtest=True)
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.INVALID_ARGUMENT:
                raise
            raise ChidoriError(f"{folder}: {error.details()}") from None
        replaying.require_same_kind(folder.name, stored.entry, code)
        if needs_old_code and (changed := replaying.changed_source(stored, code)):
            raise UsageError(
                f"a fixture holds no code, and {changed[0]} has changed since {folder.name} was recorded; "
                "name the unchanged code with --baseline-file"
            )
        if not request.run_ids:
            replaying.use_checkout(stored, code)
        request.run_ids.append(stored.run.id)
    if needs_old_code:
        request.baseline_code.CopyFrom(code)


def _fixtures(runs_dir: Path) -> list[Path]:
    try:
        found = sorted(path for path in runs_dir.iterdir() if path.is_dir() and not path.name.startswith("."))
    except OSError as error:
        raise ChidoriError(f"cannot read {runs_dir}: {error.strerror}; give the folder that export wrote to") from None
    if not found:
        raise ChidoriError(f"{runs_dir} has no fixture; write some with `chidorictl export RUN --fixture {runs_dir}`")
    return found


def _follow(backtest_id: str, env: dict[str, str], flags: ResultFlags, *, json: bool) -> Exit:
    """Print each case as it finishes. `env` is sent again if the daemon has lost it in a restart."""
    cases: list[Case] = []
    asking = pb.GetBacktestRequest(id=backtest_id)
    with views.Progress(is_animated=sys.stderr.isatty()) as progress:
        while True:
            try:
                response = remote().backtests.GetBacktest(asking)
            except grpc.RpcError as error:
                remote().reconnect(error)
                asking.wait_ms = 0
                continue
            found: Backtest = orjson.loads(response.backtest)
            asking.after, asking.wait_ms = response.next, _WAIT_MS
            for case in map(orjson.loads, response.cases):
                cases.append(case)
                progress.clear()
                if json:
                    show_json(case)
                elif case["verdict"] != "same":
                    show(views.line(case))
            if found["status"] != "running" and asking.after >= found["finished_cases"]:
                break
            if found["waiting_for"]:
                if not env:
                    raise ChidoriError(f"{backtest_id} waits for {found['waiting_for']}")
                remote().backtests.ResumeBacktest(pb.ResumeBacktestRequest(id=backtest_id, env=env))
            progress.update(found)
    return backtest_results.conclude(found, cases, flags, json=json)


COMMANDS = (backtest, backtests)
