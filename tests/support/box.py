"""A user's machine in miniature: a project folder, a daemon's folder, and the real commands.

A box has the defaults that a user has: a launched agent runs in the sandbox, and asks before it uses a tool or HTTP.
A test that needs more says so with `allow`, `allow_writes` or, as a last resort, `without_sandbox`.
"""

import copy
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

from chidori_client._net import channels
from chidori_proto.discovery import Announcement
from chidorid.web import certificates
from support import kit, toolchains
from support.reports import ReportListener

BIN = Path(sys.executable).parent
_AUTHORITY = certificates.new_authority()  # Each daemon would take a tenth of a second to make its own.
_PROGRESS = re.compile(r"\A([\d,]+ of [\d,]+ [\w ]+\n)+")  # A command prints these lines only on a slow machine.

# The first lines of every agent that `Box.agent` writes.
PRELUDE = "import asyncio, os\nfrom chidori_client import *\nfrom kit import effect, first_time, gate, host_pid\n"


def until(condition, timeout=40):
    """Wait until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting at line {condition.__code__.co_firstlineno}"
        time.sleep(0.02)
    return result


def allowing(*targets):
    """Return the text of policy rules that allow these targets."""
    return "".join(f'[[rule]]\ntarget = "{target}"\ndecision = "allow"\n' for target in targets)


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        # A process keeps its sockets and locks until its last thread has ended.
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def kill(pid):
    """Kill one process, and wait until it is dead."""
    os.kill(pid, signal.SIGKILL)
    until(lambda: not is_alive(pid))


def kill_tree(pid):
    """Kill a process and wait for all of its descendants too. Use it for an agent, whose pid is that of its sandbox."""
    tree = [pid]
    with suppress(psutil.NoSuchProcess):
        tree += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    for each in tree:
        with suppress(ProcessLookupError):
            os.kill(each, signal.SIGKILL)
    until(lambda: not any(map(is_alive, tree)))


def pid_outside_sandbox(sandbox_pid, own_pid):
    """Return the pid, as the test sees it, of the process in this sandbox whose `getpid()` gives `own_pid`."""
    for process in psutil.Process(sandbox_pid).children(recursive=True):
        with suppress(FileNotFoundError, ProcessLookupError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            if re.search(rf"^NSpid:.*\t{own_pid}$", status, re.MULTILINE):
                return process.pid
    raise LookupError(f"the sandbox {sandbox_pid} has no process {own_pid}")


class Box:
    """The folders and environment of one user. The first command starts the daemon, and `close` ends every process."""

    def __init__(self, root, commands=None, store=None):
        """With `commands`, a `WarmCommands`, `ctl` and its daemon start far sooner. `spawn` starts them afresh.

        `store` has the settings of `[store]`, which every config of this box then gets.
        """
        self._commands = commands
        self.home, self.project = root / "home", root / "project"
        self.home.mkdir(mode=0o700)
        self.project.mkdir()
        (self.home / "authority.key").touch(0o600)
        (self.home / "authority.key").write_bytes(_AUTHORITY)
        self.env = toolchains.environment() | {"HOME": str(root), "CHIDORI_HOME": str(self.home)}
        # The secret detector takes seconds to compile its rules, and each box has a new home.
        self.env["KF_RULE_CACHE_DIR"] = str(BIN.parent / "kingfisher-rules")
        self._processes, self._listeners = [], []
        self._config, self._writable, self.store = "", [], store or {}
        if store:
            self.configure("")
        self._install_kit()

    def _install_kit(self):
        self.write("kit.py", Path(kit.__file__).read_text())
        self._listeners.append(ReportListener(self.project))

    def with_project(self, folder):
        """Return a box for another project on the same daemon. Closing this box closes that one too."""
        other = copy.copy(self)
        other.project, other.env = folder, dict(self.env)
        other._install_kit()
        return other

    def allow(self, *targets):
        """Let launched runs use these policy targets, such as `tool:charge`, without asking."""
        self.env["CHIDORI_POLICY"] = str(self.policy(*targets))

    def policy(self, *targets):
        """Write a policy file that allows these targets, for `--policy` on a box that other tests share."""
        return self.write(".allowed.toml", allowing(*targets))

    def allow_writes(self):
        """Let sandboxed agents write to the project. Call it before the daemon starts."""
        self._writable = [str(self.project)]
        self.configure(self._config)

    def allow_gateway(self):
        """Let launched agents reach the gateway. The sandbox stays on, unless it is a Landlock too old for that."""
        has_bubblewrap = shutil.which("bwrap", path=self.env["PATH"]) and not toolchains.missing("bwrap")
        if toolchains.FOR_GATEWAY and not has_bubblewrap:
            self.without_sandbox()

    def without_sandbox(self):
        """Launch agents outside the sandbox. Say why in a comment."""
        self.env["CHIDORI_ISOLATE"] = "0"

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def agent(self, body, name="agent.py"):
        """Write a Python agent. `body` defines `main`, and may use the SDK's names and those of `kit.py`."""
        return self.write(name, PRELUDE + textwrap.dedent(body) + "\nrun(main)\n")

    def edit(self, name, old, new):
        text = (self.project / name).read_text()
        assert old in text
        (self.project / name).write_text(text.replace(old, new))

    def configure(self, text):
        """Replace the daemon's config file."""
        self._config = textwrap.dedent(text)
        writable = f"sandbox.write = {json.dumps(self._writable)}\n" if self._writable else ""
        store = "".join(f"store.{key} = {json.dumps(value)}\n" for key, value in self.store.items())
        (self.home / "config.toml").write_text(store + writable + self._config)

    def spawn(self, *argv, env=None, **options):
        """Start a program of the virtual environment, or one at an absolute path, in the project folder."""
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        argv = [BIN / argv[0], *map(str, argv[1:])]
        process = subprocess.Popen(argv, cwd=self.project, env=self.env | (env or {}), text=True, **options)
        self._processes.append(process)
        return process

    def finish(self, process, code=0):
        """Wait for a spawned process, which must exit with `code`, and return what it printed."""
        stdout, stderr = process.communicate(timeout=90)
        assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, code, stdout, stderr)

    def ctl(self, *args, code=0, env=None):
        """Run `chidorictl`, which must exit with `code`, and return what it printed."""
        if self._commands is None:
            return self.finish(self.spawn("chidorictl", *args, env=env), code)
        result = self._commands.run(list(map(str, args)), self.project, self.env | (env or {}), timeout=90)
        assert result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def json(self, *args, code=0, env=None):
        """Run a command with `--json`, and return the one object that it prints."""
        (only,) = self.lines(*args, code=code, env=env)
        return only

    def lines(self, *args, code=0, env=None):
        """Run a command with `--json`, and return all the objects that it prints."""
        at = args.index("--") if "--" in args else len(args)
        printed = self.ctl(*args[:at], "--json", *args[at:], code=code, env=env).stdout
        return [json.loads(line) for line in printed.split("\n") if line]

    def error(self, *args, code=1, env=None):
        """Run a command that must fail with a short message and no traceback, and return the message."""
        printed = self.ctl(*args, code=code, env=env).stderr
        message = _PROGRESS.sub("", printed)
        assert message.startswith("error: ") and len(message.splitlines()) <= 2, printed
        return message

    def start(self, *args):
        """Launch `agent.py` as the run `r`, without waiting for it."""
        self.ctl("run", "agent.py", "--id", "r", "--detach", *args)

    def drill(self, *args):
        """Drill a run, which must pass at every position. One hash seed is tried, to save time."""
        report = self.json("drill", *args, "--repeats", "1")
        assert report["positions"] > 1 and not report["left_out"], report
        return report

    def effects(self):
        """Return the lines that agents have reported with `effect`."""
        path = self.project / "effects"
        return path.read_text().splitlines() if path.exists() else []

    def reach(self, gate):
        """Wait until an agent arrives at this gate. A second call waits for a second arrival."""
        marker = self.project / f"at-{gate}"
        until(marker.exists)
        marker.unlink()

    def reach_in_step(self, gate, run_id="r"):
        """Wait until an agent arrives at a gate inside a step, and the daemon has recorded the start of that step.

        An attached run starts a step at once and tells the daemon a little later, so `reach` alone does not show this.
        """
        self.reach(gate)
        until(lambda: ("step", "open") in [(call["function"], call["state"]) for call in self.lines("trace", run_id)])

    def open(self, gate):
        """Let agents pass this gate from now on."""
        (self.project / f"open-{gate}").touch()

    @property
    def daemon(self):
        return Announcement.read(self.home)

    @property
    def token(self):
        return (self.home / "operator.token").read_text().strip()

    def channel(self, token=None):
        return channels.blocking(self.daemon.address, self.token if token is None else token)

    def agent_pid(self, run_id="r"):
        """Wait until the run has a process, and return the pid that `show` gives."""
        return until(lambda: self.json("show", run_id)["pid"])

    def kill_agent(self, run_id="r"):
        kill_tree(self.agent_pid(run_id))

    def log(self):
        path = self.home / "daemon.log"
        return path.read_text() if path.exists() else ""

    def _owns(self, process):
        if any(str(self.home) in each for each in (*process.cmdline(), *process.environ().values())):
            return True
        # A daemon that was forked names its folder nowhere, but its output goes to the log there.
        home = re.sub(r"^/proc/\d+/root", "", str(self.home))  # The folder may be in another mount namespace.
        return os.readlink(f"/proc/{process.pid}/fd/2").startswith(f"{home}/")

    def close(self):
        """End every process that this box started, and fail the test if the daemon logged an internal error."""
        for process in self._processes:
            process.kill()
            process.communicate()
        pids = [self.daemon.pid] if self.daemon else []
        pids += [json.loads(line)["pid"] for line in self.log().splitlines() if '"agent started"' in line]
        for pid in pids:
            with suppress(psutil.Error, OSError):
                if self._owns(process := psutil.Process(pid)):  # Another process may have the pid by now.
                    process.kill()
        while self._listeners:
            self._listeners.pop().close()
        errors = [json.loads(line)["exception"] for line in self.log().splitlines() if '"internal error"' in line]
        assert not errors, errors[0]
