"""A service in miniature, inside the test's own process: a worker, and a back end with a token of its own."""

import asyncio
import secrets
from contextlib import suppress

from chidori_client import Client
from chidori_proto.v1 import admin_pb2
from chidori_proto.v1.admin_pb2_grpc import AdminStub


class Service:
    """Gives each test names of its own, since many tests share the daemon."""

    def __init__(self, box):
        self.box, self.agent = box, f"agent-{secrets.token_hex(4)}"
        self.id, self.token_name = f"run-{self.agent}", f"shop-{self.agent}"
        with box.channel() as channel:
            request = admin_pb2.CreateTokenRequest(token={"name": self.token_name, "role": "backend"})
            self.token = AdminStub(channel).CreateToken(request).secret

    def run(self, main, backend):
        """Serve `main` under the name `self.agent`, while `backend(client)` runs with the back end's token."""

        async def go():
            address = self.box.daemon.address
            async with Client(address, self.box.token) as worker, Client(address, self.token) as client:
                serving = asyncio.create_task(worker.serve({self.agent: main}))
                try:
                    async with asyncio.timeout(60):
                        return await backend(client)
                finally:
                    serving.cancel()
                    with suppress(asyncio.CancelledError):
                        await serving

        return asyncio.run(go())


async def next_wait(client, run_id, kind):
    """Watch a run until it has a wait of this kind, and return that wait."""
    async for event in client.watch(run_id):
        if event.kind == "status" and (found := [wait for wait in event.run.waits if wait.kind == kind]):
            return found[0]
    raise AssertionError(f"run {run_id} ended without a wait of the kind {kind}")
