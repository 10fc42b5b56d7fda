"""What each system is put through. A workload gets a fresh stack, and returns its figures by name."""

import sqlite3
import time
from contextlib import closing

from stack import Stack

RECORDED_STEPS = 10_000
TURN_BYTES = 2000

Figures = dict[str, float]


def warm_up(stack: Stack) -> None:
    stack.start_worker()
    stack.job("warm", 20)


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
    stack.start_worker(HANG_AT=str(RECORDED_STEPS))
    stack.submit("long", RECORDED_STEPS + 1)
    stack.next("step")
    stack.worker.kill()
    stack.worker.wait()


def resume(stack: Stack) -> Figures:
    restarted_at = time.monotonic()
    stack.start_worker(RESUME="long-0", STEPS=str(RECORDED_STEPS + 1))
    told, replayed_from = stack.next("replaying", "step"), None
    while told["event"] == "replaying":  # A system that restores a checkpoint replays nothing.
        told, replayed_from = stack.next("replaying", "step"), told["at"]
    if told["index"] != RECORDED_STEPS:
        raise RuntimeError(f"step {told['index']} had finished, and ran again")
    figures = {"w3 s": told["at"] - restarted_at}
    return figures | ({"replay steps/s": RECORDED_STEPS / (told["at"] - replayed_from)} if replayed_from else {})


def chat_on_disk(stack: Stack, turns: int = 200) -> Figures:
    stack.start_worker()
    stack.job("chat", turns, chat=True)
    stack.stop()
    for log in list(stack.folder.glob("*-wal")):  # SQLite's log has a size of its own, whatever is stored.
        with closing(sqlite3.connect(str(log).removesuffix("-wal"))) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return {"w4 MB": stack.disk_bytes() / 1e6}


def idle(stack: Stack) -> Figures:
    """Of the server. A library has none, so there it is the worker."""
    ready_at = time.monotonic()
    stack.start_worker()
    if len(stack.processes) == 1:
        ready_at = stack.next("ready")["at"]
    stack.job("first", 1)
    time.sleep(3)
    return {"w5 s": ready_at - stack.started_at, "w5 MiB": stack.server.memory_info().rss / 2**20}


WORKLOADS = {"w1": steps_in_a_row, "w2": runs_at_once, "w3": restart, "w4": chat_on_disk, "w5": idle}
