"""A user's machine in miniature: a project folder, a daemon's folder, and the real commands."""

import copy
import json
import os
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
from support import toolchains

BIN = Path(sys.executable).parent

# Copied beside every test agent, so that a test can see its effects and hold it at a chosen point.
KIT = """
import pathlib, time

def effect(text):
    with open("effects", "a") as file:
        file.write(f"{text}\\n")

def gate(name):
    pathlib.Path(f"at-{name}").touch()
    while not pathlib.Path(f"open-{name}").exists():
        time.sleep(0.01)
"""

PRELUDE = "import asyncio, os\nfrom chidori_client import *\nfrom kit import effect, gate\n"


def until(condition, timeout=40):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting at line {condition.__code__.co_firstlineno}"
        time.sleep(0.02)
    return result


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: not is_alive(pid))


class Box:
    warm = None  # See the fixture `warm_commands`.

    def __init__(self, root):
        self.home, self.project = root / "home", root / "project"
        self.home.mkdir(mode=0o700)
        self.project.mkdir()
        self.env = toolchains.environment() | {"HOME": str(root), "CHIDORI_HOME": str(self.home)}
        # Most tests are about something else, and watch their agents through files and pids.
        self.env |= {"CHIDORI_POLICY": "trusted", "CHIDORI_ISOLATE": "0"}
        # The secret detector takes seconds to compile its rules, and each box has a new home.
        self.env["KF_RULE_CACHE_DIR"] = str(BIN.parent / "kingfisher-rules")
        self._processes = []
        self.write("kit.py", KIT)

    def with_project(self, folder):
        """Another project on the same daemon, which this box is still the one to close."""
        other = copy.copy(self)
        other.project, other.env = folder, dict(self.env)
        other.write("kit.py", KIT)
        return other

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def agent(self, body, name="agent.py"):
        return self.write(name, PRELUDE + textwrap.dedent(body) + "\nrun(main)\n")

    def edit(self, name, old, new):
        text = (self.project / name).read_text()
        assert old in text
        (self.project / name).write_text(text.replace(old, new))

    def configure(self, text):
        (self.home / "config.toml").write_text(textwrap.dedent(text))

    def spawn(self, *argv, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        argv = [BIN / argv[0], *map(str, argv[1:])]
        process = subprocess.Popen(argv, cwd=self.project, env=self.env | (env or {}), text=True, **options)
        self._processes.append(process)
        return process

    def finish(self, process, code=0):
        stdout, stderr = process.communicate(timeout=90)
        assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(process.args, code, stdout, stderr)

    def ctl(self, *args, code=0, env=None):
        if self.warm is None:
            return self.finish(self.spawn("chidorictl", *args, env=env), code)
        result = self.warm.run(list(map(str, args)), self.project, self.env | (env or {}), timeout=90)
        assert result.returncode == code, f"exit {result.returncode}\n{result.stdout}\n{result.stderr}"
        return result

    def json(self, *args, code=0, env=None):
        (only,) = self.lines(*args, code=code, env=env)
        return only

    def lines(self, *args, code=0, env=None):
        at = args.index("--") if "--" in args else len(args)
        printed = self.ctl(*args[:at], "--json", *args[at:], code=code, env=env).stdout
        return [json.loads(line) for line in printed.split("\n") if line]

    def error(self, *args, code=1, env=None):
        """The message of a command that must fail, as errors must: briefly, and with no traceback."""
        result = self.ctl(*args, code=code, env=env)
        assert result.stderr.startswith("error: ") and len(result.stderr.splitlines()) <= 2, result.stderr
        return result.stderr

    def start(self, *args):
        self.ctl("run", "agent.py", "--id", "r", "--detach", *args)

    def effects(self):
        path = self.project / "effects"
        return path.read_text().splitlines() if path.exists() else []

    def reach(self, gate):
        marker = self.project / f"at-{gate}"
        until(marker.exists)
        marker.unlink()

    def open(self, gate):
        (self.project / f"open-{gate}").touch()

    @property
    def daemon(self):
        return Announcement.read(self.home)

    @property
    def token(self):
        return (self.home / "operator.token").read_text().strip()

    def channel(self, token=None):
        return channels.blocking(self.daemon.address, self.token if token is None else token)

    def with_real_defaults(self):
        del self.env["CHIDORI_POLICY"], self.env["CHIDORI_ISOLATE"]
        return self

    def agent_pid(self, run_id="r"):
        return until(lambda: self.json("show", run_id)["pid"])

    def log(self):
        path = self.home / "daemon.log"
        return path.read_text() if path.exists() else ""

    def close(self):
        """End every process that this box started, which the daemon's log names."""
        for process in self._processes:
            process.kill()
            process.communicate()
        pids = [self.daemon.pid] if self.daemon else []
        pids += [json.loads(line)["pid"] for line in self.log().splitlines() if '"agent started"' in line]
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                told = [*process.cmdline(), *process.environ().values()]
                if any(str(self.home) in each for each in told):  # and not another that has its pid now
                    process.kill()
        errors = [json.loads(line)["exception"] for line in self.log().splitlines() if '"internal error"' in line]
        assert not errors, errors[0]
