"""The systems to compare. Each is started on loopback, with its telemetry off, and syncs every step to disk."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stack import Stack, free_port, is_listening, until

from chidori_proto.discovery import Announcement

_WORKERS = Path(__file__).resolve().parent / "workers"
_ROOT = _WORKERS.parent.parent
_PEERS = _ROOT / ".tools" / "peers"
_GO_WORKER = _ROOT / ".tools" / "on_go"


@dataclass(frozen=True)
class System:
    """How to start one system: its server, if it has one, and the command of its worker."""

    name: str
    worker: list[object]
    start_server: Callable[[Stack], None] = lambda stack: None
    is_peer: bool = False  # Another product, as opposed to chidorid or the floor.
    skips: tuple[str, ...] = ()  # The workloads that it does not run.
    toolchain: str = ""  # The program that builds or runs its worker, if that must be on the path.

    @property
    def is_installed(self) -> bool:
        return shutil.which(self.toolchain or str(self.worker[0])) is not None

    @contextmanager
    def started(self) -> Iterator[Stack]:
        with Stack(self.worker) as stack:
            self.start_server(stack)
            yield stack


def start_chidorid(stack: Stack) -> None:
    home = stack.folder / "home"
    stack.environ["CHIDORI_HOME"] = str(home)
    stack.spawn(sys.executable, "-m", "chidorid")
    until(lambda: (found := Announcement.read(home)) and is_listening(found.address.removeprefix("unix://")))


def restart_chidorid(stack: Stack) -> float:
    """Restart the daemon, and return the seconds that it took to accept connections."""
    stack.stop()
    started = time.monotonic()
    start_chidorid(stack)
    return time.monotonic() - started


@contextmanager
def own_daemon() -> Iterator[Stack]:
    """Start a fresh daemon, and point this process's own clients at it."""
    with CHIDORID.started() as stack:
        os.environ["CHIDORI_HOME"] = stack.environ["CHIDORI_HOME"]
        yield stack


def _start_for_typescript(stack: Stack) -> None:
    """Make the stack's folder a project that has the SDK installed, as `npm link` would."""
    sdk = _ROOT / "clients" / "typescript"
    subprocess.run([sdk / "scripts" / "setup"], check=True)
    (stack.folder / "node_modules").mkdir()
    (stack.folder / "node_modules" / "chidori-client").symlink_to(sdk)
    shutil.copy(_WORKERS / "on_typescript.mjs", stack.folder)
    start_chidorid(stack)


@cache
def _build_go_worker() -> None:
    command = ["go", "build", "-o", str(_GO_WORKER), str(_WORKERS / "on_go.go")]
    subprocess.run(command, cwd=_ROOT / "clients" / "go", env=os.environ | {"CGO_ENABLED": "0"}, check=True)


def _start_for_go(stack: Stack) -> None:
    _build_go_worker()
    start_chidorid(stack)


def _start_floor(stack: Stack) -> None:
    stack.spawn(sys.executable, _WORKERS / "on_floor.py", "server")
    until((stack.folder / "floor.sock").exists)


def _start_restate(stack: Stack) -> None:
    ports = {f"{name}_PORT": free_port() for name in ("ADMIN", "INGRESS", "WORKER")}
    stack.environ |= ports
    (stack.folder / "restate.toml").write_text(
        'disable-telemetry = true\nlisten-mode = "tcp"\nbind-ip = "127.0.0.1"\nadvertised-host = "127.0.0.1"\n'
        f"bind-port = {free_port()}\n"
        f'admin.bind-address = "127.0.0.1:{ports["ADMIN_PORT"]}"\n'
        f'ingress.bind-address = "127.0.0.1:{ports["INGRESS_PORT"]}"\n'
    )
    server = next(_PEERS.glob("restate/node_modules/@restatedev/restate-server-*/bin/restate-server"))
    stack.spawn(server, "--no-logo", "--config-file", "restate.toml")
    until(lambda: is_listening(("127.0.0.1", int(ports["ADMIN_PORT"]))))


def _start_temporal(stack: Stack) -> None:
    port = free_port()
    stack.environ |= {"SERVER_PORT": port, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    stack.spawn(
        _PEERS / "temporal/server/bin/temporal",
        *f"server start-dev --headless --ip 127.0.0.1 --port {port} --db-filename temporal.db".split(),
        "--sqlite-pragma=journal_mode=wal",
        "--sqlite-pragma=synchronous=full",
        "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
        "--dynamic-config-value=frontend.enableServerVersionCheck=false",
    )
    until(lambda: is_listening(("127.0.0.1", int(port))))


def _peer(name: str, start_server: Callable[[Stack], None] = lambda stack: None, skips: tuple[str, ...] = ()) -> System:
    return System(name, [_PEERS / name / "bin/python", _WORKERS / f"on_{name}.py"], start_server, True, skips)


CHIDORID = System("chidorid", [sys.executable, _WORKERS / "on_chidorid.py"], start_chidorid)
GO = System("go", [_GO_WORKER], _start_for_go, skips=("w4", "w5"), toolchain="go")
SYSTEMS = (
    CHIDORID,
    System("blocking", [*CHIDORID.worker, "blocking"], start_chidorid, skips=("w4", "w5")),
    System("typescript", ["node", "on_typescript.mjs"], _start_for_typescript, skips=("w4", "w5"), toolchain="node"),
    GO,
    System("floor", [sys.executable, _WORKERS / "on_floor.py"], _start_floor, skips=("w3", "w4", "w5")),
    _peer("dbos"),
    _peer("restate", _start_restate),
    _peer("langgraph"),
    # A Temporal history holds at most 51,200 events and a step takes six, so w3's 10,000 steps do not fit.
    _peer("temporal", _start_temporal, skips=("w3",)),
)
