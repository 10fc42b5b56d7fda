"""The connections that `--connect` opens. Their bytes are passed on as they are, and nothing of them is recorded."""

import asyncio
import socket
from contextlib import closing, suppress

from chidorid.runs.policies import allowed_connections
from chidorid.runs.requesters import Requester
from chidorid.web import addresses

_CONNECT_TIMEOUT_S = 10


async def is_allowed(requester: Requester, host: str, port: int) -> bool:
    return await _allowed_host(requester, host, port) is not None


async def serve(client: socket.socket, requester: Requester, host: str, port: int, *, accepted: bytes) -> None:
    """Connect, send the client `accepted`, and copy both ways until both have ended."""
    target = await _allowed_host(requester, host, port) or host
    try:
        server = await asyncio.to_thread(socket.create_connection, (target, port), _CONNECT_TIMEOUT_S)
    except OSError as error:
        requester.warn(f"cannot connect to {addresses.with_port(target, port)}: {error.strerror or error}")
        return
    with closing(server):
        server.setblocking(False)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_sendall(client, accepted)
        await asyncio.gather(_copy(client, server), _copy(server, client))


async def _allowed_host(requester: Requester, host: str, port: int) -> str | None:
    """Return the host of the run's `--connect` that stands for this one. A verification must have no effect."""
    if requester.is_verifying:
        return None
    for allowed, allowed_port in map(addresses.split_port, allowed_connections(requester.run)):
        if allowed_port == port and await _is_same_host(allowed, host):
            return allowed
    return None


async def _is_same_host(allowed: str, host: str) -> bool:
    if allowed == host or (addresses.is_loopback(allowed) and addresses.is_loopback(host)):
        return True
    # The sandbox reads /etc/hosts too, and then connects by address.
    with suppress(OSError):
        if addresses.is_address(host):
            return any(found[4][0] == host for found in await asyncio.get_running_loop().getaddrinfo(allowed, None))
    return False


async def _copy(source: socket.socket, sink: socket.socket) -> None:
    loop, ending = asyncio.get_running_loop(), socket.SHUT_WR
    try:
        while data := await loop.sock_recv(source, 2**16):
            await loop.sock_sendall(sink, data)
    except OSError:
        ending = socket.SHUT_RDWR
    with suppress(OSError):
        sink.shutdown(ending)
