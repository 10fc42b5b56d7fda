"""Knowing when a reply has reached a client whose connection comes through a tunnel.

On a plain connection the kernel delivers what the daemon has written, even if the daemon then dies. A tunnel passes
through the daemon's own memory, so there only the client can say what has arrived.
"""

import asyncio
import fcntl
import socket
import struct
import termios
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import SupportsIndex


class _CountingReader(asyncio.StreamReader):
    total_bytes = 0

    def feed_data(self, data: Iterable[SupportsIndex]) -> None:
        data = bytes(data)
        self.total_bytes += len(data)
        super().feed_data(data)


class Receipts:
    """What one tunnel's client has received of the bytes that its server has written."""

    def __init__(self) -> None:
        self._reader = _CountingReader()
        self._connection: socket.socket | None = None
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        self._received_bytes = 0

    async def open(self, connection: socket.socket) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Return the streams of the tunnel's end of the connection to the server."""
        loop, self._connection = asyncio.get_running_loop(), connection
        protocol = asyncio.StreamReaderProtocol(self._reader)
        transport, _ = await loop.create_unix_connection(lambda: protocol, sock=connection)
        return self._reader, asyncio.StreamWriter(transport, protocol, self._reader, loop)

    def when_received(self, callback: Callable[[], None]) -> None:
        """Call back once the client has all that the server has written so far, or the tunnel has ended."""
        if self._connection is None or self._connection.fileno() < 0:
            callback()
            return
        (unread,) = struct.unpack("i", fcntl.ioctl(self._connection, termios.FIONREAD, bytes(4)))
        self._waiting.append((self._reader.total_bytes + unread, callback))
        self.note(self._received_bytes)

    def note(self, received_bytes: int) -> None:
        self._received_bytes = max(self._received_bytes, received_bytes)
        while self._waiting and self._waiting[0][0] <= self._received_bytes:
            self._waiting.popleft()[1]()

    def close(self) -> None:
        self._connection = None
        while self._waiting:
            self._waiting.popleft()[1]()


# A tunnel sets this before it connects, so the tasks that serve its connection inherit it.
of_tunnel: ContextVar[Receipts | None] = ContextVar("receipts", default=None)


def when_received(callback: Callable[[], None]) -> None:
    """Call back once no crash of the daemon can lose what the current request's handler has written."""
    if receipts := of_tunnel.get():
        receipts.when_received(callback)
    else:
        callback()
