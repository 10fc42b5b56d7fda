"""A real PostgreSQL server, daemons that share a database on it, and a link to it that can be cut."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg
import pytest

from chidori_journal.storage.postgres import schema
from chidori_journal.storage.postgres.connection import Address, Connection
from chidori_journal.storage.postgres.lease import Lease
from chidori_journal.storage.postgres.store import PostgresStore
from support import toolchains
from support.box import is_alive, kill, until
from support.warm import WarmDaemons

PASSWORD = "pg-s3cret-7f41c09b2e"


def programs_folder():
    """Return the folder of the server's programs. Debian keeps them off the PATH."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return installed[-1].parent if installed else None


class Postgres:
    """A server with default settings. It listens on a Unix socket in its own folder, so no port can be taken."""

    def __init__(self, parent="/tmp"):
        self._programs = programs_folder() or toolchains.skip("PostgreSQL (install the package postgresql)")
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-", dir=parent))  # A socket's path must be short.
        self._names = count(1)
        self._as_user = {}
        (self.folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # The server refuses to run as root.
            user = pwd.getpwnam("nobody")
            self._as_user = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            os.chown(self.folder, user.pw_uid, user.pw_gid)
        options = ["--no-sync", "--username=chidori", "--auth=password", "--pwfile=password", "--locale=C", "-EUTF8"]
        assert self._spawn("initdb", *options, "data").wait() == 0, self.log()
        self.start()

    def start(self):
        options = ["-c", "listen_addresses=", "-c", "max_connections=300", "-k", self.folder]
        self._server = self._spawn("postgres", "-D", "data", *options)
        until(self._answers)

    def stop(self, how=signal.SIGQUIT):
        """SIGQUIT is a crash: the next start recovers from the write-ahead log. SIGINT is an orderly shutdown."""
        self._server.send_signal(how)
        self._server.wait()

    @property
    def pid(self):
        return self._server.pid

    def url(self, database="postgres"):
        return f"postgresql://chidori:{PASSWORD}@/{database}?host={self.folder}"

    def new_database(self, template="template1"):
        """Create a database, and return its name."""
        name = f"db{next(self._names)}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE {template}")
        return name

    def sql(self, statement, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def log(self):
        return (self.folder / "log").read_text()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def _spawn(self, program, *args):
        with (self.folder / "log").open("a") as log:
            argv = [self._programs / program, *args]
            return subprocess.Popen(argv, cwd=self.folder, stdout=log, stderr=log, **self._as_user)

    def _answers(self):
        assert self._server.poll() is None, self.log()
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")


def follower(url, folder, boot_id="boot"):
    """Return a store that can only follow."""
    connection = Connection(Address(url))
    schema.prepare(connection)
    connection.close()
    return PostgresStore(connection.address, folder, boot_id=boot_id)


def leader(url, folder, holder="test"):
    """Return a store that holds the lease, taking it over from an earlier store with the same `holder`."""
    store = follower(url, folder)
    connection = Connection(store.address)
    store.lead(Lease.acquire(connection, holder, 3600))
    connection.close()
    return store


class Link:
    """Passes connections from a port on loopback to the server, as a network would, and breaks them on request."""

    def __init__(self, postgres):
        self._target = str(postgres.folder / ".s.PGSQL.5432")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = set()
        self._cuts = []
        self._passes_data, self._passes_commits = threading.Event(), threading.Event()
        self._passes_data.set()
        self._passes_commits.set()
        self._has_commit = threading.Event()
        self.is_down = False
        threading.Thread(target=self._accept, daemon=True).start()

    def url(self, database):
        return f"postgresql://chidori:{PASSWORD}@127.0.0.1:{self._listener.getsockname()[1]}/{database}"

    def cut(self):
        """Break every open connection."""
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def down(self):
        self.is_down = True
        self.cut()
        try:
            yield
        finally:
            self.is_down = False

    @contextmanager
    def stalled(self):
        """Pass nothing on and close nothing. What was sent meanwhile arrives afterwards."""
        self._passes_data.clear()
        try:
            yield
        finally:
            self._passes_data.set()

    @contextmanager
    def holding_commits(self):
        """Stall only the commits. Gives an event that is set once one is waiting."""
        self._passes_commits.clear()
        self._has_commit.clear()
        try:
            yield self._has_commit
        finally:
            self._passes_commits.set()

    def cut_next_commit(self, *, lands):
        """Break the connection of a commit, either before the server gets it or once the server has answered it.

        Returns an event that is set when that has happened.
        """
        self._cuts.append((lands, done := threading.Event()))
        return done

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server, lost_answers = socket.socket(socket.AF_UNIX), []
                self._sockets |= {client, server}
                if self.is_down or server.connect_ex(self._target):
                    self._end(client, server)
                    continue
                threading.Thread(target=self._pass_requests, args=(client, server, lost_answers), daemon=True).start()
                threading.Thread(target=self._pass_answers, args=(server, client, lost_answers), daemon=True).start()

    def _pass_requests(self, client, server, lost_answers):
        with suppress(OSError):
            while (data := client.recv(2**16)) and not self.is_down:
                if is_commit := b"SELECT chidori.commit_rows" in data:
                    self._has_commit.set()
                    self._passes_commits.wait()
                self._passes_data.wait()
                if is_commit and self._cuts:
                    lands, done = self._cuts.pop(0)
                    if not lands:
                        done.set()
                        break
                    lost_answers.append(done)
                server.sendall(data)
        self._end(client, server)

    def _pass_answers(self, server, client, lost_answers):
        with suppress(OSError):
            while (data := server.recv(2**16)) and not lost_answers:
                self._passes_data.wait()
                client.sendall(data)
        for done in lost_answers:
            done.set()
        self._end(client, server)

    def _end(self, *sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # The other thread still reads, so the collector closes the socket.
            self._sockets.discard(each)


class Cluster:
    """Daemons that share a new database. Each is a box, with a home folder and a project of its own."""

    def __init__(self, postgres, new_box, root, lease_s=3):
        self.postgres = postgres
        self.database = postgres.new_database()
        self.url = postgres.url(self.database)
        self.lease_s = lease_s
        self.boxes = []
        self.warm_daemons = None  # A test that starts many daemons sets this to the fixture of that name.
        self._new_box, self._root = new_box, root
        self._processes = {}

    def add(self, config="", *, url=None, env=None, start=True):
        """Return a new box. The first daemon to start is the active one."""
        root = self._root / f"host{len(self.boxes)}"
        root.mkdir()
        box = self._new_box(root, store={"url": url or self.url, "lease_s": self.lease_s})
        box.env |= env or {}
        box.configure(config)
        self.boxes.append(box)
        if start:
            self.start(box)
        return box

    def start(self, box):
        """Start a box's daemon as systemd would, and wait until it serves or stands by."""
        earlier = len(self._roles(box))
        with (box.home / "daemon.log").open("a") as log:
            if self.warm_daemons:
                process = self._processes[box] = self.warm_daemons.start(box.project, box.env, log)
            else:
                process = self._processes[box] = box.spawn("chidorid", stdout=log, stderr=log)
        until(lambda: len(self._roles(box)) > earlier or process.poll() is not None)
        assert process.poll() is None, box.log()

    def pid(self, box):
        return self._processes[box].pid

    def is_running(self, box):
        return self._processes[box].poll() is None

    def role(self, box):
        """Return "active", "standby", or "" if the daemon is neither at the moment."""
        roles = self._roles(box)
        return roles[-1] if roles and is_alive(self.pid(box)) else ""

    def lose_host(self, box):
        """Kill a daemon and all that it has started, and delete its folder."""
        os.kill(self.pid(box), signal.SIGSTOP)
        for process in psutil.Process(self.pid(box)).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        kill(self.pid(box))
        box.close()
        until(lambda: shutil.rmtree(box.home, ignore_errors=True) or not box.home.exists())

    def sql(self, statement):
        return self.postgres.sql(statement, self.database)

    def close(self):
        logs = [box.log() for box in self.boxes]
        for process in self._processes.values():  # Otherwise a standby would take over from the first to be closed.
            process.kill()
        for box in self.boxes:
            box.close()
        assert not any(PASSWORD in log for log in logs)

    def _roles(self, box):
        roles = {"serving": "active", "standing by": "standby", "no longer the active daemon": "", "stopped": ""}
        lines = (line for line in box.log().splitlines(keepends=True) if line.startswith("{") and line.endswith("\n"))
        return [roles[event] for line in lines if (event := json.loads(line)["event"]) in roles]


@pytest.fixture(scope="session")
def postgres():
    """A server that many tests share, each with databases of its own. A test that stops it must start it again."""
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(scope="session")
def warm_daemons():
    daemons = WarmDaemons((), "chidorid.server.standby")
    yield daemons
    daemons.close()


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty database."""
    return postgres.url(postgres.new_database())


@pytest.fixture
def link(postgres):
    link = Link(postgres)
    yield link
    link.close()


@pytest.fixture
def cluster(postgres, new_box, tmp_path):
    cluster = Cluster(postgres, new_box, tmp_path)
    yield cluster
    cluster.close()
