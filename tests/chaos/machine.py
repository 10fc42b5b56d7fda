"""Everything that the faults act on."""

import ctypes
import json
import os
import random
import secrets
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from chaos.event_log import EventLog
from chaos.relay import Relay
from chaos.service import QUEUE
from chidori_client._net import channels
from support.box import BIN, Box
from support.disk import SmallDisk
from support.provider import completion
from support.site import Site

AGENTS = Path(__file__).with_name("agents")
LEASE_TTL_S = 1.0
# The mirror is a folder. These keep its client from ever looking for a real account.
NO_CLOUD = {"AWS_ACCESS_KEY_ID": "chaos", "AWS_SECRET_ACCESS_KEY": "made-up", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class Machine(Box):
    """A box with a daemon on a small disk, a mirror, two workers behind a relay, and a web site."""

    def __init__(self, root, *, megabytes, daemon_argv):
        super().__init__(root)
        # The faults aim at an agent by the pid that it writes to the event log, and the workers take only this profile.
        self.without_sandbox()
        self.env["CHIDORI_POLICY"] = "trusted"
        self.disk = SmallDisk(self.home, megabytes)
        self.home = self.disk.path
        # What a command does on a full disk is its own affair, so the runs' files are kept off the small one.
        (root / "copies").mkdir()
        (self.home / "copies").symlink_to(root / "copies")
        self.socket = self.home / "socket" / "chidorid.sock"
        self.events = EventLog(self.project / "events.jsonl")
        self.relay = Relay(self.project / "relay.sock", self.socket)
        self.site = Site()
        self.site.pages = {"/order": self._order, "/v1/chat/completions": self._complete}
        self.env |= {"OPENAI_BASE_URL": f"{self.site.url}/v1", "OPENAI_API_KEY": "k"}
        self.env["CHIDORI_TOKEN"] = secrets.token_hex(16)
        (self.home / "operator.token").write_text(self.env["CHIDORI_TOKEN"])
        self.env |= NO_CLOUD
        self.mirror = root / "mirror"
        self.mirror.mkdir()
        self.mirror.with_suffix(".away").touch()
        mirror = f'mirror = {{ url = "{self.mirror}", interval_s = 0.3 }}'
        self.configure(f"runs.lease_ttl_s = {LEASE_TTL_S}\n{mirror}\n{QUEUE}")
        shutil.copytree(AGENTS, self.project, dirs_exist_ok=True)
        self._argvs = {"daemon": daemon_argv, "a": ("python", "worker.py"), "b": ("python", "worker.py")}
        self._services = {}
        self.crashes = []  # exits that no fault explains

    @property
    def daemon_pid(self):
        return self._services["daemon"].pid

    @property
    def is_serving(self):
        return (announced := self.daemon) is not None and announced.pid == self.daemon_pid

    def spawn(self, program, *arguments, **options):
        """Start a program where the small disk is mounted. Only the test itself reaches that disk through /proc."""
        return super().spawn(*self.disk.enter, f"--wdns={self.project}", BIN / program, *arguments, **options)

    def channel(self):
        return channels.blocking(f"unix://{self.socket}", self.token)

    def keep_up(self):
        """Start whatever has ended, as a service manager would."""
        for name, argv in self._argvs.items():
            process = self._services.get(name)
            if process and process.poll() is None:
                continue
            if process and process.returncode not in (0, -signal.SIGKILL):
                self.crashes.append(f"{' '.join(map(str, argv))} exited with code {process.returncode}")
            with (self.project / f"{name}.log").open("a") as log:
                self._services[name] = self.spawn(*argv, stdout=log, stderr=log, start_new_session=True)

    def toggle_mirror(self):
        """Put a plain file in the place of the mirror's folder, so that uploads fail, or put the folder back."""
        here, away = bytes(self.mirror), bytes(self.mirror.with_suffix(".away"))
        # In one step, or the daemon would make a new folder in between.
        if ctypes.CDLL(None, use_errno=True).renameat2(_AT_FDCWD, here, _AT_FDCWD, away, _RENAME_EXCHANGE):
            raise OSError(os.strerror(ctypes.get_errno()))

    def owns(self, pid):
        """Return whether the pid is a live agent of this machine, and not another process that has reused the pid."""
        with suppress(psutil.Error):
            return psutil.Process(pid).cwd() == str(self.project.resolve())
        return False

    def log(self):
        return (self.project / "daemon.log").read_text()

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        for line in self.log().splitlines():
            if '"agent started"' in line and self.owns(pid := json.loads(line)["pid"]):
                with suppress(psutil.Error):
                    psutil.Process(pid).kill()
        shutil.copytree(self.home / "output", self.project / "output")
        for part in (self.relay, self.site, self.disk, *self._listeners):
            part.close()

    def _effect(self, text):
        run, call = text.split()
        value = secrets.token_hex(6)
        self.events.write("did", run, call=call, value=value)
        time.sleep(random.uniform(0, 0.06))
        return value

    def _order(self, page):
        page.reply(self._effect(page.body.decode()).encode())

    def _complete(self, page):
        page.json(completion({"content": self._effect(json.loads(page.body)["messages"][-1]["content"])}))
