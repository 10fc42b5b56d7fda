"""The floor: a bare gRPC stream that commits each message to LMDB, synced, before it answers.

It has no journal, lease, checksum or SDK, and commits on the loop's own thread with LMDB's default settings.
"""

import sys
import time
from collections.abc import AsyncIterator
from itertools import count

import grpc
import lmdb
import uvloop

METHOD = "/floor.Floor/Commit"


async def serve(folder: str) -> None:
    env, keys = lmdb.open(folder, map_size=2**40, lib_version=0), count()

    async def commit(_: AsyncIterator[bytes], context: grpc.aio.ServicerContext) -> None:
        while (message := await context.read()) is not grpc.aio.EOF:
            with env.begin(write=True) as txn:
                txn.put(next(keys).to_bytes(8), message)
            await context.write(message[:1024])

    server = grpc.aio.server()
    handlers = {"Commit": grpc.stream_stream_rpc_method_handler(commit)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("floor.Floor", handlers)])
    server.add_insecure_port(f"unix://{folder}/floor.sock")
    await server.start()
    await server.wait_for_termination()


async def rate(folder: str, messages: list[bytes]) -> float:
    async with grpc.aio.insecure_channel(f"unix://{folder}/floor.sock") as channel:
        await channel.channel_ready()
        stream = channel.stream_stream(METHOD)()
        start = time.perf_counter()
        for message in messages:
            await stream.write(message)
            await stream.read()
        elapsed = time.perf_counter() - start
        await stream.done_writing()
        await stream.code()
        return len(messages) / elapsed


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
