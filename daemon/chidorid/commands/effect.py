"""`exec`: run a command on the run's files."""

import asyncio
import shlex
import signal
from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from chidori_journal.model.files import File, is_internal, normal_path
from chidorid.commands import process
from chidorid.commands.copies import PrivateCopies, Turn
from chidorid.commands.requests import RunningCommands
from chidorid.effects.base import FileChanges, Outcome, Setback, Task
from chidorid.effects.context import EffectContext, Progress
from chidorid.folders import collecting, surroundings
from chidorid.folders.private_copy import Differences, PrivateCopy
from chidorid.launching.launcher import Launcher
from chidorid.persistence.staging import Staging
from chidorid.policy.rules import Subject
from chidorid.runs.calls import records
from chidorid.runs.lookup import RunLoader
from chidorid.runs.policies import nearest_policy
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.sandbox.commands import CommandSandbox
from chidorid.settings import Settings
from chidorid.shortages import RETRY_AFTER_SHORTAGE_S, is_shortage
from chidorid.validation import Bytes, Shape

_MB = 2**20
_KILLED = {128 + each for each in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)}
_UNDONE = "its changes to the files are undone"

Word = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=100_000)]


class ExecArgs(Shape):
    """A shell line or an argv, and what to run it with. `cwd` is relative to the workspace."""

    command: Annotated[Word, Field(min_length=1)] | Annotated[list[Word], Field(min_length=1)]
    cwd: Annotated[str, AfterValidator(normal_path)] = ""
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Word] = Field(default_factory=dict)
    stdin: str | Bytes = ""
    timeout: float = Field(default=600, gt=0, le=86_400)

    @property
    def argv(self) -> list[str]:
        return ["/bin/sh", "-c", self.command] if isinstance(self.command, str) else self.command

    @property
    def line(self) -> str:
        return self.command if isinstance(self.command, str) else shlex.join(self.command)


class _Refused(Exception):
    def __init__(self, kind: str, message: str) -> None:
        self.outcome = replace(Outcome.failed(kind, message), setback=Setback() if kind == "Timeout" else None)


class Exec(Task[ExecArgs]):
    """Gives a command's exit code and output. Its changes to the files commit with that outcome, or not at all.

    In the sandbox it can change nothing else, except by a request through the proxy. So after a crash it is simply run
    again, unless it has sent an unsafe one.
    """

    function = "exec"
    shape = ExecArgs
    copyable = reusable = False  # The files may have changed since.

    def __init__(
        self,
        runs: RunLoader,
        copies: PrivateCopies,
        launcher: Launcher,
        environments: Environments,
        staging: Staging,
        running: RunningCommands,
        settings: Settings,
    ) -> None:
        self._settings = settings
        self._runs = runs
        self._copies = copies
        self._launcher = launcher
        self._environments = environments
        self._staging = staging
        self._running = running

    def label(self, args: ExecArgs) -> str:
        return args.line

    def excerpt(self, result: Any) -> str:
        return f"exit {result['code']} {result['stdout'] or result['stderr']}"

    def is_unsafe(self, args: ExecArgs, *, idempotent: bool) -> bool:
        return not self._launcher.commands.backend

    def subject(self, args: ExecArgs, context: EffectContext) -> Subject:
        facts = {"command": args.line, "cwd": args.cwd, "env": args.env}
        return Subject("exec", facts, is_unconfined=not self._launcher.commands.backend)

    async def perform(self, args: ExecArgs, progress: Progress) -> Outcome:
        run, sandbox = self._runs.in_memory(progress.context.run_id), self._launcher.commands
        assert run
        try:
            self._require_allowed(run, progress.context)
            turn = await self._copies.take_turn(run)
            copy, ended = await self._run_once_possible(args, progress, run, sandbox, turn)
            if ended.code in _KILLED:
                warning = f"the command was killed, so {_UNDONE}"
                ended = replace(ended, stderr=f"{ended.stderr}[chidorid] {warning}\n")
                return replace(Outcome.of(asdict(ended), warning=warning), setback=_setback(ended))
            found = await turn.on_disk(copy.scan)
            if name := collecting.name_with_secret(found, run):
                raise _Refused("Denied", f"the command put a secret in the name {name!r}, so {_UNDONE}")
            changes = await self._collect(run, turn, copy, found, sandbox)
            turn.stale, turn.is_sound = set(changes.entries), True
            if change := collecting.forbidden_change(changes.entries, progress.context.policy):
                raise _Refused("Denied", f"the command may not {change}, so {_UNDONE}")
        except _Refused as refusal:
            return refusal.outcome
        except OSError as error:
            return Outcome.failed("FileError", f"cannot run the command on the run's files: {error.strerror or error}")
        meanwhile = {change.path for _, change in run.workspace.changes[turn.applied_changes :]}
        warning = _warning(found, overwritten=sorted(meanwhile & changes.entries.keys()))
        return replace(Outcome.of(asdict(ended), warning=warning), files=changes, setback=_setback(ended))

    def _require_allowed(self, run: Run, context: EffectContext) -> None:
        policy = replace(nearest_policy(run), isolate=True)
        if refusal := self._launcher.refusal(policy, must_isolate=run.state.permissions.must_isolate):
            raise _Refused("Denied", refusal)
        if collecting.hides_files(context.policy):
            raise _Refused("Denied", "policy keeps this run from some of its files, and a command could read them all")

    async def _run_once_possible(
        self, args: ExecArgs, progress: Progress, run: Run, sandbox: CommandSandbox, turn: Turn
    ) -> tuple[PrivateCopy, process.Exit]:
        """Wait out a full disk or the like. A recorded failure would last, although the command has not even begun."""
        while True:
            try:
                copy = await self._copies.update(run, turn)
                return copy, await self._run(args, progress, run, sandbox, turn, copy)
            except OSError as error:
                if not is_shortage(error):
                    raise
                records.warn(run, f"a command had to wait before it could start: {error.strerror}")
            await asyncio.sleep(RETRY_AFTER_SHORTAGE_S)

    async def _run(
        self, args: ExecArgs, progress: Progress, run: Run, sandbox: CommandSandbox, turn: Turn, copy: PrivateCopy
    ) -> process.Exit:
        if not copy.is_folder(args.cwd):
            turn.is_sound = True
            raise _Refused("FileError", f"the workspace has no folder {args.cwd!r} to run the command in")
        state = run.state
        home = state.placement.launch or state.placement.workplace
        paths = self._settings.paths
        python, host = paths.of(home.python) if home else "", paths.folder(state.inputs.host_folder)
        if warning := surroundings.missing_parts(host):
            records.warn(run.owner, warning)
        needs = surroundings.Needs(sandbox.backend, [python] if python else [])
        arrange = partial(surroundings.arrange, self._launcher.sandbox, copy, host, needs)
        place = await turn.on_disk(arrange)
        env = surroundings.variables(place, self._environments.inherited, python, args.env)
        stdin = args.stdin.encode() if isinstance(args.stdin, str) else args.stdin.data
        secrets = progress.blanker().replacer
        stdout, stderr = (process.Output(secrets, partial(progress.delta, kind)) for kind in ("stdout", "stderr"))
        try:
            async with asyncio.timeout(args.timeout) as deadline:
                with (
                    self._running.running(run, progress.seq, deadline) as token,
                    sandbox.invocation(args.argv, env, args.cwd, place, token) as invocation,
                ):
                    ended = await process.run(
                        invocation, stdin, stdout, stderr, folder=copy.root, limit_bytes=sandbox.workspace_bytes
                    )
        except TimeoutError:
            # Secrets are replaced before the cut, since a part of one would not be recognized later.
            printed = run.vault.lasting_secrets().text(stdout.text + stderr.text)[-2000:].strip()
            message = f"the command had not ended after {args.timeout:g} s, so {_UNDONE}"
            raise _Refused("Timeout", f"{message}; it printed: {printed}" if printed else message) from None
        except process.OverDiskLimit:
            raise _over_disk_limit(sandbox) from None
        if limit := sandbox.limit_passed(ended.code, ended.stderr):
            raise _Refused("LimitExceeded", f"{limit}; {_UNDONE}")
        return ended

    async def _collect(
        self, run: Run, turn: Turn, copy: PrivateCopy, found: Differences, sandbox: CommandSandbox
    ) -> FileChanges:
        """Read what the command has written. All but the last few files are stored ahead of the outcome."""
        if sum(size for _, _, size in found.unread) > sandbox.workspace_bytes:
            raise _over_disk_limit(sandbox)
        if large := next((path for path, _, size in found.unread if size > collecting.MAX_FILE_BYTES), None):
            raise _Refused("LimitExceeded", f"{large!r} is over the limit of 128 MiB for one file; {_UNDONE}")
        entries: dict[str, File | None] = dict(found.entries)
        contents: dict[str, bytes] = {}
        conceal = run.vault.concealer().replacer.replace
        for batch in collecting.batches(found.unread):
            await self._staging.store_files(contents)
            changed = await turn.on_disk(partial(copy.read, batch, conceal))
            entries |= {path: entry for path, entry, _ in changed}
            contents = {entry.blob: content for _, entry, content in changed}
        if copy.size_bytes > sandbox.workspace_bytes:
            raise _over_disk_limit(sandbox)
        if sum(map(len, contents.values())) > collecting.BATCH_BYTES:
            await self._staging.store_files(contents)
            contents = {}
        return FileChanges(entries, list(contents.values()))


def _setback(ended: process.Exit) -> Setback | None:
    if not ended.code:
        return None
    printed = ended.stderr.strip() or ended.stdout.strip()
    summary = f"exit {ended.code}: {printed}" if printed else f"exit {ended.code}"
    return Setback(summary, ended.code, may_have_happened=ended.code in _KILLED)


def _over_disk_limit(sandbox: CommandSandbox) -> _Refused:
    limit = f"sandbox.workspace_mb = {sandbox.workspace_bytes // _MB}"
    return _Refused("LimitExceeded", f"the command took the run's files past the limit {limit}; {_UNDONE}")


def _warning(found: Differences, overwritten: list[str]) -> str:
    problems = {
        "sockets, devices and pipes are not kept": [path for path in found.skipped if not is_internal(path)],
        "the command has replaced what other calls changed while it ran": overwritten,
    }
    return "; ".join(f"{text}: {', '.join(map(repr, paths[:3]))}" for text, paths in problems.items() if paths)
