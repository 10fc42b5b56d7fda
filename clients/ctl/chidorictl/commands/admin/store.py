"""Commands that back up, restore, check and shrink the store."""

import fcntl
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import orjson
from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import Daemon
from chidori_common.store_checks import CRASH_SIGNALS, CRASHED_CHECK, REPLACED_STORES, UNCLEARED_MARK
from chidori_proto.v1 import admin_pb2 as pb
from chidorictl.arguments.options import Json, text
from chidorictl.daemon_control import restart_in_place, stop_daemon
from chidorictl.exits import Exit, UsageError
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json, show_table

_PROGRESS_EVERY_S = 1
_DRAFT_PREFIX = ".chidori-backup-"


class _Progress:
    """Prints progress at most once a second, so a quick command prints none."""

    def __init__(self) -> None:
        self._said_at = time.monotonic()

    def __call__(self, what: str, done: int, total: int) -> None:
        if time.monotonic() - self._said_at > _PROGRESS_EVERY_S:
            self._said_at = time.monotonic()
            say(f"{done:,} of {total:,} {what}")


def backup(
    file: Annotated[Path, Argument(metavar="FILE", help="It is replaced only once the new copy is whole.")],
    json: Json = False,
) -> None:
    """Copy the store to a file, while the daemon serves."""
    # The finished copy is renamed to FILE, which must not replace a device, a pipe or the store itself.
    if os.path.exists(file) and not file.is_file():
        raise UsageError(f"{file} is not a regular file; name the file to write")
    if file.resolve().parent == (Daemon().home / "store").resolve():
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
        raise ChidoriError(f"cannot write {file}: {error.strerror}") from None
    if json:
        show_json({"path": str(file), "bytes": size})
    else:
        show(f"wrote {file} ({size:,} bytes)")


def restore(
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="A backup.")] = None,
    mirror: Annotated[str, Option("--from", metavar="URL", callback=text, help="A mirror, rather than a backup.")] = "",
    json: Json = False,
) -> None:
    """Check a copy, and then replace the store with it. The old one is kept, as store.replaced-*."""
    if bool(file) == bool(mirror):
        raise UsageError("give either a FILE or --from URL")
    own = Daemon()
    if own.named_address and not _is_ours_and_down(own):
        raise ChidoriError(
            "CHIDORI_ADDR names a daemon that is not yours to restart; stop it, and restore on its host with "
            "CHIDORI_HOME naming its folder"
        )
    action = ("backup", str(own.home), str(file)) if file else ("mirror", str(own.home), mirror)
    if problems := _problems(_offline(*action)):
        names = ", ".join(dict.fromkeys(run_id or what for run_id, what in problems))
        raise ChidoriError(f"the copy is damaged ({names[:300]}), so nothing was replaced; restore another")
    if own.find():
        restart_in_place(own)
    else:
        stop_daemon(own)
    note = "its unfinished runs wait in `chidorictl inbox` until you resume them"
    if json:
        show_json({"restored": True, "home": str(own.home)})
    else:
        show(f"restored; {note}")


def fsck(json: Json = False) -> Exit:
    """Check every checksum, range and reference in the store, and name the damaged runs."""
    own = Daemon()
    if (own.named_address and not _is_ours_and_down(own)) or own.find() or not (own.home / "store").exists():
        reports = (
            {field.name: value for field, value in each.ListFields()}
            for each in remote().admin.Check(pb.CheckRequest())
        )
        problems = _problems(reports)
    else:  # The store is checked without the daemon, since damage may be why that is not running.
        problems = _problems(_offline("check", str(own.home)))
    if json:
        damaged = sorted({run_id for run_id, _ in problems if run_id})
        listed = [{"run_id": run_id or None, "problem": what} for run_id, what in problems]
        show_json({"ok": not problems, "damaged_runs": damaged, "problems": listed})
    elif problems:
        show_table(("RUN", "PROBLEM"), problems)
        say("`chidorictl restore` a copy, or `chidorictl delete` the damaged runs")
    else:
        show("the store is sound")
    return Exit.FAILURE if problems else Exit.SUCCESS


def compact(json: Json = False) -> None:
    """Give the disk space of deleted runs back. This restarts the daemon."""
    before = remote().admin.Status(pb.StatusRequest()).store_bytes
    own, after = Daemon(), None
    if own.named_address:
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


def _offline(*arguments: str) -> Iterator[dict[str, Any]]:
    """Run the daemon's offline tool in a process of its own, which a damaged store may crash. Yield its reports."""
    argv = [sys.executable, "-P", "-m", "chidorid.maintenance.offline", *arguments]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        for report in map(orjson.loads, process.stdout or ()):
            if report.get("finished"):
                return
            if "error" in report:
                raise ChidoriError(report["error"])
            yield report
    if -process.returncode not in CRASH_SIGNALS:
        raise ChidoriError(f"the check's process ended early, with the status {process.returncode}; run this again")
    yield {"problem": CRASHED_CHECK}


def _problems(reports: Iterable[dict[str, Any]]) -> list[tuple[str, str]]:
    """Show a check's progress, and return the problems that it reports, each as a run id and a description."""
    progress, problems = _Progress(), []
    try:
        for report in reports:
            if "problem" in report:
                problems.append((report.get("run_id", ""), report["problem"]))
            else:
                progress(report["step"], report.get("done", 0), report.get("total", 0))
    except ChidoriError:
        if not problems:
            raise
    return problems


COMMANDS = (backup, restore, fsck, compact)
