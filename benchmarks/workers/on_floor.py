"""The floor, a baseline for chidorid: a bare gRPC stream that syncs each message to LMDB before it answers.

It has no journal, lease, checksum or SDK, and commits on the loop's own thread with LMDB's default settings. This
script is the server if it has the argument `server`, and otherwise the worker.
"""

import asyncio
import sys
from collections.abc import AsyncIterator
from itertools import count

import agent
import grpc
import lmdb
import uvloop

ADDRESS = "unix:floor.sock"


async def run_server() -> None:
    env, keys = lmdb.open(".", map_size=2**40, lib_version=0), count()

    async def commit(_: AsyncIterator[bytes], context: grpc.aio.ServicerContext) -> None:
        while (message := await context.read()) is not grpc.aio.EOF:
            with env.begin(write=True) as txn:
                txn.put(next(keys).to_bytes(8), message)
            await context.write(message[:1024])

    server = grpc.aio.server()
    handlers = {"Commit": grpc.stream_stream_rpc_method_handler(commit)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("floor.Floor", handlers)])
    server.add_insecure_port(ADDRESS)
    await server.start()
    await server.wait_for_termination()


async def serve() -> None:
    async def run(run_id: str, steps: int, chat: bool) -> None:
        stream, conversation = channel.stream_stream("/floor.Floor/Commit")(), agent.Conversation(chat)
        for index in range(steps):
            said = conversation.say(index)
            await stream.write((said + agent.step(index, said)["content"]).encode())
            await stream.read()
        await stream.done_writing()
        await stream.code()

    async with grpc.aio.insecure_channel(ADDRESS) as channel:
        await agent.serve(run)


if __name__ == "__main__":
    if "server" in sys.argv:
        uvloop.run(run_server())
    else:
        asyncio.run(serve())
