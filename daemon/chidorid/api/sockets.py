"""Looking at the first bytes of a connection, to choose the server that is to read them."""

import asyncio
import socket
from collections.abc import Callable

_MAX_BYTES = 16 * 1024
_RETRY_S, _RETRIES = 0.01, 500


async def peek(client: socket.socket, is_enough: Callable[[bytes], bool]) -> bytes:
    """Return what has arrived once `is_enough` says so, or no more is coming. The bytes stay in the socket."""
    data = b""
    for _ in range(_RETRIES):
        await _readable(client)
        data = client.recv(_MAX_BYTES, socket.MSG_PEEK)
        if not data or is_enough(data) or len(data) == _MAX_BYTES:
            break
        await asyncio.sleep(_RETRY_S)  # The socket stays readable, so there is no event to wait for.
    return data


async def _readable(client: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(client.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(client.fileno())
