"""Finds the daemon, and starts the per-user daemon if it is needed and not running."""

import fcntl
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import grpc

from chidori_client._net import channels
from chidori_client._net.daemon_program import daemon_command
from chidori_client.errors import DaemonUnavailable
from chidori_proto.discovery import EXIT_HOME_LOCKED, OPERATOR_TOKEN_FILE, Announcement, default_home

_START_TIMEOUT_S = 60
_POLL_S = 0.01
_ANNOUNCED_POLL_S = 0.05
_START_TIME_ERROR_S = 2  # Linux derives a process's start time from a boot time in whole seconds.


class Daemon:
    """The daemon that a client talks to: the one that is named, or else the per-user daemon in `CHIDORI_HOME`."""

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self.home = default_home()
        # A daemon that is named by its address is never started from here.
        self.named_address = ",".join(channels.split(address or os.environ.get("CHIDORI_ADDR") or ""))
        self.named_token = (token or os.environ.get("CHIDORI_TOKEN", "")).strip()

    @property
    def log_path(self) -> Path:
        return self.home / "daemon.log"

    def find(self) -> Announcement | None:
        """Return where the per-user daemon listens, or None if it is not serving."""
        announcement = Announcement.read(self.home)
        if announcement is None:
            return None
        with socket.socket(socket.AF_UNIX) as probe:
            return None if probe.connect_ex(announcement.address.removeprefix("unix://")) else announcement

    def find_if_alive(self) -> Announcement | None:
        """Do as `find` does, but wait for a daemon that is alive and not listening, as while it changes its role."""
        deadline = time.monotonic() + _START_TIMEOUT_S
        while (found := self.find()) is None:
            announced = Announcement.read(self.home)
            if announced is None or not _is_daemon(announced.pid, self.home):
                return None
            if time.monotonic() > deadline:
                raise DaemonUnavailable(f"the daemon (pid {announced.pid}) does not answer; see {self.log_path}")
            time.sleep(_ANNOUNCED_POLL_S)
        return found

    def address(self) -> str:
        """Return the daemon's address, or the list of them, after starting the per-user daemon if need be."""
        channels.choose_daemon(self.named_address)
        return self.named_address or (self.find() or self._start()).address

    def token(self) -> str:
        """Return the token to send, or "". The per-user daemon's operator token is never sent to another daemon."""
        if not (self.named_token.isascii() and self.named_token.isprintable()):
            raise DaemonUnavailable("CHIDORI_TOKEN is no token; copy the one that `chidorictl token create` printed")
        own = Announcement.read(self.home)
        if self.named_token or (self.named_address and not (own and own.address == self.named_address)):
            return self.named_token
        with suppress(OSError):
            return (self.home / OPERATOR_TOKEN_FILE).read_text().strip()
        return ""

    def channel(self) -> "grpc.Channel":
        return channels.blocking(self.address(), self.token())

    def revive(self) -> None:
        """Start the per-user daemon again if it crashed, but not if someone stopped it."""
        if not self.named_address and Announcement.read(self.home):
            self.address()

    def _start(self) -> Announcement:
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Of many commands that race to start it, one does and the others wait here.
            with (self.home / "start.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                return self.find_if_alive() or self._spawn_and_wait()
        except OSError as error:
            raise DaemonUnavailable(
                f"cannot start a daemon in {self.home}: {error.strerror}; set CHIDORI_HOME to another folder"
            ) from None

    def _spawn_and_wait(self) -> Announcement:
        deadline = time.monotonic() + _START_TIMEOUT_S
        child = self._spawn()
        while (announcement := self.find()) is None:
            if child.returncode == EXIT_HOME_LOCKED:  # Another daemon is starting or stopping.
                time.sleep(0.2)
                child = self._spawn()
            elif child.returncode is not None:
                last_line = self.log_path.read_text(errors="replace").rstrip().rpartition("\n")[2]
                raise DaemonUnavailable(f"the daemon did not start: {last_line.removeprefix('chidorid: ')}")
            if time.monotonic() > deadline:
                raise DaemonUnavailable(f"the daemon did not start in {_START_TIMEOUT_S} s; see {self.log_path}")
            time.sleep(_POLL_S)
        return announcement

    def _spawn(self) -> "subprocess.Popen[bytes]":
        return self._popen(dict(os.environ), ["--home", str(self.home)], subprocess.DEVNULL)

    def _popen(self, env: dict[str, str], flags: list[str], stdin: int) -> "subprocess.Popen[bytes]":
        if config := env.get("CHIDORI_CONFIG"):
            env["CHIDORI_CONFIG"] = os.path.abspath(config)
        with open(self.log_path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as log:
            child = subprocess.Popen(
                [*daemon_command(), *flags],
                cwd="/",
                env=env,
                stdin=stdin,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        threading.Thread(target=child.wait, name="chidori-reaper", daemon=True).start()
        return child


def _is_daemon(pid: int, home: Path) -> bool:
    """Return whether this process is the daemon of that folder. After a crash, another may have got its pid."""
    import psutil  # It is slow to import, and seldom needed.

    with suppress(psutil.Error, OSError):
        # The folder's lock would not tell, since a daemon that starts itself anew is without it for a moment.
        process = psutil.Process(pid)
        is_chidorid = any(os.path.basename(word) == "chidorid" for word in process.cmdline()[1:4])
        return is_chidorid and process.create_time() < (home / "daemon.json").stat().st_mtime + _START_TIME_ERROR_S
    return False
