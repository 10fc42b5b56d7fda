"""The one writer of a store. Whatever is queued goes into its next transaction, with no timer.

The writer commits on a thread of its own, with one exception. Waking a thread and being woken by it costs about as
much as a sync on a fast disk, so a caller with one small write and nothing in flight may commit on its own thread.

A maintenance job has a transaction of its own. It keeps its place in the queue, except that it overtakes writes
which are failing, because deleting runs is what makes room for those writes.
"""

import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.groups import Group, commit_groups
from chidori_journal.storage.operations import Operation, PutKeys, Write
from chidori_journal.storage.store import Store

T = TypeVar("T")

_RETRY_AFTER_S = 0.25
_SMALL_BYTES = 16 * 1024
_QUICK_S = 0.002


@dataclass(frozen=True, slots=True)
class _Maintenance:
    job: Callable[[], object]
    done: Future[Any]


class Writer:
    """Commits groups in the order of their submission, and keeps trying for as long as the store is unavailable.

    Both callbacks run on the writer's thread. `committed` gets the number of further groups that are now stored or
    refused. `crashed` gets an unexpected error, after which nothing more is committed.
    """

    def __init__(
        self,
        store: Store,
        *,
        committed: Callable[[int], object],
        crashed: Callable[[Exception], None],
    ) -> None:
        self.error = ""  # why commits are failing, while they are
        self._duration_listeners: list[Callable[[float], None]] = []
        self._busy_since = math.inf
        self._store = store
        self._committed = committed
        self._crashed = crashed
        self._queue: queue.SimpleQueue[list[Group] | _Maintenance | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # A maintenance job and a commit in place exclude each other.
        self._is_disk_quick = False
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()

    def report_durations(self, listener: Callable[[float], None]) -> None:
        """Tell `listener` how many seconds each later commit takes."""
        self._duration_listeners.append(listener)

    def commit_in_place(self, group: Group) -> bool:
        """Commit on the caller's thread if that will be quick. If this returns False, submit the group instead.

        Call it only when every submitted group has been committed.
        """
        if not self._is_disk_quick or len(group.operations) != 1 or not _is_small(group.operations[0]):
            return False
        if not self._lock.acquire(blocking=False):
            return False
        try:
            self._timed_commit([group])
        except Exception:  # The writer's thread will meet the same error, and handles it.
            return False
        finally:
            self._lock.release()
        return True

    def is_healthy(self, *, within_s: float) -> bool:
        """Return False if the thread has died, or has spent `within_s` on one commit.

        A full disk counts as healthy: a restart would cure nothing, and would lose the results that wait for room.
        """
        return self._thread.is_alive() and time.perf_counter() - self._busy_since < within_s

    def submit(self, groups: list[Group]) -> None:
        """Queue groups. Those of one call go into the same transaction."""
        self._queue.put(groups)

    def maintain(self, job: Callable[[], T]) -> Future[T]:
        """Queue a call of one of the store's maintenance methods. If it fails it is not retried."""
        done: Future[T] = Future()
        done.set_running_or_notify_cancel()  # A queued job cannot be cancelled.
        self._queue.put(_Maintenance(job, done))
        return done

    def close(self) -> None:
        """Commit what is queued, unless the store is failing, and stop."""
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        batch: list[Group] = []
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
            with self._lock:
                self._busy_since = time.perf_counter()
                result = maintenance.job()
        except Exception as error:  # No run in memory depends on the job, so only its caller needs to know.
            maintenance.done.set_exception(error)
        else:
            maintenance.done.set_result(result)
        finally:
            self._busy_since = math.inf

    def _timed_commit(self, batch: list[Group]) -> None:
        self._is_disk_quick = False
        started = self._busy_since = time.perf_counter()
        try:
            commit_groups(self._store, batch)
        finally:
            self._busy_since = math.inf
        seconds = time.perf_counter() - started
        self._is_disk_quick = seconds < _QUICK_S and self._store.is_local
        for listener in self._duration_listeners:
            listener(seconds)

    def _try_commit(self, batch: list[Group]) -> bool:
        try:
            self._timed_commit(batch)
        except StoreUnavailable as error:
            self.error = str(error)
            return False
        self.error = ""
        self._committed(len(batch))
        return True


def _is_small(operation: Operation) -> bool:
    if isinstance(operation, Write):
        return not operation.blobs and sum(len(value) for _, value in operation.entries) <= _SMALL_BYTES
    return isinstance(operation, PutKeys)
