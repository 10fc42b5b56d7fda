"""Stops and restarts the per-user daemon, with signals."""

import fcntl
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from chidori_client import errors
from chidori_client.tooling import Daemon, settings
from chidori_proto.discovery import Announcement
from chidorictl.views.output import say

_EXPLAIN_AFTER_S = 2
_STOP_TIMEOUT_S = 300
_PROVIDER_PREFIXES = ("OPENAI_", "ANTHROPIC_", "OPENROUTER_", "GEMINI_", "GOOGLE_", "DEEPSEEK_", "OLLAMA_")


def own_daemon() -> Daemon:
    """Return the per-user daemon, or raise if `CHIDORI_ADDR` names another."""
    daemon = Daemon()
    if daemon.named_address:
        raise errors.ChidoriError("CHIDORI_ADDR names a daemon that is not yours to start or stop; unset it first")
    return daemon


def compare_provider_settings() -> None:
    """Raise if the per-user daemon has another URL for a provider than this shell has, and say if it has another key.

    A variable that the daemon lacks altogether needs neither, since the daemon then refuses the model.
    """
    names = [name for name in settings.provider_variables() if name.startswith(_PROVIDER_PREFIXES)]
    daemon = Daemon()
    if not names or daemon.named_address or not (announcement := Announcement.read(daemon.home)):
        return
    import psutil  # It is slow to import.

    try:
        used = psutil.Process(announcement.pid).environ()
    except (psutil.Error, OSError):
        return
    differing = [name for name in names if used.get(name) and used[name] != os.environ[name]]
    if urls := [name for name in differing if not name.endswith("_API_KEY")]:
        raise errors.ChidoriError(
            f"the daemon would send prompts to another server than this shell's {' and '.join(urls)}; "
            "run `chidorictl daemon restart` to use yours, or unset yours to use the daemon's"
        )
    if differing:
        say(
            f"note: model calls use the daemon's {' and '.join(differing)}, and this shell's values differ; "
            "to use yours, run `chidorictl daemon restart`"
        )


def require_valid_config(daemon: Daemon) -> None:
    """Raise if a daemon that is started from this shell would refuse its config."""
    argv = [sys.executable, "-P", "-m", "chidorid", "--home", str(daemon.home), "--check"]
    checked = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if checked.returncode:
        cause = checked.stderr.rstrip().rpartition("\n")[2].removeprefix("chidorid: ")
        raise errors.ChidoriError(f"the daemon was not restarted: {cause}")


def restart_in_place(daemon: Daemon) -> None:
    """Restart the daemon if it is running. It keeps its own keys and config, which this shell may not have."""
    with (daemon.home / "start.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # No other command may start a daemon while this one is down.
        if (announcement := daemon.find()) is None:
            return
        # Each start makes a new socket, which may reuse the old inode number but has a new modification time.
        socket = Path(announcement.address.removeprefix("unix://"))
        made_at = socket.stat().st_mtime_ns

        def is_back() -> bool:
            with suppress(FileNotFoundError):
                return socket.stat().st_mtime_ns != made_at and bool(daemon.find())
            return False

        _signal_and_wait(daemon, announcement.pid, signal.SIGUSR1, is_back, timeout_s=math.inf)
    daemon.address()  # If the daemon did not come back, this raises an error that says why.


def stop_daemon(daemon: Daemon) -> int | None:
    """Stop the daemon and wait for it to exit. Return its pid, or None if it was not running."""
    announcement = daemon.find_if_alive()
    if announcement is None:
        Announcement.withdraw(daemon.home)  # Otherwise the clients of a daemon that crashed would start it again.
        return None
    _signal_and_wait(daemon, announcement.pid, signal.SIGTERM, lambda: False, timeout_s=_STOP_TIMEOUT_S)
    return announcement.pid


def _signal_and_wait(daemon: Daemon, pid: int, number: int, is_done: Callable[[], bool], *, timeout_s: float) -> None:
    """Send a signal, and wait until `is_done` returns True or the process is gone."""
    import psutil  # It is slow to import, and few commands need it.

    started, told = time.monotonic(), False
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        process = psutil.Process(pid)
        os.kill(pid, number)
        # A process keeps its sockets and its lock until its last thread has ended.
        while (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1) and not is_done():
            waited = time.monotonic() - started
            if waited > timeout_s:
                raise errors.ChidoriError(f"the daemon (pid {pid}) does not stop; see {daemon.log_path}")
            if waited > _EXPLAIN_AFTER_S and not told:
                told = True
                say("waiting for calls in flight")
            time.sleep(0.02)
