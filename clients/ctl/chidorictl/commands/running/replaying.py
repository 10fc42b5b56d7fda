"""Commands that replay code against recorded runs, without performing any call."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import ScratchDaemon, Upload, channels, recordings, settings
from chidori_common import command_runs
from chidori_common.views import advice, drills, shapes, wording
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.drills_pb2 import DrillRequest
from chidorictl import agents, installed
from chidorictl.arguments import run_ids
from chidorictl.arguments.drill_flags import DrillCallsOnly, Jobs, Repeats, Sample, Seed, Skip
from chidorictl.arguments.options import RUN_HELP, Arguments, Env, Include, Json, Lax, text
from chidorictl.arguments.policy_flags import NoIsolate, isolates_by_default
from chidorictl.exits import Exit, UsageError
from chidorictl.remote import Remote, remote
from chidorictl.views.output import say, show, show_json
from chidorictl.views.report import aligned

Code = Annotated[Path, Argument(metavar="FILE|DIR", help="The agent, or for a run of `exec`, the project's folder.")]
Recorded = Annotated[str, Argument(metavar="RUN", callback=text, help=RUN_HELP)]
RunsDir = Annotated[Path | None, Option(metavar="DIR", help="Take the run from these fixtures, not from the store.")]
CallsOnly = Annotated[bool, Option("--calls-only", help="Compare only the calls. The output and files may differ.")]

_AT_ONCE = 4
_UNFINISHED = (pb.STATUS_RUNNING, pb.STATUS_SLEEPING, pb.STATUS_PAUSED, pb.STATUS_INTERRUPTED, pb.STATUS_DIVERGED)


def verify(
    file: Code,
    run_id: Recorded,
    arguments: Arguments = None,
    runs_dir: RunsDir = None,
    calls_only: CallsOnly = False,
    env: Env = None,
    include: Include = None,
    no_isolate: NoIsolate = False,
    json: Json = False,
) -> Exit:
    """The strictest replay, for CI: the same source, the same calls and the same output, with nothing live.

    Exits with 0 on a pass, 3 on a divergence and 1 for anything else.
    """
    with _private_daemon(run_id, runs_dir) as (private, pieces):
        request = replay_request(file, env, no_isolate=no_isolate)
        stored = recordings.store(private.runs, pieces)
        if stored.run.status != pb.STATUS_COMPLETED:
            raise ChidoriError(
                f"run {stored.run.id} was {wording.status(stored.run)} when it was exported, and verify needs a "
                "completed one; finish it and export it again, or use `chidorictl replay`"
            )
        require_same_kind(stored.run.id, stored.entry, request)
        _require_same_source(stored, request)
        request.arguments.extend(arguments or ())
        request.run_id, request.exact, request.calls_only = stored.run.id, True, calls_only
        use_checkout(stored, request)
        send_project(private, request, runs_dir, include)
        return _report(stored.run, private.runs.Replay(request), "verified", json=json)


def replay(
    file: Code,
    run_id: Annotated[str, Argument(metavar="[RUN]", callback=text, help=RUN_HELP)] = "",
    arguments: Arguments = None,
    runs_dir: RunsDir = None,
    unfinished: Annotated[bool, Option("--unfinished", help="Try every unfinished run of this agent.")] = False,
    lax: Lax = False,
    calls_only: CallsOnly = False,
    env: Env = None,
    include: Include = None,
    no_isolate: NoIsolate = False,
    json: Json = False,
) -> Exit:
    """Try code against a run's records, with nothing live. A refactor passes, and a change in behaviour fails."""
    if unfinished == bool(run_id) or (unfinished and runs_dir):
        raise UsageError("give either a RUN, or --unfinished with no --runs-dir")
    request = replay_request(file, env, no_isolate=no_isolate)
    request.lax, request.calls_only = lax or settings.lax_by_default(), calls_only
    request.arguments.extend(arguments or ())
    if unfinished and file.is_dir():
        raise UsageError("--unfinished takes an agent's FILE; replay the runs of `exec` one at a time")
    if unfinished:
        return _replay_unfinished(request, json=json)
    if runs_dir is None:
        _refuse_fixture_path(run_id)
        run = remote().get(run_ids.complete(run_id)).run
        require_same_kind(run.id, run.launch.entry, request)
        send_project(remote(), request, runs_dir, include)
        return _report(run, _replay_stored(request, run), "replays", json=json)
    with _private_daemon(run_id, runs_dir) as (private, pieces):
        stored = recordings.store(private.runs, pieces)
        require_same_kind(stored.run.id, stored.entry, request)
        use_checkout(stored, request)
        send_project(private, request, runs_dir, include)
        request.run_id = stored.run.id
        return _report(stored.run, private.runs.Replay(request), "replays", json=json)


def drill(
    file: Code,
    run_id: Recorded,
    arguments: Arguments = None,
    runs_dir: RunsDir = None,
    sample: Sample = None,
    seed: Seed = None,
    repeats: Repeats = None,
    jobs: Jobs = None,
    skip: Skip = None,
    calls_only: DrillCallsOnly = False,
    env: Env = None,
    include: Include = None,
    no_isolate: NoIsolate = False,
    json: Json = False,
) -> Exit:
    """Check that an agent survives a crash at every position of a recorded run, with nothing live.

    Steps run again in the sandbox, and tools do not run. Exits with 0 on a pass, 3 if a crash would lead to a
    divergence, and 1 for anything else.
    """
    request = DrillRequest(sample=sample, seed=seed, repeats=repeats, jobs=jobs, skip=skip)
    with _private_daemon(run_id, runs_dir) as (private, pieces):
        request.replay.CopyFrom(replay_request(file, env, no_isolate=no_isolate))
        stored = recordings.store(private.runs, pieces)
        require_same_kind(stored.run.id, stored.entry, request.replay)
        request.replay.arguments.extend(arguments or ())
        request.replay.run_id, request.replay.calls_only = stored.run.id, calls_only
        use_checkout(stored, request.replay)
        send_project(private, request.replay, runs_dir, include)
        response = private.drills.Drill(request)
    if json:
        show_json(drills.as_json(stored.run.id, response))
    else:
        show("\n\n".join(filter(None, (drills.headline(stored.run.id, response), drills.details(response)))))
    return Exit.FAILURE if response.error else Exit.DIVERGED if response.faults else Exit.SUCCESS


def replay_request(file: Path, env: list[str] | None, *, no_isolate: bool) -> pb.ReplayRequest:
    if file.is_dir():
        source, launch = installed.load(file.resolve(), file.resolve(), agents.ignore_rules(file.resolve()), env)
    else:
        source, launch = agents.load(file, env)
    no_isolate |= not isolates_by_default()
    return pb.ReplayRequest(source=source, launch=launch, env=agents.passed_env(launch), no_isolate=no_isolate)


def _replay_stored(template: pb.ReplayRequest, run: pb.Run) -> pb.ReplayResponse:
    request = pb.ReplayRequest(run_id=run.id, env=agents.passed_env(run.launch))
    request.MergeFrom(template)
    return remote().runs.Replay(request)


def _replay_unfinished(request: pb.ReplayRequest, *, json: bool) -> Exit:
    entry, root = request.source.entry, request.launch.source_root
    named = [
        run
        for run in remote().list_runs(pb.ListRequest(statuses=_UNFINISHED))
        if entry in (run.agent, run.launch.entry)
    ]
    # If this folder has runs of its own, runs from other folders only share the file's name. A new checkout has none,
    # so then all are tried.
    runs = [run for run in named if run.launch.source_root == root] or named
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        responses = zip(runs, pool.map(lambda run: _replay_stored(request, run), runs), strict=True)
        codes = [_report(run, response, "replays", json=json) for run, response in responses]
    skipped = len(named) - len(runs)
    others = f" ({skipped:,} more were started from other folders)" if skipped else ""
    say(f"{entry} would break {sum(map(bool, codes)):,} of {wording.count(len(runs), 'unfinished run')}{others}")
    return max(codes, default=Exit.SUCCESS)


@contextmanager
def _private_daemon(run_id: str, runs_dir: Path | None) -> Iterator[tuple[Remote, list[pb.FilePiece]]]:
    """Yield a daemon that has no provider's key, and the recording to import into it."""
    with ScratchDaemon(with_keys=False) as daemon:
        if runs_dir:
            pieces = recordings.read(_fixture(run_id, runs_dir))
        else:
            _refuse_fixture_path(run_id)
            exported = remote().runs.Export(pb.ExportRequest(run_id=run_ids.complete(run_id), verbatim=True))
            pieces = [response.piece for response in exported]
        yield Remote(daemon), pieces


def _refuse_fixture_path(run_id: str) -> None:
    """Explain a RUN that is a fixture's path, which no run's id can be."""
    path = Path(run_id)
    if "/" in run_id and os.path.isfile(path / "manifest.json"):
        raise UsageError(f"to use that fixture, write: {path.name} --runs-dir {path.parent}")


def _fixture(run_id: str, runs_dir: Path) -> Path:
    try:
        names = sorted(path.name for path in runs_dir.iterdir() if path.is_dir())
    except OSError as error:
        raise ChidoriError(f"cannot read {runs_dir}: {error.strerror}; give the folder that export wrote to") from None
    found = [run_id] if run_id in names else [name for name in names if run_ids.may_shorten(run_id, name)]
    if len(found) != 1:
        problem = "more than one fixture" if found else "no fixture"
        raise ChidoriError(f"{runs_dir} has {problem} {run_id!r}; it has {', '.join((found or names)[:10]) or 'none'}")
    return runs_dir / found[0]


def use_checkout(stored: pb.ImportResponse, request: pb.ReplayRequest) -> None:
    """Name the folder that is to the agent's code here as the workspace was to it when the run was recorded."""
    if stored.entry == command_runs.ENTRY or not (stored.workspace_path and stored.source_root):
        return
    root = Path(request.launch.source_root)
    folder = (root / os.path.relpath(stored.workspace_path, stored.source_root)).resolve()
    # The fixture chooses this path, and the sandbox will show its ignored folders. So it must be the user's project.
    is_project = (
        folder.is_relative_to(root)
        or folder.is_relative_to(Path.cwd())
        or (folder in root.parents and (folder / ".git").exists())
    )
    if is_project and folder.is_dir() and (host_folder := Upload(folder, is_local=True).host_folder):
        request.host_folder.CopyFrom(host_folder)


def send_project(daemon: Remote, request: pb.ReplayRequest, runs_dir: Path | None, include: list[Path] | None) -> None:
    """Upload the project that a run of a command is to start from, without the fixtures that may lie in it."""
    if request.source.entry != command_runs.ENTRY:
        return
    project, files = Path(request.launch.source_root), pb.StartRequest()
    upload = Upload(project, include or [], is_local=channels.is_local(daemon.address))
    for batch in upload.requests(request.env):
        upload.stored(daemon.runs.Upload(batch))
    upload.fill(files)
    fixtures = f"{os.path.relpath(runs_dir.resolve(), project)}/" if runs_dir else "/"
    request.has_workspace = True
    request.workspace.extend(file for file in files.workspace if not file.path.startswith(fixtures))
    if upload.host_folder:
        request.host_folder.CopyFrom(upload.host_folder)


def require_same_kind(run_id: str, recorded_entry: str, request: pb.ReplayRequest) -> None:
    is_command = recorded_entry == command_runs.ENTRY
    if is_command and request.source.entry != command_runs.ENTRY:
        raise UsageError(f"run {run_id} was started by `exec`; give the project's folder in place of a file")
    if not is_command and request.source.entry == command_runs.ENTRY:
        raise ChidoriError(f"{request.launch.source_root} is a folder; give the agent's file")


def changed_source(stored: pb.ImportResponse, request: pb.ReplayRequest) -> list[str]:
    """Return the paths of the source files that are not as a fixture recorded them."""
    contents = dict(request.source.files)
    for path in stored.child_source.keys() - contents.keys():
        with suppress(OSError, ValueError):
            file = Path(request.launch.source_root, path)
            contents |= {path: file.read_bytes()} if file.is_file() else {}
    recorded, now = {**stored.child_source, **stored.source}, _digests(contents)
    changed = sorted(path for path in recorded | now if recorded.get(path) != now.get(path))
    return changed or ([stored.entry] if stored.entry != request.source.entry else [])


def _require_same_source(stored: pb.ImportResponse, request: pb.ReplayRequest) -> None:
    if not stored.source:
        raise ChidoriError(f"run {stored.run.id} recorded no source to compare with; use `chidorictl replay`")
    if changed := changed_source(stored, request):
        raise ChidoriError(
            f"the source has changed since run {stored.run.id} was recorded: {', '.join(changed)}; "
            "record it again, or use `chidorictl replay`, which lets a refactor pass"
        )


def _digests(contents: Mapping[str, bytes]) -> dict[str, str]:
    """Hash files as a fixture's manifest does, ignoring a byte order mark and CRLF line ends."""
    plain = {path: data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n") for path, data in contents.items()}
    return {path: hashlib.sha256(data).hexdigest()[:40] for path, data in plain.items()}


def _report(run: pb.Run, response: pb.ReplayResponse, passed: str, *, json: bool) -> Exit:
    """Print a replay's verdict, and return the exit code for it. `passed` is the word for a success."""
    found = response.divergence if response.HasField("divergence") else None
    why = advice.describe_divergence(found) if found else response.error
    if found:
        status, code = "diverged", Exit.DIVERGED
    elif why:
        status, code = "error", Exit.FAILURE
    else:
        status, code = "passed", Exit.SUCCESS
    if json:
        facts = {"run_id": run.id, "status": status, "calls": run.calls, "error": why or None}
        show_json(facts | {"divergence": found and shapes.divergence(found)})
    elif why:
        show(f"{run.id} {'diverges' if found else 'could not be replayed'}")
        say(
            aligned(
                {"why": why, "where": found.site if found else "", "printed": "" if found else response.printed.strip()}
            )
        )
    else:
        show(f"{run.id} {passed}: {wording.count(run.calls, 'call')}, none live")
    return code


COMMANDS = (verify, replay, drill)
