"""The workloads that compare.py runs. Each gets a freshly started system, and returns its figures by name."""

import sqlite3
import time
from contextlib import closing

from stack import Stack

RECORDED_STEPS = 10_000
TURN_BYTES = 2000  # The new text in each turn of a chat: a message and its reply.

Figures = dict[str, float]


def warm_up(stack: Stack, name: str = "warm") -> None:
    stack.start_worker()
    stack.job(name, 20)


def _rate(stack: Stack, steps: int, runs: int) -> float:
    warm_up(stack)
    return steps * runs / stack.job("timed", steps, runs=runs)["seconds"]


def steps_in_a_row(stack: Stack) -> Figures:
    return {"w1 steps/s": _rate(stack, 1000, 1)}


def runs_at_once(stack: Stack) -> Figures:
    return {"w2 steps/s": _rate(stack, 100, 64)}


def restart(stack: Stack) -> Figures:
    record_and_kill(stack)
    return resume(stack)


def record_and_kill(stack: Stack) -> None:
    """Record a long run, and kill its worker during the last step."""
    stack.start_worker(HANG_AT=str(RECORDED_STEPS))
    stack.submit("long", RECORDED_STEPS + 1)
    stack.next("step")
    stack.worker.kill()
    stack.worker.wait()


def resume(stack: Stack) -> Figures:
    """Start a new worker for the killed run, and measure the time until its first live step."""
    restarted_at = time.monotonic()
    stack.start_worker(RESUME="long-0", STEPS=str(RECORDED_STEPS + 1))
    report, replayed_from = stack.next("replaying", "step"), None
    while report["event"] == "replaying":  # A system that restores a checkpoint replays nothing.
        report, replayed_from = stack.next("replaying", "step"), report["at"]
    if report["index"] != RECORDED_STEPS:
        raise RuntimeError(f"step {report['index']} had finished, and ran again")
    figures = {"w3 s": report["at"] - restarted_at}
    return figures | ({"replay steps/s": RECORDED_STEPS / (report["at"] - replayed_from)} if replayed_from else {})


def chat_on_disk(stack: Stack, turns: int = 200) -> Figures:
    """Measure the disk space of a chat in which every step is sent the whole conversation so far."""
    stack.start_worker()
    stack.job("chat", turns, chat=True)
    stack.stop()
    # The size of SQLite's write-ahead log says nothing about how much is stored, so it is emptied first.
    for log in list(stack.folder.glob("*-wal")):
        with closing(sqlite3.connect(str(log).removesuffix("-wal"))) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return {"w4 MB": stack.disk_bytes() / 1e6}


def idle(stack: Stack) -> Figures:
    """Measure the server's start-up time and idle memory. For a library, which has no server, measure the worker's."""
    ready_at = time.monotonic()
    stack.start_worker()
    if len(stack.processes) == 1:
        ready_at = stack.next("ready")["at"]
    stack.job("first", 1)
    time.sleep(3)
    return {"w5 s": ready_at - stack.started_at, "w5 MiB": stack.server.memory_info().rss / 2**20}


WORKLOADS = {"w1": steps_in_a_row, "w2": runs_at_once, "w3": restart, "w4": chat_on_disk, "w5": idle}
