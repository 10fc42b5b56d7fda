"""One daemon, with the disk that it is on and the network that leads to it."""

import json
import os
import random
import shutil
import signal
from contextlib import suppress

import psutil

from chaos.relay import Relay
from support.disk import SmallDisk

_ROLES = {"serving": "active", "standing by": "standby", "no longer the active daemon": "", "stopping": ""}


class Host:
    """A daemon's folder on a small disk. What the daemon is doing is read from its log."""

    def __init__(self, root, megabytes, beside=None):
        """A host that is `beside` another can reach that one's socket."""
        self.name, self.root = root.name, root
        for name in ("home", "copies"):
            (root / name).mkdir(parents=True, exist_ok=True)
        self.disk = SmallDisk(root / "home", megabytes, beside=beside and beside.disk)
        self.home = self.disk.path
        self.socket = self.home / "socket" / "chidorid.sock"
        self.relay = Relay(root / "relay.sock", self.socket)
        self.log = root / "daemon.log"
        self.env = {"CHIDORI_HOME": str(root / "home")}
        self.files = {}  # what the folder has before the daemon's first start
        self.process = None
        self.role = ""  # "active", "standby", or neither
        self.epoch = 0  # of the last lease that it took on a shared store
        self.agents = set()  # the pids of all that it has launched
        self._has_no_database = False
        self._unread = self.log.open("a+b")

    @property
    def is_up(self):
        return self.process is not None and self.process.poll() is None

    def install(self):
        # What a command does on a full disk is its own affair, so the runs' files are kept off the small one.
        (self.home / "copies").symlink_to(self.root / "copies")
        for name, content in self.files.items():
            (self.home / name).touch(0o600)
            (self.home / name).write_bytes(content)

    def wipe(self):
        """Put back the folder of a host that has just been set up. The daemon must be dead."""
        for path in (*self.home.iterdir(), *(self.root / "copies").iterdir()):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)  # A command that is being killed may still write there.
            else:
                path.unlink()
        self.install()

    def send(self, number):
        if self.is_up:
            with suppress(ProcessLookupError):
                os.kill(self.process.pid, number)

    def kill(self):
        """Kill the daemon alone, and wait until it is dead."""
        self.send(signal.SIGKILL)
        self.process.wait()

    def descendants(self):
        with suppress(psutil.Error):
            return [each.pid for each in psutil.Process(self.process.pid).children(recursive=True)]
        return []

    def read_log(self):
        is_up = self.is_up
        while line := self._unread.readline():
            if not line.endswith(b"\n"):
                self._unread.seek(-len(line), os.SEEK_CUR)
                break
            self._has_no_database = b"check [store] url" in line
            with suppress(ValueError):  # A library may print something else.
                self._note(**json.loads(line))
        if not is_up:
            self.role = ""

    def has_failed_first_start(self):
        """A daemon with a new folder does not wait for a database that is away, since its URL may be wrong."""
        return self._has_no_database and self.process.returncode == 1

    def close(self):
        with suppress(FileNotFoundError):
            shutil.copytree(self.home / "output", self.root / "output")
        for part in (self.relay, self.disk, self._unread):
            part.close()

    def _note(self, event, pid=0, epoch=0, **_):
        self.role = _ROLES.get(event, self.role)
        if event == "active":
            self.role, self.epoch = "", epoch
        elif event == "no longer the active daemon" and random.random() < 0.75:
            self.send(signal.SIGKILL)  # It would start anew with all its imports, which costs far more than a fork.
        elif event == "agent started":
            self.agents.add(pid)
