"""Measures how soon the console and a report show a run of 10,000 calls, and how smoothly it scrolls, in Chromium.

The daemon is restarted before each visit, so it has nothing of the run in memory.
"""

import asyncio
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

from playwright.sync_api import Page, sync_playwright
from stack import Stack
from systems import own_daemon, restart_chidorid
from targets import Targets

from chidori_client import Client, chidori

RUN_ID = "long"
CALLS = 10_000
ROUNDS = 5
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]

# This notes the milliseconds from the navigation until the first calls are drawn, and until all are listed.
TIME_THE_LOAD = """
    window.loaded = new Promise((resolve) => {
        let first = 0;
        requestAnimationFrame(function look() {
            if (!first && document.querySelector('.call-row[data-id="1"]')) first = performance.now();
            if (first && document.querySelector(".timeline-list[aria-busy=false]")) resolve([first, performance.now()]);
            else requestAnimationFrame(look);
        });
    });
"""
# This scrolls at 6,000 pixels a second, as a quick flick does, and returns the milliseconds between frames.
TIME_THE_FRAMES = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    const gaps = [];
    for (let last = await frame(); gaps.length < 300; ) {
        scrollBy(0, 100);
        const now = await frame();
        gaps.push(now - last);
        last = now;
    }
    return gaps;
}"""


async def agent(input: None) -> None:
    """Of every ten calls, one is to a model, and nine are steps at once."""
    for batch in range(CALLS // 10):
        await chidori.prompt(f"Plan batch {batch}", model="echo")
        await asyncio.gather(*(chidori.step("fetch", "item {} of batch {}".format, item, batch) for item in range(9)))


async def record() -> None:
    async with Client() as client:
        await client.run(agent, None, id=RUN_ID)


def chidorictl(stack: Stack, *arguments: str) -> str:
    command = [sys.executable, "-m", "chidorictl", *arguments]
    return subprocess.check_output(command, cwd=stack.folder, env=stack.environ, text=True).strip()


def load_seconds(page: Page, url: str) -> list[float]:
    page.goto("about:blank")
    page.goto(url)
    return [ms / 1000 for ms in page.evaluate("loaded")]


def console_load_seconds(stack: Stack, page: Page) -> list[float]:
    """Return the times of `TIME_THE_LOAD`, and the CPU time that the daemon took."""
    restart_chidorid(stack)
    link = chidorictl(stack, "ui", "--print")
    page.goto(link)
    page.get_by_role("navigation", name="Sections").wait_for()
    cpu_before = sum(stack.server.cpu_times()[:2])
    seconds = load_seconds(page, f"{link.partition('/sign-in')[0]}/runs/{RUN_ID}")
    return [*seconds, sum(stack.server.cpu_times()[:2]) - cpu_before]


def main() -> None:
    targets = Targets()
    with own_daemon() as stack, ExitStack() as exits:
        asyncio.run(record())
        playwright = exits.enter_context(sync_playwright())  # It takes over this thread's event loop.
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1366, "height": 820})
        page.add_init_script(TIME_THE_LOAD)

        rounds = [console_load_seconds(stack, page) for _ in range(ROUNDS)]
        first, whole, cpu = map(statistics.median, zip(*rounds, strict=True))
        targets.at_most(1, "seconds until the console shows the run and its first calls", first)
        print(f"{whole:8.2f}  seconds until it has all {CALLS:,} calls, with {cpu:.2f} s of the daemon's CPU time")
        gaps_ms = page.evaluate(TIME_THE_FRAMES)
        targets.at_most(20, "ms between frames while scrolling, p95", statistics.quantiles(gaps_ms, n=20)[-1])

        started = time.perf_counter()
        path = stack.folder / chidorictl(stack, "report", RUN_ID)
        print(f"{time.perf_counter() - started:8.2f}  seconds to write a report of {path.stat().st_size / 1e6:.1f} MB")
        seconds = statistics.median(load_seconds(page, path.as_uri())[1] for _ in range(ROUNDS))
        targets.at_most(1, "seconds until the report shows the run, with all its calls", seconds)
    targets.exit()


if __name__ == "__main__":
    main()
