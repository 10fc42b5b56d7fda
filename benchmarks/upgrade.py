"""Measures how long fifty parked conversations take to move to a reworded prompt, and how many processes that takes."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from stack import Stack
from systems import own_daemon
from targets import Targets

from chidori_client import Client

RUNS = 50
MOST_AT_ONCE = min(max(os.cpu_count() or 1, 2), 8)
CHIDORICTL = Path(sys.executable).with_name("chidorictl")
AGENT = """
from chidori_client import chidori, run

async def main(input):
    replies = []
    while (text := (await chidori.wait_signal("msg")).payload) != "bye":
        replies.append(await chidori.prompt(text, system="Be brief."))
    return replies

run(main)
"""


def ctl(stack: Stack, *args: str) -> list[dict]:
    done = subprocess.run([CHIDORICTL, *args, "--json"], cwd=stack.folder, env=stack.environ, capture_output=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


async def send_to_all(text: str) -> None:
    async with Client() as client:
        for number in range(RUNS):
            await client.signal(f"chat-{number}", "msg", text)


async def count_complete() -> int:
    async with Client() as client:
        return sum([await client.result(f"chat-{number}") == ["one", "two"] for number in range(RUNS)])


def count_agents(stack: Stack) -> int:
    with suppress(psutil.Error):
        return sum(child.status() != psutil.STATUS_ZOMBIE for child in stack.server.children())
    return 0


def main() -> None:
    with own_daemon() as stack:
        agent = stack.folder / "chat.py"
        agent.write_text(AGENT)
        for number in range(RUNS):
            ctl(stack, "run", "chat.py", "--id", f"chat-{number}", "--model", "echo", "--detach")
        asyncio.run(send_to_all("one"))
        while count_agents(stack) or any(run["calls"] < 3 for run in ctl(stack, "ls")):
            time.sleep(1)
        agent.write_text(AGENT.replace("Be brief.", "Be kind."))
        began, most = time.monotonic(), 0
        upgrade = stack.spawn(CHIDORICTL, "upgrade", "--agent", "chat.py", "--to", "chat.py")
        while upgrade.poll() is None:
            most = max(most, count_agents(stack))
            time.sleep(0.05)
        seconds = time.monotonic() - began
        for text in ("two", "bye"):
            asyncio.run(send_to_all(text))
        complete = asyncio.run(count_complete())
    targets = Targets()
    targets.at_most(60, f"seconds to upgrade {RUNS} launched runs", seconds)
    targets.at_most(2 * MOST_AT_ONCE, "sandboxes at once, with those that are being stopped", most)
    targets.at_most(0, "runs that stayed behind or lost a message", RUNS - complete + upgrade.returncode)
    targets.exit()


if __name__ == "__main__":
    main()
