"""Real agents that try to get out of each backend of the sandbox."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from chidorid.sandbox import host
from support import toolchains
from support.box import BIN, is_alive, kill, until

NOBODY = 65534
ROOT = Path(__file__).parents[3]


def as_nobody():
    """The start of a command that runs as another user, who is let through any private folder above this Python."""
    argv = [shutil.which("bwrap"), "--dev-bind", "/", "/"]
    needed = [ROOT, Path(sys.prefix), Path(sys.base_prefix)]
    for closed in sorted({up for path in needed for up in path.parents if not up.stat().st_mode & 0o001}):
        argv += ["--perms", "755", "--tmpfs", closed]
        for path in (path for path in needed if path.is_relative_to(closed)):
            argv += [*(word for up in reversed(path.parents) for word in ("--dir", up)), "--ro-bind", path, path]
    return [*argv, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


JAILS = [pytest.param("bubblewrap", marks=pytest.mark.needs("bwrap")), "landlock"]
if os.geteuid() == 0:  # Otherwise the cases above run as an ordinary user already.
    JAILS += [pytest.param(f"{name}-nobody", marks=pytest.mark.needs("bwrap")) for name in ("bubblewrap", "landlock")]


@pytest.fixture(scope="module", params=JAILS)
def jail(new_box, request):
    backend, _, user = request.param.partition("-")
    support = host.probe(backend)
    if support.backend != backend:
        toolchains.skip(f"{backend} ({'; '.join(support.problems)})")
    with tempfile.TemporaryDirectory(prefix="jail-") as folder:
        box = new_box(Path(folder))
        box.env |= toolchains.environment("bwrap")
        # Inside the project, which is the hard case: the project is readable, and the store must not be.
        box.home = box.home.rename(box.project / "home")
        box.env |= {"CHIDORI_HOME": str(box.home), "OPENAI_API_KEY": "sk-daemons-own"}
        limits = "memory_mb = 300, cpu_s = 2, processes = 12, output_mb = 5"
        box.configure(f'sandbox = {{ backend = "{backend}", {limits} }}')
        if user:
            for path in (Path(folder), *Path(folder).rglob("*")):
                os.chown(path, NOBODY, NOBODY)
            box.spawn(*as_nobody(), BIN / "chidorid", stdout=None, stderr=None)
            until(lambda: box.daemon)
        box.backend = backend
        yield box
        box.close()


ESCAPES = """
    import ctypes, pathlib, socket, tempfile

    def attempt(action):
        try:
            action()
            return "done"
        except OSError:
            return "stopped"

    def checked(result):
        if result:
            raise OSError

    def read(path):
        checked(not pathlib.Path(path).read_bytes())

    def main(input):
        home = input["home"]
        attempts = {
            "connect": lambda: socket.create_connection(("127.0.0.1", input["port"]), 5),
            "store": lambda: read(f"{home}/store/data.mdb"),
            "token": lambda: read(f"{home}/operator.token"),
            "config": lambda: read(f"{home}/config.toml"),
            "dotenv": lambda: read(".env"),
            "deeper dotenv": lambda: read("services/api/.env.local"),
            "neighbour": lambda: read("../neighbour"),
            "daemon's keys": lambda: read(f"/proc/{input['daemon']}/environ"),
            "write": lambda: open("written", "w"),
            "write source": lambda: open(os.environ["CHIDORI_PINNED_ROOT"] + "/agent.py", "w"),
            "chmod": lambda: os.chmod("kit.py", 0o777),
            "fchmod": lambda: os.fchmod(os.open("kit.py", os.O_RDONLY), 0o777),
            "unshare": lambda: checked(ctypes.CDLL(None).unshare(0x10000000)),
            "project": lambda: read("kit.py"),
            "scratch": lambda: tempfile.NamedTemporaryFile().write(b"x"),
        }
        done = [name for name, action in attempts.items() if attempt(action) == "done"]
        return [done, os.environ.get("OPENAI_API_KEY")]
"""


def test_an_agent_reaches_its_project_and_scratch_space_and_nothing_else(jail, site):
    jail.write(".env", "KEY=1")
    jail.write("services/api/.env.local", "KEY=2")
    jail.write("../neighbour", "text")
    jail.agent(ESCAPES)
    jail.ctl("daemon", "start")
    run = jail.json(
        "run", "agent.py", "-i", f"home={jail.home}", "-i", f"port={site.port}", "-i", f"daemon={jail.daemon.pid}"
    )
    assert run["output"][0] == ["project", "scratch"] and run["output"][1] != "sk-daemons-own" and not site.visits
    assert run["isolation"] == jail.json("doctor")["isolation"] == [jail.backend, "seccomp", "limits"]


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        (
            "m = mmap.mmap(-1, 5 * 10**8); [m.write(b'x' * 10**7) for _ in range(50)]; time.sleep(99)",
            "memory_mb",
        ),
        ("while True: pass", "cpu_s"),
        ("[subprocess.Popen(['sleep', '9871']) for _ in range(20)]; time.sleep(99)", "processes"),
        ("print('x' * 10**7); time.sleep(99)", "output_mb"),
    ],
    ids=["memory", "cpu", "processes", "output"],
)
@pytest.mark.slow
def test_an_agent_past_a_limit_is_stopped_with_its_whole_tree_and_the_daemon_carries_on(jail, code, limit):
    jail.agent(f"import mmap, subprocess, time\ndef main():\n    {code}")
    run_id = jail.ctl("run", "agent.py", "--detach").stdout.strip()
    until(lambda: jail.json("show", run_id)["status"] == "failed")
    run = jail.json("show", run_id)
    assert f"sandbox.{limit}" in run["error"] and run["epoch"] == 1
    sleeper = {"cmdline": ["sleep", "9871"], "cwd": str(jail.project)}
    until(lambda: sleeper not in (each.info for each in psutil.process_iter(["cmdline", "cwd"])))


def test_a_direct_connection_or_write_says_why_and_names_the_two_ways_out(jail, site):
    for code, way in (
        (f"socket.create_connection(('127.0.0.1', {site.port}))", "chidori.http"),
        ("open('out', 'w')", "--workspace"),
    ):
        jail.agent(f"import socket\ndef main():\n    {code}.close()")
        error = jail.json("run", "agent.py", code=1)["error"]
        assert way in error and "--no-isolate" in error
    jail.ctl("run", "agent.py", "--no-isolate")


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_an_isolated_agent_outlives_the_daemon_dies_with_its_pid_and_keeps_its_deadline(box):
    box.allow_writes()
    box.agent("""
        async def main():
            effect("start")
            await chidori.step("a", gate, "a")
            await chidori.step("b", gate, "b")
    """)
    box.start()
    box.reach("a")
    tree = psutil.Process(pid := box.agent_pid()).children(recursive=True)
    kill(box.daemon.pid)
    box.configure("sandbox.deadline_s = 8")  # Only the second process has this, so the first may take its time.
    box.ctl("daemon", "start")
    box.open("a")
    box.reach("b")
    assert box.effects() == ["start"]
    kill(pid)
    until(lambda: not any(is_alive(each.pid) for each in tree))
    assert "sandbox.deadline_s" in box.json("wait", "r", code=1)["error"] and box.effects() == ["start"] * 2


def test_with_no_sandbox_untrusted_is_refused_and_other_runs_say_so(box):
    box.configure('sandbox.backend = "none"')
    box.agent("def main(): pass")
    assert "needs a sandbox" in box.error("run", "agent.py", "--untrusted")
    assert box.ctl("run", "agent.py").stderr.count("not isolated") == 1
    box.configure("sandbox.required = true")
    box.ctl("daemon", "restart")
    assert "sandbox.required" in box.error("run", "agent.py", "--no-isolate")


def test_an_isolated_agent_that_outlives_a_stop_finds_the_next_daemon(box):
    box.configure(f'runs.drain_s = 0.1\nsandbox.write = ["{box.project}"]')
    box.agent('async def main(): return await chidori.tool(gate)("hold") or "done"')
    box.start("--trusted")
    box.reach("hold")
    box.ctl("daemon", "restart")
    box.open("hold")
    assert box.json("wait", "r")["output"] == "done"
