"""Measures how long runs stand still when the active daemon is lost with its folder, and when it hands over."""

import asyncio
import shutil
import signal
import statistics
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import databases
import psutil
from databases import Daemon
from stack import Stack
from targets import Targets

from chidori_client import Client
from chidori_proto.discovery import OPERATOR_TOKEN_FILE, Announcement
from chidorid.config import StoreConfig

LEASE_S = StoreConfig.model_fields["lease_s"].default
CHIDORICTL = Path(sys.executable).with_name("chidorictl")
PLACES = {"launched": ("agent.py",), "worker's": ("--agent", "ticker")}
AGENT = """
import asyncio, sys, time
from chidori_client import Client, chidori, run

async def tick():
    await asyncio.sleep(0.02)
    return time.clock_gettime(time.CLOCK_MONOTONIC)

async def main(input):
    await (await chidori.wait_signal("ready")).reply(None)
    last, longest, is_last = await chidori.step("tick", tick), 0, False
    while not is_last:
        is_last = await chidori.poll_signal("stop")
        now = await chidori.step("tick", tick)
        last, longest = now, max(longest, now - last)
    return longest

async def serve():
    async with Client() as client:
        await client.serve({"ticker": main})

asyncio.run(serve()) if "serve" in sys.argv else run(main)
"""


def lose(daemon: Daemon) -> None:
    daemon.process.send_signal(signal.SIGSTOP)
    for process in (*daemon.process.children(recursive=True), daemon.process):
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(daemon.home, ignore_errors=True)


def hand_over(daemon: Daemon) -> None:
    daemon.process.terminate()


async def longest_pauses(url: str, strike: Callable[[Daemon], None]) -> list[float]:
    """Return the longest time between two steps of the run in each of the `PLACES`."""
    with Stack([]) as stack:
        active = Daemon(stack, "first", url).wait_until("serving")
        standby = Daemon(stack, "second", url).wait_until("standing by")
        address = ",".join(Announcement.read(daemon.home).address for daemon in (active, standby))
        token = (standby.home / OPERATOR_TOKEN_FILE).read_text().strip()
        settings = {"CHIDORI_ADDR": address, "CHIDORI_TOKEN": token}
        await asyncio.sleep(2)  # The active daemon accepts the standby's token once it has seen the standby.
        (stack.folder / "agent.py").write_text(AGENT)
        stack.spawn(sys.executable, "agent.py", "serve", environ=settings)
        run_ids = [f"r{number}" for number in range(len(PLACES))]
        async with Client(address, token=token) as client:
            for run_id, place in zip(run_ids, PLACES.values(), strict=True):
                if stack.spawn(CHIDORICTL, "run", *place, "--id", run_id, "--detach", environ=settings).wait():
                    raise RuntimeError("a run did not start")
            for run_id in run_ids:
                await client.ask(run_id, "ready")
            await asyncio.sleep(1)
            strike(active)
            await asyncio.to_thread(standby.wait_until, "serving")
            for run_id in run_ids:
                await client.signal(run_id, "stop")
            return [await client.result(run_id) for run_id in run_ids]


def main() -> None:
    targets = Targets()
    with databases.server() as postgres:
        for what, strike, rounds, limit in (("a lost host", lose, 1, LEASE_S + 5), ("a handover", hand_over, 3, 2)):
            urls = (postgres.url(postgres.new_database()) for _ in range(rounds))
            pauses = [asyncio.run(longest_pauses(url, strike)) for url in urls]
            for place, each in zip(PLACES, zip(*pauses, strict=True), strict=True):
                targets.at_most(limit, f"seconds that a {place} run stands still in {what}", statistics.median(each))
    targets.exit()


if __name__ == "__main__":
    main()
