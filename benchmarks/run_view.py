"""Measures how soon the console and a report show a run of 10,000 calls, and how smoothly it scrolls, in Chromium.

The daemon is restarted before each visit, so it has nothing of the run in memory.
"""

import shutil
import statistics
import subprocess
import sys
import time

from playwright.sync_api import Page, sync_playwright
from stack import Stack
from systems import own_daemon, restart_chidorid
from targets import Targets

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


def chidorictl(stack: Stack, *arguments: str) -> str:
    command = [sys.executable, "-m", "chidorictl", *arguments]
    return subprocess.check_output(command, cwd=stack.folder, env=stack.environ, text=True).strip()


def load_seconds(page: Page, url: str) -> list[float]:
    page.goto("about:blank")
    page.goto(url)
    return [ms / 1000 for ms in page.evaluate("loaded")]


def console_load_seconds(stack: Stack, page: Page, run_id: str) -> list[float]:
    restart_chidorid(stack)
    link = chidorictl(stack, "ui", "--print")
    page.goto(link)
    page.get_by_role("navigation", name="Sections").wait_for()
    return load_seconds(page, f"{link.partition('/sign-in')[0]}/runs/{run_id}")


def main() -> None:
    targets = Targets()
    with own_daemon() as stack, sync_playwright() as playwright:
        stack.job("long", CALLS)
        run_id = chidorictl(stack, "ls").splitlines()[-1].split()[0]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1366, "height": 820})
        page.add_init_script(TIME_THE_LOAD)

        first, whole = zip(*(console_load_seconds(stack, page, run_id) for _ in range(ROUNDS)), strict=True)
        targets.at_most(1, "seconds until the console shows the run and its first calls", statistics.median(first))
        print(f"{statistics.median(whole):8.2f}  seconds until it has all {CALLS:,} calls")
        gaps_ms = page.evaluate(TIME_THE_FRAMES)
        targets.at_most(20, "ms between frames while scrolling, p95", statistics.quantiles(gaps_ms, n=20)[-1])

        started = time.perf_counter()
        path = stack.folder / chidorictl(stack, "report", run_id)
        print(f"{time.perf_counter() - started:8.2f}  seconds to write a report of {path.stat().st_size / 1e6:.1f} MB")
        seconds = statistics.median(load_seconds(page, path.as_uri())[1] for _ in range(ROUNDS))
        targets.at_most(1, "seconds until the report shows the run, with all its calls", seconds)
    targets.exit()


if __name__ == "__main__":
    main()
