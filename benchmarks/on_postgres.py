"""Compares chidorid with DBOS on one PostgreSQL server, and measures what one active daemon can carry."""

import argparse
import os
import time
from dataclasses import replace
from functools import partial

import databases
import psycopg
from ceiling import Meters, carry, event_loop_cpu_s, process_cpu_s
from compare import measure, show
from databases import Daemon
from stack import Stack
from systems import CHIDORID, SYSTEMS
from targets import Targets

from chidori_client._net import channels
from chidori_proto.discovery import OPERATOR_TOKEN_FILE, Announcement
from chidori_proto.v1.runs_pb2 import UploadRequest
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from support.postgres import Postgres

FILES_MB = 200


def start_chidorid(postgres: Postgres, stack: Stack) -> Daemon:
    url = stack.environ["BENCH_DATABASE_URL"] = postgres.url(postgres.new_database())
    daemon = Daemon(stack, "home", url).wait_until("serving")
    stack.environ["CHIDORI_HOME"] = str(daemon.home)
    return daemon


def prepare_dbos(postgres: Postgres, stack: Stack) -> None:
    stack.environ["BENCH_DATABASE_URL"] = postgres.url(postgres.new_database())


def against_dbos(postgres: Postgres, rounds: int, targets: Targets) -> None:
    dbos = next(system for system in SYSTEMS if system.name == "dbos")
    systems = [replace(CHIDORID, start_server=partial(start_chidorid, postgres))]
    if dbos.is_installed:
        systems.append(replace(dbos, start_server=partial(prepare_dbos, postgres)))
    else:
        print("left out: dbos; benchmarks/install-peers installs it")
    medians = measure(systems, ["w1", "w2"], rounds)
    show(systems, medians)
    for limit, (figure, row) in zip((1, 2), medians.items(), strict=True):
        if "dbos" in row:
            targets.at_least(limit, f"{figure} on PostgreSQL, times DBOS", row["chidorid"] / row["dbos"])


def meters_of(postgres: Postgres, active: Daemon, standby: Daemon) -> Meters:
    return {
        "the active daemon's event loop": partial(event_loop_cpu_s, active.process),
        "the whole active daemon": partial(process_cpu_s, active.process),
        "the standby": partial(process_cpu_s, standby.process),
        "PostgreSQL": partial(databases.cpu_seconds, postgres),
    }


def copy(stack: Stack, active: Daemon, standby: Daemon) -> None:
    """Add files to the store, and time a daemon with an empty folder from its start until it serves that store."""
    announced = Announcement.read(active.home)
    with channels.blocking(announced.address, (active.home / OPERATOR_TOKEN_FILE).read_text().strip()) as channel:
        for _ in range(FILES_MB // 4):
            RunsStub(channel).Upload(UploadRequest(contents=[os.urandom(10**6) for _ in range(4)]))
    for daemon in (standby, active):
        daemon.process.terminate()
        daemon.process.wait()
    url = stack.environ["BENCH_DATABASE_URL"]
    with psycopg.connect(url) as connection:
        [(rows, size)] = connection.execute("SELECT count(*), sum(length(value)) FROM chidori.rows")
    started = time.monotonic()
    new = Daemon(stack, "new", url).wait_until("serving")
    seconds, cpu = time.monotonic() - started, process_cpu_s(new.process)
    print(f"{seconds:8.2f}  seconds ({cpu:.1f} of CPU) for a new daemon to copy {size / 1e6:.0f} MB in {rows:,} rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, targets = parser.parse_args().rounds, Targets()
    with databases.server() as postgres:
        against_dbos(postgres, rounds, targets)
        with Stack(CHIDORID.worker) as stack:
            active = start_chidorid(postgres, stack)
            standby = Daemon(stack, "standby", stack.environ["BENCH_DATABASE_URL"]).wait_until("standing by")
            carry(stack, meters_of(postgres, active, standby), "with a standby")
            copy(stack, active, standby)
    targets.exit()


if __name__ == "__main__":
    main()
