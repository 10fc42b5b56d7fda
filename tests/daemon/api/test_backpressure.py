"""The bytes in flight are bounded, and senders wait."""

import asyncio
import re
import threading
from pathlib import Path

import pytest

from chidori_client import Client, chidori
from chidorid.admission import AdmissionQueue
from support.site import Site


def peak_bytes(box):
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{box.daemon.pid}/status").read_text())[1])


def test_frames_are_admitted_in_order_as_they_fit():
    admission = AdmissionQueue(100)
    first, gone, oversized, small = grants = [admission.request(size) for size in (60, 60, 500, 1)]

    def given():
        return [grant.is_given.is_set() for grant in grants]

    assert given() == [True, False, False, False]
    gone.release()
    first.release()
    first.release()
    assert given() == [True, False, True, False]
    oversized.release()
    assert small.is_given.is_set()


@pytest.mark.slow
def test_many_large_results_at_once_are_not_all_in_the_daemons_memory(box):
    box.ctl("daemon", "start")
    count, size = 10, 30_000_000

    async def all_at_once():
        together = asyncio.Barrier(count)

        async def main(number):
            async def body():
                await together.wait()
                return str(number) * size

            return len(await chidori.step("large", body))

        async def run(number):
            async with Client(box.daemon.address, box.token) as client:
                return await client.run(main, number)

        return await asyncio.gather(*map(run, range(count)))

    assert asyncio.run(all_at_once()) == [size] * count
    assert peak_bytes(box) < count * size


@pytest.mark.slow
def test_large_responses_are_not_all_in_memory_when_they_are_fetched_or_replayed(box):
    count, size, site = 16, 12_000_000, Site()
    together = threading.Barrier(count)

    def page(exchange):
        together.wait()
        exchange.reply(b"x" * size)

    site.pages["/"] = page
    box.write("policy.toml", site.rule)
    box.agent(f"""
        import asyncio

        async def fetch(number):
            return (await chidori.http("GET", f"{site.url}/?{{number}}")).text == "x" * {size}

        async def main():
            return sum(await asyncio.gather(*map(fetch, range({count}))))
    """)
    box.ctl("daemon", "start")
    at_rest = peak_bytes(box)
    try:
        assert box.json("run", "agent.py", "--id", "r", "--policy", "policy.toml")["output"] == count
    finally:
        site.close()
    box.ctl("replay", "agent.py", "r")
    assert peak_bytes(box) - at_rest < count * size
