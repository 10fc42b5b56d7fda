"""`chidorictl daemon`: the per-user daemon."""

import fcntl
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import grpc
import typer

from chidori_client import errors
from chidori_client._net import channels
from chidori_client._net.daemon import Daemon
from chidori_proto.discovery import Announcement
from chidori_proto.v1 import admin_pb2
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidorictl.arguments.options import Json
from chidorictl.exits import Exit
from chidorictl.remote import remote
from chidorictl.views import wording
from chidorictl.views.output import say, show, show_json

app = typer.Typer(help="Start, stop and inspect the daemon.", no_args_is_help=True, rich_markup_mode=None)

_PATIENCE_S = 2
_STOP_TIMEOUT_S = 300


@app.command()
def start(json: Json = False) -> Exit:
    """Start it, if it is not running. Any other command does that too."""
    own_daemon().address()
    status(json)  # It has started, even if its mirror is stopped.
    return Exit.SUCCESS


@app.command()
def stop(json: Json = False) -> None:
    """Stop it, once the calls in flight have committed. Unfinished runs go on at its next start."""
    pid = stop_daemon(own_daemon())
    if json:
        show_json({"running": False, "pid": pid})
    else:
        show(f"stopped (pid {pid})" if pid else "not running")


@app.command()
def restart(json: Json = False) -> Exit:
    """Stop it and start it again, with this shell's keys and the config as it is now."""
    stop_daemon(own_daemon())
    return start(json)


@app.command()
def status(json: Json = False) -> Exit:
    """Say whether it is running, without starting it. Exits with 1 if it is not, or if its mirror is stopped."""
    daemon = Daemon()
    announcement = None if daemon.named_address else daemon.find()
    address = announcement.address if announcement else daemon.named_address
    if not address:
        if json:
            show_json({"running": False, "pid": None, "address": None, "home": str(daemon.home)})
        else:
            show("not running; `chidorictl daemon start` or any other command starts it")
        return Exit.FAILURE
    try:
        with channels.blocking(address, daemon.token()) as channel:
            found = AdminStub(channel).Status(admin_pb2.StatusRequest(), timeout=10)
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
            raise
        raise errors.DaemonUnavailable(f"no answer from the daemon at {address}; see its log") from None
    fields = {
        "pid": found.pid,
        "address": found.address,
        "tcp_address": found.tcp_address or None,
        "version": found.version,
        "home": found.home,
        "started_at": wording.timestamp(found.started_at_ms),
        "leases": found.leases,
        "store_bytes": found.store_bytes,
        "providers": list(found.providers),
        "store_error": found.store_error or None,
        "mirror": _mirror(found.mirror, json=json) if found.HasField("mirror") else None,
    }
    if json:
        show_json({"running": True, **fields})
    else:
        fields["providers"] = ", ".join(found.providers) or "none but echo"
        show("\n".join(["running", *(f"{name:<12}{value}" for name, value in fields.items() if value is not None)]))
    return Exit.FAILURE if found.mirror.stopped else Exit.SUCCESS


@app.command()
def reload(json: Json = False) -> None:
    """Have it read its config and its ceiling again. If either is invalid, nothing changes."""
    later = list(remote().admin.Reload(admin_pb2.ReloadRequest()).needs_restart)
    if json:
        show_json({"reloaded": True, "needs_restart": later})
    else:
        show("reloaded" + f"; the change to {', '.join(later)} needs a restart" * bool(later))


def _mirror(mirror: admin_pb2.MirrorStatus, *, json: bool) -> object:
    if json:
        return {
            "url": mirror.url,
            "lag_commits": mirror.lag_commits,
            "lag_ms": mirror.lag_ms,
            "error": mirror.error or None,
            "stopped": mirror.stopped,
        }
    if mirror.stopped:
        return f"{mirror.url}, stopped: {mirror.error}"
    lag = f"{wording.count(mirror.lag_commits, 'commit')} and {wording.duration(mirror.lag_ms)} behind"
    return ", ".join(
        filter(None, (mirror.url, lag if mirror.lag_commits or mirror.error else "up to date", mirror.error))
    )


def own_daemon() -> Daemon:
    daemon = Daemon()
    if daemon.named_address:
        raise errors.ChidoriError("CHIDORI_ADDR names a daemon that is not yours to start or stop; unset it first")
    return daemon


def restart_in_place(daemon: Daemon) -> None:
    """If it is running. It keeps its own keys and config, which this shell may not have."""
    with (daemon.home / "start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # No other command starts or restarts one in the gap.
        if (announcement := daemon.find()) is None:
            return
        # Each start makes a new socket. Its inode's number may be the old one's, but not its time.
        socket = Path(announcement.address.removeprefix("unix://"))
        made_at = socket.stat().st_mtime_ns

        def is_back() -> bool:
            with suppress(FileNotFoundError):
                return socket.stat().st_mtime_ns != made_at and bool(daemon.find())
            return False

        _signal_and_wait(daemon, announcement.pid, signal.SIGUSR1, is_back, timeout_s=math.inf)
    daemon.address()  # If it did not come back, this says why.


def stop_daemon(daemon: Daemon) -> int | None:
    announcement = daemon.find()
    if announcement is None:
        Announcement.withdraw(daemon.home)  # If it crashed, its clients would start it again.
        return None
    _signal_and_wait(daemon, announcement.pid, signal.SIGTERM, lambda: False, timeout_s=_STOP_TIMEOUT_S)
    return announcement.pid


def _signal_and_wait(daemon: Daemon, pid: int, number: int, is_done: Callable[[], bool], *, timeout_s: float) -> None:
    """Until that is done, or the process is gone."""
    import psutil

    started, told = time.monotonic(), False
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        process = psutil.Process(pid)
        os.kill(pid, number)
        while process.status() != psutil.STATUS_ZOMBIE and not is_done():
            waited = time.monotonic() - started
            if waited > timeout_s:
                raise errors.ChidoriError(f"the daemon (pid {pid}) does not stop; see {daemon.log_path}")
            if waited > _PATIENCE_S and not told:
                told = True
                say("waiting for calls in flight")
            time.sleep(0.02)
