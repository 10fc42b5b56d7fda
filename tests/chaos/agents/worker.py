"""A worker that serves the queued runs."""

import asyncio

from chat import chat
from work import main

from chidori_client import Client


async def serve():
    async with Client() as client:
        chats = (client.serve({"chat": chat(version)}, version=version) for version in ("v1", "v2"))
        await asyncio.gather(client.serve({"job": main}, concurrency=4), *chats)


asyncio.run(serve())
