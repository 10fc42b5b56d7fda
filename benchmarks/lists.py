"""Measures filtered lists and an erasure, with 100,000 stored runs."""

import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
from stack import Stack
from systems import start_chidorid
from targets import Targets

from chidori_client._net import channels
from chidori_journal.model import transitions
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.values import digest
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import Snapshot, Write
from chidori_proto.discovery import OPERATOR_TOKEN_FILE, Announcement
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsStub

RUNS = 100_000
ROUNDS = 50
INPUT = b"null"
START_MS = 1_700_000_000_000  # One run starts each second from then on.

FILTERS = {
    "none": pb.RunFilter(),
    "a label of half the runs": pb.RunFilter(labels={"plan": "gold"}),
    "a label of ten runs": pb.RunFilter(labels={"customer": "7"}),
    "a status of one run in 1,000": pb.RunFilter(statuses=[pb.STATUS_FAILED]),
    "two common terms that no run has both of": pb.RunFilter(labels={"plan": "gold"}, agent="agent-1"),
    "two labels, an agent, two statuses and a time": pb.RunFilter(
        labels={"plan": "gold", "region": "0"},
        agent="agent-0",
        statuses=[pb.STATUS_FAILED, pb.STATUS_CANCELLED],
        created_since_ms=START_MS + 1000,
    ),
    "a time that no run meets": pb.RunFilter(created_since_ms=2 * START_MS),
}


def first_write(number: int) -> Write:
    at_ms = START_MS + 1000 * number
    state = transitions.created(
        f"run-{number}", number, agent=f"agent-{number % 2}", seed="", input_id=digest(INPUT), parent=None, at_ms=at_ms
    )
    labels = {"customer": str(number % 10_000), "plan": "free" if number % 2 else "gold", "region": str(number % 3)}
    state = transitions.labels_changed(state, labels)
    state = transitions.status_changed(state, Status.COMPLETED if number % 1000 else Status.FAILED, at_ms)
    return Write(number, 1, 0, blobs=[INPUT], snapshot=Snapshot.of(state))


def fill(home: Path) -> None:
    """Write the runs straight into the store, since running them would take many minutes."""
    home.mkdir(mode=0o700)
    with closing(LmdbStore(home / "store")) as store:
        for first in range(1, RUNS + 1, 1000):
            store.commit([first_write(number) for number in range(first, first + 1000)])


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def main() -> None:
    targets = Targets()
    with Stack([sys.executable]) as stack:
        home = stack.folder / "home"
        fill(home)
        start_chidorid(stack)
        daemon = Announcement.read(home)
        assert daemon
        process = psutil.Process(daemon.pid)
        runs = RunsStub(channels.blocking(daemon.address, (home / OPERATOR_TOKEN_FILE).read_text().strip()))
        for name, run_filter in FILTERS.items():
            times_ms, cpu_before = [], cpu_seconds(process)
            for _ in range(ROUNDS):
                started = time.perf_counter()
                page = runs.List(pb.ListRequest(filter=run_filter))
                times_ms.append(1000 * (time.perf_counter() - started))
            cpu_ms = 1000 * (cpu_seconds(process) - cpu_before) / ROUNDS
            what = f"ms for a page of {len(page.runs)}, of which {cpu_ms:.1f} are the daemon's CPU time: {name}"
            targets.at_most(50, what, statistics.median(times_ms))
        started, cpu_before = time.perf_counter(), cpu_seconds(process)
        erased = runs.Delete(pb.DeleteRequest(filter=FILTERS["a label of ten runs"]))
        seconds, cpu_s = time.perf_counter() - started, cpu_seconds(process) - cpu_before
        assert not erased.problems
        print(f"erasing {len(erased.deleted)} runs takes {seconds:.1f} s, and {cpu_s:.1f} s of CPU time")
    targets.exit()


if __name__ == "__main__":
    main()
