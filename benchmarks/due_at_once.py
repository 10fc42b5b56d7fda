"""Measures memory while 2,000 launched runs that are all due at the same moment pass through the default queue."""

import sys
import time
from contextlib import chdir, suppress
from pathlib import Path

import psutil
from stack import Stack
from systems import own_daemon
from targets import Targets

from chidori_client.tooling import Daemon
from chidori_proto.v1 import admin_pb2, runs_pb2
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidori_proto.v1.common_pb2 import Terms
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidorictl.arguments.policy_flags import with_defaults
from chidorictl.commands.running.starting import start_request

RUNS = int(sys.argv[1]) if sys.argv[1:] else 2000
SECONDS_TO_QUEUE_A_RUN = 0.03
MB_PER_SLOT = 50
AGENT = """
from chidori_client import chidori, run

async def main():
    return await chidori.prompt("Hello", model="echo")

run(main)
"""


def agents_mb(stack: Stack) -> float:
    """Return the memory of all the daemon's descendants. A page that several of them share counts once."""
    total = 0
    for process in stack.server.children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def queue_runs(stack: Stack, runs: RunsStub) -> float:
    """Start every run with a delay that ends at the same moment, and return that moment."""
    project = stack.folder / "project"
    project.mkdir()
    (project / "agent.py").write_text(AGENT)
    with chdir(project):
        request = start_request(Path("agent.py"), None, "", None, None, [])
    request.terms.CopyFrom(with_defaults(Terms()))
    due_at = time.monotonic() + RUNS * SECONDS_TO_QUEUE_A_RUN
    for _ in range(RUNS):
        request.delay_ms = max(1, round(1000 * (due_at - time.monotonic())))
        runs.Start(request)
    return due_at


def main() -> None:
    with own_daemon() as stack, Daemon().channel() as channel:
        runs, admin = RunsStub(channel), AdminStub(channel)
        empty_mb = stack.private_mb()
        due_at = queue_runs(stack, runs)
        daemon_mb = others_mb = 0.0
        most_running = most_waiting = 0
        while True:
            queue = admin.ListQueues(admin_pb2.ListQueuesRequest()).queues[0]
            if not (queue.depth or queue.running or queue.delayed):
                break
            most_running, most_waiting = max(most_running, queue.running), max(most_waiting, queue.depth)
            daemon_mb, others_mb = max(daemon_mb, stack.private_mb()), max(others_mb, agents_mb(stack))
            time.sleep(2)
        print(f"{most_waiting:,} runs waited at most, and the last ended after {time.monotonic() - due_at:.0f} s")
        completed = runs.Stats(runs_pb2.StatsRequest()).runs["completed"]
    targets = Targets()
    targets.at_least(RUNS, "runs completed", completed)
    targets.at_most(queue.concurrency, "runs at once", most_running)
    targets.at_most(100, "MB added to the daemon at the peak", daemon_mb - empty_mb)
    targets.at_most(MB_PER_SLOT * queue.concurrency, "MB for all agents and their sandboxes at the peak", others_mb)
    targets.exit()


if __name__ == "__main__":
    main()
