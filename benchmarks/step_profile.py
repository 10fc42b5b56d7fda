"""Shows where the time of a step goes, in microseconds by thread, for chidorid and for the floor (see compare.py)."""

import hashlib
import timeit

import orjson
from stack import Stack
from systems import CHIDORID, SYSTEMS, System
from workers import agent
from workloads import RECORDED_STEPS, record_and_kill, resume, warm_up

STEPS = 12_800


def cpu_seconds(stack: Stack) -> list[float]:
    """Return the CPU time so far of the agent's main thread, of the server's, and of all other threads together."""
    threads = {t.id: t.user_time + t.system_time for process in stack.processes for t in process.threads()}
    return [threads.pop(stack.worker.pid), threads.pop(stack.server.pid), sum(threads.values())]


def profile(system: System, runs: int) -> None:
    with system.started() as stack:
        warm_up(stack)
        before, seconds = cpu_seconds(stack), stack.job("timed", STEPS // runs, runs=runs)["seconds"]
        spent = [later - earlier for earlier, later in zip(before, cpu_seconds(stack), strict=True)]
    print(f"{system.name:10}{runs:6}" + "".join(f"{1e6 * each / STEPS:14.0f}" for each in (seconds, *spent)))


def profile_replay() -> None:
    with CHIDORID.started() as stack:
        record_and_kill(stack)
        before = sum(stack.server.cpu_times()[:2])
        elapsed = 1e6 / resume(stack)["replay steps/s"]
        server = 1e6 * (sum(stack.server.cpu_times()[:2]) - before) / RECORDED_STEPS
    result = orjson.dumps(agent.step(0, None))

    def unavoidable_work() -> None:
        hashlib.sha256(orjson.dumps({"name": "step", "args": [1, agent.text(1, 200)]})).hexdigest()
        orjson.loads(result)

    bare = 1e6 * timeit.timeit(unavoidable_work, number=RECORDED_STEPS) / RECORDED_STEPS
    print(f"a replayed step takes {elapsed:.0f} µs, and {server:.0f} µs of the server's CPU")
    print(f"making, encoding and hashing its args and decoding its result, with no SDK, take {bare:.1f} µs")


if __name__ == "__main__":
    print(f"{'':10}{'runs':>6}" + "".join(f"{name:>14}" for name in ("elapsed", "agent", "server", "other threads")))
    profile(next(system for system in SYSTEMS if system.name == "floor"), 1)
    profile(CHIDORID, 1)
    profile(CHIDORID, 64)
    profile_replay()
