"""Commands that back up, restore, migrate, check and shrink the store."""

import fcntl
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import orjson
from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import Daemon
from chidori_common.store_checks import CRASH_SIGNALS, CRASHED_CHECK, REPLACED_STORES, UNCLEARED_MARK
from chidori_common.views import wording
from chidori_proto.v1 import admin_pb2 as pb
from chidorictl.arguments.options import Json, text
from chidorictl.daemon_control import restart_in_place, stop_daemon
from chidorictl.exits import Exit, UsageError
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json, show_table

_PROGRESS_EVERY_S = 1
_DRAFT_PREFIX = ".chidori-backup-"

_Database = Annotated[
    str,
    Option(
        "--to",
        metavar="URL",
        callback=text,
        help="A PostgreSQL database, or - to read its URL from standard input. The default is [store] of the config.",
    ),
]


@dataclass(slots=True)
class _Outcome:
    """What a check, a restore or a migration has reported."""

    problems: list[tuple[str, str]] = field(default_factory=list)  # each with its run's id, if it has one
    advice: str = "`chidorictl restore` a copy, or `chidorictl delete` the damaged runs"
    result: dict[str, Any] = field(default_factory=dict)

    def require_sound(self, what: str, consequence: str) -> None:
        if self.problems:
            names = ", ".join(dict.fromkeys(run_id or problem for run_id, problem in self.problems))
            raise ChidoriError(f"{what} is damaged ({names[:300]}), so {consequence}")


class _Progress:
    """Prints progress at most once a second, so a quick command prints none. A count that it has begun, it ends."""

    def __init__(self) -> None:
        self._said_at = time.monotonic()
        self._unfinished = ""

    def __call__(self, what: str, done: int, total: int) -> None:
        if time.monotonic() - self._said_at > _PROGRESS_EVERY_S or (what == self._unfinished and done == total):
            self._said_at = time.monotonic()
            self._unfinished = what if done < total else ""
            say(f"{done:,} of {total:,} {what}")


def backup(
    file: Annotated[
        Path, Argument(metavar="FILE", help="The file to write. It is replaced only once the new copy is whole.")
    ],
    json: Json = False,
) -> None:
    """Copy the store to a file, while the daemon serves."""
    # The finished copy is renamed to FILE, which must not replace a device, a pipe or the store itself.
    if os.path.exists(file) and not file.is_file():
        raise UsageError(f"{file} is not a regular file; name the file to write")
    if file.resolve().parent in ((Daemon().home / name).resolve() for name in ("store", "replica")):
        raise UsageError(f"{file} is inside the store; name a file elsewhere")
    progress, size = _Progress(), 0
    try:
        _remove_abandoned_drafts(file.parent)
        descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=_DRAFT_PREFIX)
        try:
            with open(descriptor, "wb") as copy:
                with suppress(OSError):  # Not every file system has locks.
                    fcntl.flock(copy, fcntl.LOCK_EX)
                for piece in remote().admin.Backup(pb.BackupRequest()):
                    size += copy.write(piece.data)
                    progress("MiB copied (free pages are left out)", size >> 20, piece.size >> 20)
                copy.flush()
                os.fsync(copy.fileno())
                os.replace(draft, file)
        finally:
            Path(draft).unlink(missing_ok=True)
        os.fsync(os.open(file.parent, os.O_RDONLY))
    except OSError as error:
        raise ChidoriError(f"cannot write {file}: {error.strerror}; name another file") from None
    if json:
        show_json({"path": str(file), "bytes": size})
    else:
        show(f"wrote {file} ({size:,} bytes)")


def restore(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="A file that `backup` wrote.")] = None,
    mirror: Annotated[str, Option("--from", metavar="URL", callback=text, help="A mirror, rather than a backup.")] = "",
    to: _Database = "",
    json: Json = False,
) -> None:
    """Check a copy, and then replace the store with it. The old one is kept, as store.replaced-*."""
    if bool(file) == bool(mirror):
        raise UsageError("give either a FILE or --from URL")
    own = Daemon()
    if own.named_address and not to and not _is_ours_and_down(own):
        raise ChidoriError(
            "CHIDORI_ADDR names a daemon that is not yours to restart; stop it, and restore on its host with "
            "CHIDORI_HOME naming its folder"
        )
    action = ("backup", str(own.home), str(file)) if file else ("mirror", str(own.home), mirror)
    outcome = _outcome(_offline(*action, url=_url(to)))
    outcome.require_sound("the copy", "nothing was replaced; restore another")
    database = outcome.result.get("database")  # Its daemons start again by themselves.
    if not database:
        restart_in_place(own) if own.find() else stop_daemon(own)
    note = "its unfinished runs wait in `chidorictl inbox` until you resume them"
    if json:
        show_json({"restored": True, "home": str(own.home), **outcome.result})
    else:
        show(f"restored into {database}; {note}" if database else f"restored; {note}")
    if not database and (own.home / "replica").exists() and (own.home / "store.restored").exists():
        say("this is a local store, for a config without [store]; to restore into the database, give --to")


def migrate(to: _Database = "", json: Json = False) -> None:
    """Copy the stopped daemon's store to PostgreSQL, and check the copy. If this is interrupted, run it again."""
    outcome = _outcome(_offline("migrate", str(Daemon().home), url=_url(to)))
    outcome.require_sound("the store", "nothing was copied; restore a backup, or delete the damaged runs")
    result = outcome.result
    if json:
        show_json(result)
        return
    runs = wording.count(result["runs"], "run")
    show(
        f"copied {runs} to {result['database']}" if result["copied"] else f"{result['database']} has this store already"
    )
    say("put its URL into [store] of the daemon's config, and start the daemon")


def fsck(json: Json = False) -> Exit:
    """Check every checksum, range and reference in the store, and name the damaged runs."""
    own = Daemon()
    has_own, has_replica = (own.home / "store").exists(), (own.home / "replica").exists()
    if (own.named_address and not _is_ours_and_down(own)) or own.find() or not (has_own or has_replica):
        reports = (
            {described.name: value for described, value in each.ListFields()}
            for each in remote().admin.Check(pb.CheckRequest())
        )
        outcome = _outcome(reports)
    else:  # The store is checked without the daemon, since damage may be why that is not running.
        outcome = _outcome(_offline("check" if has_own else "check-database", str(own.home)))
    problems = outcome.problems
    if json:
        damaged = sorted({run_id for run_id, _ in problems if run_id})
        listed = [{"run_id": run_id or None, "problem": what} for run_id, what in problems]
        show_json({"ok": not problems, "damaged_runs": damaged, "problems": listed})
    elif problems:
        show_table(("RUN", "PROBLEM"), problems)
        say(outcome.advice)
    else:
        show("the store is sound")
    return Exit.FAILURE if problems else Exit.SUCCESS


def compact(json: Json = False) -> None:
    """Give the disk space of deleted runs back. With a local store, this restarts the daemon."""
    status = remote().admin.Status(pb.StatusRequest())
    own, before, after = Daemon(), status.store_bytes, None
    if status.HasField("shared_store"):
        if problems := remote().admin.Compact(pb.CompactRequest()).problems:
            raise ChidoriError(f"the compaction is incomplete: {'; '.join(problems)}")
        after = remote().admin.Status(pb.StatusRequest()).store_bytes
    elif own.named_address:
        remote().admin.Compact(pb.CompactRequest())
    else:
        # The old file is held open, so that the new one cannot reuse its inode number.
        with (own.home / "store/data.mdb").open("rb") as old:
            say(f"copying what is in use of {before:,} bytes")
            remote().admin.Compact(pb.CompactRequest())
            restart_in_place(own)
            remote.cache_clear()
            after = remote().admin.Status(pb.StatusRequest(), wait_for_ready=True).store_bytes
            if os.path.samestat(os.fstat(old.fileno()), (own.home / "store/data.mdb").stat()):
                raise ChidoriError(
                    f"the store could not be copied, and is as it was; free some room, or see {own.log_path}"
                )
        if uncleared := [str(mark.parent) for mark in sorted(own.home.glob(f"{REPLACED_STORES}/{UNCLEARED_MARK}"))]:
            raise ChidoriError(
                f"the store is compacted, but deleted runs may remain in what a restore set aside; {own.log_path} says "
                f"why. Once you need nothing from it, remove {', '.join(uncleared)} and its output.replaced-* folder"
            )
    if json:
        show_json({"bytes_before": before, "bytes_after": after})
    else:
        show("it is compacted when the daemon next starts" if after is None else f"{before:,} bytes are now {after:,}")


def _remove_abandoned_drafts(folder: Path) -> None:
    """Delete the partial copies that killed backups left. A running backup holds a lock on its own."""
    for draft in folder.glob(f"{_DRAFT_PREFIX}*"):
        with suppress(OSError):
            if draft.is_file() and draft.stat().st_size:
                with draft.open("rb") as held:
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    draft.unlink()


def _is_ours_and_down(own: Daemon) -> bool:
    """Return whether `CHIDORI_ADDR` names a socket in `CHIDORI_HOME` whose daemon is stopped."""
    return own.named_address.startswith(f"unix://{own.home}/") and not own.find()


def _url(given: str) -> str:
    url = (sys.stdin.readline() if given == "-" else given).strip()
    if given and not url:
        raise UsageError("--to has no URL; with `--to -`, give it on standard input")
    return url


def _offline(*arguments: str, url: str = "") -> Iterator[dict[str, Any]]:
    """Run the daemon's offline tool in a process of its own, which a damaged store may crash. Yield its reports."""
    argv = [sys.executable, "-P", "-m", "chidorid.maintenance.offline", *arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as process:
        assert process.stdin
        with suppress(BrokenPipeError):  # The pipe stays open, so the process can tell if this one is killed.
            os.write(process.stdin.fileno(), f"{url}\n".encode())
        for report in map(orjson.loads, process.stdout or ()):
            if report.get("finished"):
                return
            if "error" in report:
                raise ChidoriError(report["error"])
            yield report
    if -process.returncode not in CRASH_SIGNALS:
        raise ChidoriError(f"the check's process ended early, with the status {process.returncode}; run this again")
    yield {"problem": CRASHED_CHECK}


def _outcome(reports: Iterable[dict[str, Any]]) -> _Outcome:
    """Show the progress that is reported, and return the rest."""
    progress, outcome = _Progress(), _Outcome()
    try:
        for report in reports:
            if "problem" in report:
                outcome.problems.append((report.get("run_id", ""), report["problem"]))
            elif "advice" in report:
                outcome.advice = report["advice"]
            elif "result" in report:
                outcome.result = report["result"]
            else:
                progress(report["step"], report.get("done", 0), report.get("total", 0))
    except ChidoriError:
        if not outcome.problems:
            raise
    return outcome


COMMANDS = (backup, restore, migrate, fsck, compact)
