"""Starting, driving and stopping the processes of one system under test."""

import json
import os
import select
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

_TIMEOUT_S = 600
# Prefixes of the variables that the processes do not inherit. With PYTHONDONTWRITEBYTECODE, this checkout would be
# compiled again at every start, which would be unfair beside the peers' installed packages.
_DROPPED_VARIABLES = ("CHIDORI_", "OTEL_", "LANG", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "PYTHONDONTWRITEBYTECODE")
# These lie below the range from which the kernel gives ports to outgoing connections, so none is taken meanwhile.
_PORTS = iter(range(20_000, 30_000))


def free_port() -> str:
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return str(port)
    raise RuntimeError("no port from 20,000 to 30,000 is free")


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.005)


def is_listening(address: str | tuple[str, int]) -> bool:
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as probe:
        return not probe.connect_ex(address)


class Stack:
    """One system's server and worker, in a fresh folder. Leaving the `with` block stops them and deletes the folder."""

    def __init__(self, worker_command: list[object]) -> None:
        # The usual temporary folder may be in memory, where a sync costs nothing.
        self._temporary = tempfile.TemporaryDirectory(prefix=".bench-", dir=".")
        self.folder = Path(self._temporary.name).resolve()
        self.environ = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED_VARIABLES)}
        self.environ["DO_NOT_TRACK"] = "1"
        self.started_at = time.monotonic()
        self.processes: list[psutil.Popen] = []
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._worker_command = worker_command

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.stop()
        with self._log:
            if kind:
                self._log.seek(0)
                print(self._log.read()[-2000:].decode(errors="replace"))
        self._temporary.cleanup()

    def spawn(self, *command: object, environ: dict[str, str] | None = None, **pipes: Any) -> psutil.Popen:
        options = {"stdout": self._log, "stderr": self._log, "env": self.environ | (environ or {}), **pipes}
        self.processes.append(psutil.Popen(list(map(str, command)), cwd=self.folder, **options))
        return self.processes[-1]

    def start_worker(self, **environ: str) -> None:
        self.worker = self.spawn(*self._worker_command, environ=environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._unread = b""

    def submit(self, name: str, steps: int, *, runs: int = 1, chat: bool = False) -> None:
        """Have the worker start `runs` runs of `steps` steps each, without waiting for them."""
        self.worker.stdin.write(json.dumps({"name": name, "steps": steps, "runs": runs, "chat": chat}).encode() + b"\n")
        self.worker.stdin.flush()

    def job(self, name: str, steps: int, *, runs: int = 1, chat: bool = False) -> dict[str, Any]:
        """Submit a job, wait until it is done, and return its timings."""
        self.submit(name, steps, runs=runs, chat=chat)
        return self.next("done")

    def next(self, *events: str) -> dict[str, Any]:
        """Wait until the worker reports one of these events, and return its report."""
        while True:
            while b"\n" not in self._unread:
                is_readable = select.select([self.worker.stdout], [], [], _TIMEOUT_S)[0]
                if not is_readable or not (more := os.read(self.worker.stdout.fileno(), 2**20)):
                    raise RuntimeError(f"the worker never reported {events[-1]!r}")
                self._unread += more
            line, _, self._unread = self._unread.partition(b"\n")
            if line.startswith(b'{"event"') and (report := json.loads(line))["event"] in events:
                return report

    @property
    def server(self) -> psutil.Popen:
        return self.processes[0]

    def private_mb(self) -> float:
        """Return the server's memory in MB, without the store's mapped pages, which belong to the kernel's cache."""
        memory = self.server.memory_info()
        return (memory.rss - memory.shared) / 1e6

    def disk_bytes(self) -> int:
        """Return the size of what is stored. chidorid's `reserve` holds no data, and is kept for a full disk."""
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file() and path.name != "reserve")

    def stop(self) -> None:
        while self.processes:
            process = self.processes.pop()
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                for survivor in psutil.wait_procs([process], timeout=5)[1]:
                    survivor.kill()
                process.wait()
