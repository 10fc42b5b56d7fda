"""Everything that the faults act on."""

import ctypes
import json
import os
import random
import secrets
import select
import shutil
import signal
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil

from chaos.event_log import EventLog
from chaos.host import Host
from chaos.service import QUEUE
from chidori_client._net import channels
from support.box import BIN, Box, is_alive
from support.provider import completion
from support.site import Site
from support.warm import WarmCommands, WarmDaemons, WarmScripts

AGENTS = Path(__file__).with_name("agents")
LEASE_TTL_S = 1.0
# The mirror is a folder. These keep its client from ever looking for a real account.
NO_CLOUD = {"AWS_ACCESS_KEY_ID": "chaos", "AWS_SECRET_ACCESS_KEY": "made-up", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}

_WIDE_CONFIG = """
http.listen = "127.0.0.1:0"
providers.openai.models.scarce.max_concurrent = 1
"""
# Each daemon would import these at its first use of them.
_LATE_MODULES = (
    "chidorid.effects.http_exchange",
    "chidorid.providers.transport",
    "genai_prices.data",
    "httpcore2",
    "obstore.store",
)
_WIDE_MODULES = ("chidorid.api.gateway_servers", "chidorid.server.http_wiring", "re2")
_WORKER_MODULES = ("chidori_client.client", "chidori_client.api")

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class Machine(Box):
    """A box with a daemon on a small disk, a mirror, two workers behind a relay, and a web site."""

    daemon_modules = _LATE_MODULES  # what its daemons import beyond the usual
    poll_s = 0.1  # The person looks at the runs this often.
    lateness_s = 5  # A request may wait this long for a daemon that is under a fault.

    def __init__(self, root, *, megabytes, daemon_argv, is_wide, names=("a",)):
        super().__init__(root)
        # The faults aim at an agent by the pid that it writes to the event log, and the workers take only this profile.
        self.without_sandbox()
        self.env["CHIDORI_POLICY"] = "trusted"
        self.events = EventLog(self.project / "events.jsonl")
        self.site = Site()
        self.site.pages = {"/order": self._order, "/page": self._page, "/v1/chat/completions": self._complete}
        self.env |= {"OPENAI_BASE_URL": f"{self.site.url}/v1", "OPENAI_API_KEY": "k"}
        self.env["CHIDORI_TOKEN"] = secrets.token_hex(16)
        self.env |= NO_CLOUD
        self.mirror = None
        self.is_wide = is_wide
        self._scarce_requests, self._counting = [], threading.Lock()
        self.hosts = []
        for name in names:
            self.hosts.append(host := Host(root / name, megabytes, beside=self.hosts[0] if self.hosts else None))
            config = (f"runs.lease_ttl_s = {LEASE_TTL_S}", self._set_up(host), QUEUE, _WIDE_CONFIG if is_wide else "")
            host.files = {
                "config.toml": "\n".join(config).encode(),
                "operator.token": self.env["CHIDORI_TOKEN"].encode(),
                "authority.key": (self.home / "authority.key").read_bytes(),
            }
            host.install()
        self.address = ",".join(f"unix://{host.socket}" for host in self.hosts)
        shutil.copytree(AGENTS, self.project, dirs_exist_ok=True)
        self._daemon_argv = daemon_argv
        forked = [] if daemon_argv else self.hosts
        modules = (*self.daemon_modules, *(_WIDE_MODULES if is_wide else ()))
        self._warm = {host: WarmDaemons(self._prefix(host), *modules) for host in forked}
        self._warm_workers = WarmScripts(self._prefix_of_workers(), *_WORKER_MODULES)
        self._workers = dict.fromkeys(("first", "second"))
        self._crashes = []  # exits that no fault explains

    @property
    def active(self):
        """The host whose daemon took the store's lease last."""
        return max(self.hosts, key=lambda host: host.epoch)

    @property
    def relays(self):
        return [host.relay for host in self.hosts]

    @property
    def is_serving(self):
        return self.active.role == "active" and self.active.is_up

    @cached_property
    def commands(self):
        """Runs `chidorictl` outside the machine."""
        return WarmCommands()

    def spawn(self, program, *arguments, **options):
        """Start a program where the small disks are mounted. Only the test itself reaches them through /proc."""
        return super().spawn(*self._prefix_of_workers(), BIN / program, *arguments, env=self._env_inside(), **options)

    def channel(self):
        return channels.blocking(self.address, self.env["CHIDORI_TOKEN"])

    def keep_up(self):
        """Start whatever has ended, as a service manager would."""
        for host in self.hosts:
            host.read_log()
            if not host.is_up:
                host.read_log()  # It may have ended just after the first reading.
                if not host.has_failed_first_start():
                    self._note_exit(f"the daemon of host {host.name}", host.process)
                host.process = self._start_daemon(host)
        for name, process in self._workers.items():
            if not process or process.poll() is not None:
                self._note_exit(f"the {name} worker", process)
                with (self.project / f"{name}.log").open("a") as log:
                    env = self.env | self._env_inside()
                    self._workers[name] = self._warm_workers.start(self.project, env, log, "worker.py")

    def audit(self, checker):
        """A single daemon has no promises beyond those that the event log shows."""

    def compare_replicas(self, checker):
        return True

    def problems(self):
        """Return the exits that no fault explains, and the tracebacks in the daemons' logs."""
        lines = (line for host in self.hosts for line in host.log.read_text().splitlines())
        return [*self._crashes, *(line for line in lines if "Traceback" in line)]

    def toggle_mirror(self):
        """Put a plain file in the place of the mirror's folder, so that uploads fail, or put the folder back."""
        here, away = bytes(self.mirror), bytes(self.mirror.with_suffix(".away"))
        # In one step, or the daemon would make a new folder in between.
        if ctypes.CDLL(None, use_errno=True).renameat2(_AT_FDCWD, here, _AT_FDCWD, away, _RENAME_EXCHANGE):
            raise OSError(os.strerror(ctypes.get_errno()))

    def owns(self, pid):
        """Return whether the pid is a live agent of this machine, and not another process that has reused the pid."""
        if worker := next((each for each in self._workers.values() if each and each.pid == pid), None):
            return is_alive(pid) and worker.poll() is None
        with suppress(psutil.Error):
            return f"{self.project.parent}/" in psutil.Process(pid).environ().get("CHIDORI_ADDR", "")
        return False

    def programs(self):
        """Return the pids of the live sandboxes in which a run has a program."""
        found = []
        for host in self.hosts:
            host.agents = set(filter(self.owns, host.agents))
            for pid in host.agents:
                with suppress(psutil.Error):
                    found += [pid] if "program.sh" in " ".join(psutil.Process(pid).cmdline()) else []
        return found

    def close(self):
        for process in filter(
            None, (*self._processes, *self._workers.values(), *(host.process for host in self.hosts))
        ):
            process.kill()
            process.wait()
        for host in self.hosts:
            host.read_log()
            for pid in filter(self.owns, host.agents):
                with suppress(psutil.Error):
                    psutil.Process(pid).kill()
        if "commands" in vars(self):
            self.commands.close()
        for part in (*self._warm.values(), self._warm_workers, *self.hosts, self.site, *self._listeners):
            part.close()

    def _set_up(self, host):
        """Prepare what keeps a copy of this host's store, and return its settings."""
        self.mirror = host.root / "mirror"
        self.mirror.mkdir()
        self.mirror.with_suffix(".away").touch()
        return f'mirror = {{ url = "{self.mirror}", interval_s = 0.3 }}'

    def _prefix(self, host):
        """Return the command that runs another on this host."""
        return [*host.disk.enter, f"--wdns={self.project}"]

    def _prefix_of_workers(self):
        return [*self.hosts[0].disk.enter, f"--wdns={self.project}"]

    def _env_inside(self):
        return {"CHIDORI_ADDR": ",".join(f"unix://{host.root}/home/socket/chidorid.sock" for host in self.hosts)}

    def _start_daemon(self, host):
        """Imports would be most of what a round costs, so the daemon is forked from a process that has made them."""
        with host.log.open("a") as log:
            if not self._daemon_argv:
                return self._warm[host].start(self.project, self.env | host.env, log)
            program, *arguments = self._daemon_argv
            command = (*self._prefix(host), BIN / program, *arguments)
            return super().spawn(*command, env=host.env, stdout=log, stderr=log, start_new_session=True)

    def _note_exit(self, name, process):
        if process and process.returncode not in (0, -signal.SIGKILL, -signal.SIGTERM):
            self._crashes.append(f"{name} exited with code {process.returncode}")

    def _effect(self, text):
        """`text` names the run and the call. A program adds its last call, and the answer that it got to that."""
        run, call, *last = text.split(maxsplit=3)
        if last and last[0] != "start":
            self.events.write("passed_on", run, call=last[0], value=last[1])
        value = secrets.token_hex(6)
        self.events.write("did", run, call=call, value=value)
        time.sleep(random.uniform(0, 0.06))
        return value

    def _order(self, page):
        page.reply(self._effect(page.body.decode()).encode())

    def _page(self, page):
        page.reply(self._effect(parse_qs(urlsplit(page.path).query)["text"][0]).encode())

    def _complete(self, page):
        request = json.loads(page.body)
        text = request["messages"][-1]["content"]
        with self._counted(page, text.split()[0]) if request["model"] == "scarce" else nullcontext():
            reply = completion({"content": self._effect(text)})
        page.json(reply)

    @contextmanager
    def _counted(self, page, run):
        """Note how many other requests the same daemon has open. Those of a daemon that has died are closed."""
        with self._counting:
            key = page.headers["authorization"]
            others = [each.connection for each in self._scarce_requests if each.headers["authorization"] == key]
            closed = select.select(others, [], [], 0)[0]
            # A request of a dead daemon may be read only now, when its successor has one open.
            if not select.select([page.connection], [], [], 0)[0]:
                self.events.write("admitted", run, others=len(others) - len(closed))
            self._scarce_requests.append(page)
        try:
            yield
        finally:
            with self._counting:
                self._scarce_requests.remove(page)
