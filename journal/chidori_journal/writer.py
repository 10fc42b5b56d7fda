"""The one writer. Whatever is queued goes into its next transaction, with no timer.

It commits on a thread of its own, with one exception. Waking a thread and being woken by it costs about as
much as a sync on a fast disk, so a caller with one small write and nothing in flight may commit it in place.
"""

import math
import queue
import threading
import time
from collections.abc import Callable

from chidori_journal.errors import StoreUnavailable
from chidori_journal.store import Store, Write

_RETRY_AFTER_S = 0.25
_SMALL_BYTES = 16 * 1024
_QUICK_S = 0.002


class Writer:
    """Its callbacks run on its own thread."""

    def __init__(
        self,
        store: Store,
        *,
        committed: Callable[[int], object],
        crashed: Callable[[Exception], None],
    ) -> None:
        """`committed` is told how many more writes are on disk; they get there in the order given."""
        self.error = ""  # why commits are failing, while they are
        self.timed: Callable[[float], None] = lambda seconds: None  # is told how long each commit took
        self._busy_since = math.inf
        self._store = store
        self._committed = committed
        self._crashed = crashed
        self._queue: queue.SimpleQueue[list[Write] | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._is_disk_quick = False
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()

    def commit_in_place(self, write: Write) -> bool:
        """Commit on this thread, if that will be over quickly. Every submitted write must be committed."""
        size = sum(len(value) for _, value in write.entries)
        if not self._is_disk_quick or write.blobs or write.job or size > _SMALL_BYTES:
            return False
        try:
            self._timed_commit([write])
        except Exception:  # The thread will meet the same trouble, and knows what to do about it.
            return False
        return True

    def is_healthy(self, *, within_s: float) -> bool:
        """A full disk leaves it healthy: a restart would cure nothing, and lose the results that wait for room."""
        return self._thread.is_alive() and time.perf_counter() - self._busy_since < within_s

    def submit(self, writes: list[Write]) -> None:
        self._queue.put(writes)

    def close(self) -> None:
        """Commit what is queued, unless the store is failing, and stop."""
        self._closing.set()
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        try:
            while True:
                queued = [self._queue.get()]
                while not self._queue.empty():
                    queued.append(self._queue.get())
                batch = [write for writes in queued if writes for write in writes]
                if not self._commit(batch) or None in queued:
                    return
        except Exception as error:
            self._crashed(error)

    def _timed_commit(self, batch: list[Write]) -> None:
        self._is_disk_quick = False
        started = self._busy_since = time.perf_counter()
        try:
            self._store.commit(batch)
        finally:
            self._busy_since = math.inf
        seconds = time.perf_counter() - started
        self._is_disk_quick = seconds < _QUICK_S
        self.timed(seconds)

    def _commit(self, batch: list[Write]) -> bool:
        # The batch may hold results that were paid for, so it is kept until it commits. Nothing that waits
        # for it can start meanwhile, which stops new effects on a full disk.
        while batch:
            try:
                self._timed_commit(batch)
            except StoreUnavailable as error:
                self.error = str(error)
                if self._closing.wait(_RETRY_AFTER_S):
                    return False
            else:
                self.error = ""
                self._committed(len(batch))
                break
        return True
