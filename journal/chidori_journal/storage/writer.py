"""The one writer. Whatever is queued goes into its next transaction, with no timer.

It commits on a thread of its own, with one exception. Waking a thread and being woken by it costs about as
much as a sync on a fast disk, so a caller with one small write and nothing in flight may commit it in place.

A maintenance job has a transaction of its own. It keeps its place in the queue, except that it overtakes writes
which are failing: deleting runs is what makes room for those.
"""

import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.lmdb.tables import Transaction
from chidori_journal.storage.store import Store, Write

_RETRY_AFTER_S = 0.25
_SMALL_BYTES = 16 * 1024
_QUICK_S = 0.002


@dataclass(frozen=True, slots=True)
class _Maintenance:
    job: Callable[[Transaction], None]
    then: Callable[[], None]
    done: Future[None]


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
        self._queue: queue.SimpleQueue[list[Write] | _Maintenance | None] = queue.SimpleQueue()
        self._turn = threading.Lock()  # A maintenance job and a commit in place exclude each other.
        self._is_disk_quick = False
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()

    def commit_in_place(self, write: Write) -> bool:
        """Commit on this thread, if that will be over quickly. Every submitted write must be committed."""
        size = sum(len(value) for _, value in write.entries)
        if not self._is_disk_quick or write.blobs or write.job or size > _SMALL_BYTES:
            return False
        if not self._turn.acquire(blocking=False):
            return False
        try:
            self._timed_commit([write])
        except Exception:  # The thread will meet the same trouble, and knows what to do about it.
            return False
        finally:
            self._turn.release()
        return True

    def is_healthy(self, *, within_s: float) -> bool:
        """A full disk leaves it healthy: a restart would cure nothing, and lose the results that wait for room."""
        return self._thread.is_alive() and time.perf_counter() - self._busy_since < within_s

    def submit(self, writes: list[Write]) -> None:
        self._queue.put(writes)

    def maintain(self, job: Callable[[Transaction], None], then: Callable[[], None] = lambda: None) -> Future[None]:
        """Queue a job that may use the disk's reserve. It may be run more than once, and fails rather than waits.

        `then` is called once the job has committed, before any other write.
        """
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()  # Nobody can take it back.
        self._queue.put(_Maintenance(job, then, done))
        return done

    def close(self) -> None:
        """Commit what is queued, unless the store is failing, and stop."""
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        batch: list[Write] = []
        try:
            while True:
                try:
                    item = self._queue.get(timeout=_RETRY_AFTER_S if batch else None)
                except queue.Empty:
                    item = []
                while isinstance(item, list):
                    batch += item
                    if self._queue.empty():
                        break
                    item = self._queue.get()
                # The batch may hold results that were paid for, so it is kept until it commits. Nothing that waits
                # for it can start meanwhile, which stops new effects on a full disk.
                if batch and self._try_commit(batch):
                    batch = []
                if item is None:
                    return
                if isinstance(item, _Maintenance):
                    self._maintain(item)
                del item  # It may hold large values.
        except Exception as error:
            self._crashed(error)

    def _maintain(self, maintenance: _Maintenance) -> None:
        try:
            with self._turn:
                self._busy_since = time.perf_counter()
                self._store.commit_maintenance(maintenance.job)
                maintenance.then()
        except Exception as error:  # Memory is not ahead of the disk, so only its caller needs to know.
            maintenance.done.set_exception(error)
        else:
            maintenance.done.set_result(None)
        finally:
            self._busy_since = math.inf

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

    def _try_commit(self, batch: list[Write]) -> bool:
        try:
            self._timed_commit(batch)
        except StoreUnavailable as error:
            self.error = str(error)
            return False
        self.error = ""
        self._committed(len(batch))
        return True
