"""Where a step's time goes, for us and for the floor: CPU microseconds a step, by thread."""

from stack import Stack
from systems import CHIDORID, SYSTEMS, System
from workloads import warm_up

STEPS = 12_800


def cpu_seconds(stack: Stack) -> list[float]:
    """Of the agent's event loop, the server's, and all other threads."""
    threads = {t.id: t.user_time + t.system_time for process in stack.processes for t in process.threads()}
    return [threads.pop(stack.worker.pid), threads.pop(stack.server.pid), sum(threads.values())]


def profile(system: System, runs: int) -> None:
    with system.started() as stack:
        warm_up(stack)
        before, seconds = cpu_seconds(stack), stack.job("timed", STEPS // runs, runs=runs)["seconds"]
        spent = [later - earlier for earlier, later in zip(before, cpu_seconds(stack), strict=True)]
    print(f"{system.name:10}{runs:6}" + "".join(f"{1e6 * each / STEPS:14.0f}" for each in (seconds, *spent)))


if __name__ == "__main__":
    print(f"{'':10}{'runs':>6}" + "".join(f"{name:>14}" for name in ("elapsed", "agent", "server", "other threads")))
    profile(next(system for system in SYSTEMS if system.name == "floor"), 1)
    profile(CHIDORID, 1)
    profile(CHIDORID, 64)
