"""Leaves a long, unfinished run in the store, so that a prune takes long enough for a fault to interrupt it."""

import asyncio
import os
from contextlib import suppress

from chidori_client import Client, chidori
from chidori_client.errors import LeaseLost


async def nothing():
    pass


async def main(input):
    for _ in range(10):
        await asyncio.gather(*(chidori.step("nothing", nothing) for _ in range(500)))
    os._exit(0)


async def start():
    async with Client() as client:
        while True:
            with suppress(LeaseLost):  # The lease is short, and a busy machine may delay a heartbeat.
                await client.run(main, id="ballast")


asyncio.run(start())
