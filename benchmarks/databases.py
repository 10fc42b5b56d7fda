"""A PostgreSQL server for the benchmarks, and daemons that keep their store in it. It needs `tests` on the path."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import psutil
from stack import Stack, until

from support.postgres import Postgres


@contextmanager
def server() -> Iterator[Postgres]:
    """Start a server with PostgreSQL's default settings, under which every commit is synced."""
    with closing(Postgres(parent="/var/tmp")) as postgres:  # /tmp may be in memory, where a sync costs nothing.
        yield postgres


def cpu_seconds(postgres: Postgres) -> float:
    """Return the CPU time so far of all the server's processes, including those that have ended."""
    main = psutil.Process(postgres.pid)
    total = sum(main.cpu_times()[:4])
    for child in main.children():
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:2])
    return total


class Daemon:
    """A daemon with a new folder, and default settings but for the database."""

    def __init__(self, stack: Stack, name: str, url: str) -> None:
        self.home = stack.folder / name
        self.home.mkdir(mode=0o700)
        (self.home / "config.toml").write_text(f'store.url = "{url}"\n')
        self._log = self.home / "daemon.log"
        with self._log.open("w") as log:
            self.process = stack.spawn(sys.executable, "-m", "chidorid", "--home", self.home, stderr=log)

    def wait_until(self, event: str) -> "Daemon":
        """Wait for an event of the daemon's log, such as "serving" or "standing by"."""
        until(lambda: f'"{event}"' in self._log.read_text() or self.process.poll() is not None)
        if self.process.poll() is not None:
            raise RuntimeError(self._log.read_text())
        return self
