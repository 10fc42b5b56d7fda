"""A worker that serves the queued runs."""

import asyncio

from work import main

from chidori_client import Client


async def serve():
    async with Client() as client:
        await client.serve({"job": main}, concurrency=4)


asyncio.run(serve())
