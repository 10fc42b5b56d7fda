"""Leaves a long, unfinished run in the store, so that a prune takes long enough for a fault to interrupt it."""

import asyncio
import os

from chidori_client import Client, chidori


async def nothing():
    pass


async def main(input):
    for _ in range(10):
        await asyncio.gather(*(chidori.step("nothing", nothing) for _ in range(500)))
    os._exit(0)


async def start():
    async with Client() as client:
        await client.run(main, id="ballast")


asyncio.run(start())
