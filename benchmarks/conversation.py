"""Measures what one message costs at turn 20 and at turn 2,000 of a conversation, on a worker.

A turn is a signal, a step and a model call. The cost is the CPU time of the daemon and the worker together, and of the
daemon alone. A warm run is measured under the default settings. A cold one is parked after every message, and its agent
either keeps one journal or calls `continue_with` every 20 turns.
"""

import asyncio
import signal
import statistics
import time
from pathlib import Path

from stack import Stack
from systems import own_daemon
from targets import Targets

from chidori_client import Client, chidori
from chidori_client.tooling import Daemon
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsStub

EARLY, LATE = 20, 2000
TURNS_PER_JOURNAL = 20
CONVERSATIONS = 10  # A turn is measured once in each, since the daemon keeps the last eight runs that it has loaded.

answered: dict[str, int] = {}


async def chat(input: dict) -> None:
    turn = input.get("turn", 0)
    while True:
        message = await chidori.wait_signal("message")
        found = await chidori.step("look up", str.upper, message.payload)
        await chidori.prompt(found, model="echo")
        turn += 1
        answered[chidori.run_id] = max(turn, answered.get(chidori.run_id, 0))
        if input["continues"] and turn % TURNS_PER_JOURNAL == 0:
            await chidori.continue_with(input | {"turn": turn})


async def say(client: Client, runs: RunsStub, run_id: str, turns: int) -> None:
    """Send messages, and wait until the run is idle again."""
    for _ in range(turns):
        turn = answered.get(run_id, 0) + 1
        await client.signal(run_id, "message", f"message {turn}")
        while answered.get(run_id, 0) < turn:
            await asyncio.sleep(0.001)
    request = pb.ListRequest(statuses=[pb.STATUS_RUNNING, pb.STATUS_INTERRUPTED])
    await asyncio.sleep(0.05)
    while (await asyncio.to_thread(runs.List, request)).runs:
        await asyncio.sleep(0.05)


def cpu_ms(stack: Stack) -> tuple[float, float]:
    """Return the CPU time of the daemon and this process together, and of the daemon alone."""
    threads = Path(f"/proc/{stack.server.pid}/task").glob("*/schedstat")
    daemon_ms = sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6
    return daemon_ms + 1000 * time.process_time(), daemon_ms


async def measure(stack: Stack, *, is_cold: bool, continues: bool, conversations: int) -> list[tuple[float, float]]:
    """Return the median cost of a message at the early turn and at the late one."""
    costs = []
    async with Client() as client:
        serving = asyncio.create_task(client.serve({"chat": chat}))
        with Daemon().channel() as channel:
            runs = RunsStub(channel)
            ids = [await client.start("chat", {"continues": continues}) for _ in range(conversations)]
            for turn in (EARLY, LATE):
                # The measured message is the last but one of its journal, where a replay is longest.
                configure(stack, is_cold=False)
                await asyncio.gather(*(say(client, runs, each, turn - 2 - answered.get(each, 0)) for each in ids))
                configure(stack, is_cold=is_cold)
                await asyncio.sleep(1)
                samples = []
                for run_id in ids:
                    before = cpu_ms(stack)
                    await say(client, runs, run_id, 1)
                    samples.append([now - then for now, then in zip(cpu_ms(stack), before, strict=True)])
                both, daemon = map(statistics.median, zip(*samples, strict=True))
                costs.append((both, daemon))
        serving.cancel()
        await asyncio.wait([serving])
    return costs


def configure(stack: Stack, *, is_cold: bool) -> None:
    (Path(stack.environ["CHIDORI_HOME"]) / "config.toml").write_text("runs.warm_s = 0" if is_cold else "")
    stack.server.send_signal(signal.SIGHUP)


def main() -> None:
    targets = Targets()
    for name, is_cold, continues, conversations in (
        ("warm", False, False, 3),
        ("cold, with continue_with", True, True, CONVERSATIONS),
        ("cold, in one journal", True, False, 1),
    ):
        with own_daemon() as stack:
            early, late = asyncio.run(measure(stack, is_cold=is_cold, continues=continues, conversations=conversations))
        for index, what in enumerate(("daemon and worker", "daemon")):
            print(f"{name}, {what}: {early[index]:.1f} ms at turn {EARLY}, {late[index]:.1f} ms at turn {LATE:,}")
            if continues or not is_cold:
                targets.at_most(2, f"times the early cost: {name}, {what}", late[index] / early[index])
    targets.exit()


if __name__ == "__main__":
    main()
