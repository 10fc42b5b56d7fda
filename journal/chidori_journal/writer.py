"""The one thread that commits. Whatever is queued goes into its next transaction, with no timer."""

import queue
import threading
from collections.abc import Callable

from chidori_journal.errors import StoreUnavailable
from chidori_journal.store import Store, Write

_RETRY_AFTER_S = 0.25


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
        self._store = store
        self._committed = committed
        self._crashed = crashed
        self._queue: queue.SimpleQueue[list[Write] | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()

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

    def _commit(self, batch: list[Write]) -> bool:
        # The batch may hold results that were paid for, so it is kept until it commits. Nothing that waits
        # for it can start meanwhile, which stops new effects on a full disk.
        while batch:
            try:
                self._store.commit(batch)
            except StoreUnavailable as error:
                self.error = str(error)
                if self._closing.wait(_RETRY_AFTER_S):
                    return False
            else:
                self.error = ""
                self._committed(len(batch))
                break
        return True
