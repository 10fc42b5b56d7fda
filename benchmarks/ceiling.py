"""Measures how many steps one daemon can record on LMDB, when several worker processes keep it busy.

The workers use the Go SDK, which takes the least CPU time away from the daemon. Without Go, they use Python's.
"""

import argparse
import time
from collections.abc import Callable

import psutil
from stack import Stack
from systems import CHIDORID, GO
from workloads import warm_up

WORKERS, RUNS, STEPS = 4, 64, 100

Meters = dict[str, Callable[[], float]]  # Each reads the CPU time so far of what it is named after.


def process_cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def event_loop_cpu_s(daemon: psutil.Process) -> float:
    main = next(thread for thread in daemon.threads() if thread.id == daemon.pid)
    return main.user_time + main.system_time


def carry(stack: Stack, meters: Meters, setting: str, worker_count: int = WORKERS) -> None:
    """Have several workers make steps at once, and print the rate and what each step costs."""
    workers: list[psutil.Popen] = []
    for number in range(worker_count):
        warm_up(stack, f"warm{number}")
        workers.append(stack.worker)
    meters = meters | {"the workers": lambda: sum(map(process_cpu_s, workers))}
    before, started = {name: read() for name, read in meters.items()}, time.monotonic()
    for number, stack.worker in enumerate(workers):
        stack.submit(f"worker{number}", STEPS, runs=RUNS)
    for stack.worker in workers:
        stack.next("done")
    steps, seconds = worker_count * RUNS * STEPS, time.monotonic() - started
    print(f"{steps / seconds:8.0f}  steps a second, from {worker_count} workers with {RUNS} runs each, {setting}")
    for name, read in meters.items():
        print(f"{1e6 * (read() - before[name]) / steps:8.0f}  µs of CPU time for each step, in {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=WORKERS)
    worker_count = parser.parse_args().workers
    system, language = (GO, "Go") if GO.is_installed else (CHIDORID, "Python")
    with system.started() as stack:
        meters: Meters = {
            "the daemon's event loop": lambda: event_loop_cpu_s(stack.server),
            "the whole daemon": lambda: process_cpu_s(stack.server),
        }
        carry(stack, meters, f"in {language}", worker_count)


if __name__ == "__main__":
    main()
