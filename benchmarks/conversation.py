"""Measures what one message costs at turn 20 and at turn 2,000 of a conversation, on a worker.

A turn is a signal, a step and a model call. The cost is the CPU time of the daemon and the worker together, and of the
daemon alone. A warm run is measured under the default settings. A cold one is parked after every message, and its agent
either keeps one journal or calls `continue_with` every 20 turns.
"""

import asyncio
import logging
import signal
import statistics
import time
from pathlib import Path

from stack import Stack
from systems import own_daemon
from targets import Targets

from chidori_client import Client, chidori

EARLY, LATE = 20, 2000
TURNS_PER_JOURNAL = 20
SAMPLES = 9
RUNS_KEPT_LOADED = 8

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


async def say(client: Client, run_id: str, turns: int) -> None:
    """Send messages, and wait until the agent has answered them."""
    last = answered.get(run_id, 0) + turns
    while (turn := answered.get(run_id, 0)) < last:
        batch = range(turn, min(turn + TURNS_PER_JOURNAL, last))
        await asyncio.gather(*(client.signal(run_id, "message", f"message {each}") for each in batch))
        while answered.get(run_id, 0) < batch.stop:
            await asyncio.sleep(0.05)


def cpu_ms(stack: Stack) -> tuple[float, float]:
    """Return the CPU time of the daemon and this process together, and of the daemon alone."""
    threads = Path(f"/proc/{stack.server.pid}/task").glob("*/schedstat")
    daemon_ms = sum(int(thread.read_text().split()[0]) for thread in threads) / 1e6
    return daemon_ms + 1000 * time.process_time(), daemon_ms


async def measure(stack: Stack, *, is_cold: bool, continues: bool) -> list[tuple[float, ...]]:
    """Return the median cost of the messages just before the early turn, and of those just before the late one."""
    costs = []
    async with Client() as client:
        serving = asyncio.create_task(client.serve({"chat": chat}))
        run_id = await client.start("chat", {"continues": continues})
        others = [await client.start("unserved") for _ in range(RUNS_KEPT_LOADED)]
        for turn in (EARLY, LATE):
            configure(stack, is_cold=False)
            await say(client, run_id, turn - 1 - SAMPLES - answered.get(run_id, 0))
            configure(stack, is_cold=is_cold)
            await asyncio.sleep(2)
            samples = []
            for _ in range(SAMPLES):
                for other in others:  # These push the run out of the daemon's memory, unless it is warm.
                    await client.signal(other, "message")
                before = cpu_ms(stack)
                await say(client, run_id, 1)
                await asyncio.sleep(0.5)  # The run goes idle, and may be parked.
                samples.append([now - then for now, then in zip(cpu_ms(stack), before, strict=True)])
            costs.append(tuple(map(statistics.median, zip(*samples, strict=True))))
        serving.cancel()
        await asyncio.wait([serving])
    return costs


def configure(stack: Stack, *, is_cold: bool) -> None:
    (Path(stack.environ["CHIDORI_HOME"]) / "config.toml").write_text("runs.warm_s = 0" if is_cold else "")
    stack.server.send_signal(signal.SIGHUP)


def main() -> None:
    logging.getLogger("chidori_client").setLevel(logging.ERROR)  # It would warn of each signal to an unserved run.
    targets = Targets()
    for name, is_cold, continues in (
        ("warm", False, False),
        ("cold, with continue_with", True, True),
        ("cold, in one journal", True, False),
    ):
        with own_daemon() as stack:
            early, late = asyncio.run(measure(stack, is_cold=is_cold, continues=continues))
        for index, what in enumerate(("daemon and worker", "daemon")):
            print(f"{name}, {what}: {early[index]:.1f} ms at turn {EARLY}, {late[index]:.1f} ms at turn {LATE:,}")
            if continues or not is_cold:
                targets.at_most(2, f"times the early cost: {name}, {what}", late[index] / early[index])
    targets.exit()


if __name__ == "__main__":
    main()
