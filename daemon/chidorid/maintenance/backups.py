"""Copying the store to a client, through a pipe: a backup is most wanted when the disk has no room for a copy."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.store import Store

_PIECE_BYTES = 2**20
_MAX_CONCURRENT = 4  # Each takes two threads and one of LMDB's readers.
_STALL_S = 60


class Backups:
    """Streams backups of the store, a few at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT)

    async def send(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        """Hand a copy to `write` in pieces. The copy has its own thread, and the event loop reads the pipe."""
        async with self._slots:
            read_end, write_end = os.pipe()
            try:
                os.set_blocking(read_end, False)
                copying = self._start_copy(write_end)
                while data := await _read(read_end):
                    # The store reuses no space during a copy, so a client must not hold one up for ever.
                    async with asyncio.timeout(_STALL_S):
                        await write(data)
            except TimeoutError:
                raise StoreUnavailable(f"the backup was not read for {_STALL_S} s; make it again") from None
            finally:
                os.close(read_end)
            await asyncio.wrap_future(copying)

    def _start_copy(self, write_end: int) -> Future[None]:
        """Start copying into the pipe. The copy ends with an error as soon as the pipe's other end is closed."""
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def copy() -> None:
            try:
                with open(write_end, "wb") as pipe:
                    self._store.copy_to(pipe)
            except Exception as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        threading.Thread(target=copy, name="backup", daemon=True).start()
        return done


async def _read(pipe: int) -> bytes:
    """Wait for data and return it. The result is empty once the pipe has been closed."""
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(pipe, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(pipe)
    return os.read(pipe, _PIECE_BYTES)
