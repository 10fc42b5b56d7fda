"""What the HTTP servers do with bare sockets: listening, and looking at the first bytes of a connection."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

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


def listen(host: str, port: int) -> socket.socket:
    """Listen on TCP. An IPv6 host is written in brackets."""
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    return socket.create_server((host.strip("[]"), port), family=family, backlog=1024)


def listen_on_last_port(host: str, port_file: Path) -> socket.socket:
    """Listen on the port that the file names, if it is free. Otherwise take any port, and write that into the file."""
    with suppress(OSError, ValueError, OverflowError):
        return listen(host, int(port_file.read_text()))
    listener = listen(host, 0)
    with suppress(OSError):  # The disk may be full.
        port_file.write_text(str(listener.getsockname()[1]))
    return listener
