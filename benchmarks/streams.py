"""Measures what 1,000 open event streams cost the daemon: when idle, and when their readers have stopped reading."""

import asyncio
import resource
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from stack import Stack
from systems import own_daemon, restart_chidorid
from targets import Targets

from chidori_client import Client, chidori
from chidori_client.tooling import Daemon
from chidori_proto.v1 import admin_pb2
from chidori_proto.v1.admin_pb2_grpc import AdminStub

STREAMS = 1000
IDLE_S = 15  # This takes in one heartbeat of each stream.


async def conversation(steps: int) -> None:
    """Wait for a message, after one exchange and some steps with results of 20 KB."""
    async for _ in chidori.stream("Hello, and how are you today?", model="echo"):
        pass
    for _ in range(steps):
        await chidori.step("large", lambda: "x" * 20_000)
    await chidori.input("Go on?")


async def start_runs() -> None:
    async def start(run_id: str, steps: int) -> None:
        await client.start("conversation", steps, id=run_id)
        async for event in client.watch(run_id, functions=["input"]):
            if event.kind == "status" and event.run.waits:
                return

    async with Client() as client:
        serving = asyncio.create_task(client.serve({"conversation": conversation}, concurrency=64))
        for first in range(0, STREAMS, 50):
            await asyncio.gather(*(start(f"chat-{number}", 0) for number in range(first, first + 50)))
        await start("large", 500)
        serving.cancel()
        await asyncio.wait([serving])


def open_stream(stack: Stack, url: str, path: str) -> socket.socket:
    """Return a connection that has been accepted, and from which nothing more is read."""
    token, address = Path(stack.environ["CHIDORI_HOME"], "operator.token").read_text().strip(), urlsplit(url)
    connection = socket.socket()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)  # The kernel then buffers as for a network.
    connection.connect((address.hostname, address.port))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
    if (status := connection.recv(12)) != b"HTTP/1.1 200":
        raise RuntimeError(f"{path} gave {status!r}")
    return connection


def cpu_s(stack: Stack) -> float:
    return sum(stack.server.cpu_times()[:2])


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    targets = Targets()
    with own_daemon() as stack:
        asyncio.run(start_runs())
        for is_stalled in (False, True):
            restart_chidorid(stack)  # Otherwise the streams would reuse memory that earlier work has freed.
            with Daemon().channel() as channel:
                url = AdminStub(channel).CreateSignInLink(admin_pb2.CreateSignInLinkRequest()).url
            open_stream(stack, url, "/v1/runs/chat-0/events").close()
            before_mb = stack.private_mb()
            with ExitStack() as connections:
                for number in range(STREAMS):
                    path = "/v1/runs/large/events?calls=full" if is_stalled else f"/v1/runs/chat-{number}/events"
                    connections.enter_context(open_stream(stack, url, path))
                before_s = cpu_s(stack)
                time.sleep(IDLE_S)
                added_mb, share = stack.private_mb() - before_mb, (cpu_s(stack) - before_s) / IDLE_S
            if is_stalled:
                targets.at_most(400, f"MB for {STREAMS:,} readers that have stopped, with 10 MB unread each", added_mb)
            else:
                targets.at_most(100, f"MB for {STREAMS:,} idle streams, each of another run", added_mb)
                targets.at_most(10, "% of a core for those", 100 * share)
    targets.exit()


if __name__ == "__main__":
    main()
