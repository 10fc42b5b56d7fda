"""Garbage collection in LMDB, where blobs share their chunks. See `GarbageCollection` for the steps."""

from collections.abc import Iterable
from functools import partial

from chidori_journal.storage.lmdb.database import Database
from chidori_journal.storage.lmdb.reader import LmdbReader
from chidori_journal.storage.state_codec import decode_state

# A key of the table `meta`: runs have been deleted, and no collection has finished since.
DUE = b"collection_due"

_KEYS_PER_COMMIT = 256  # The pages that one sweep rewrites must fit into the disk's reserve.


class LmdbCollection:
    """Implements `GarbageCollection`. Its keys are those of single pieces: roots, inner nodes and chunks."""

    def __init__(self, database: Database, keep: Iterable[str]) -> None:
        self._database = database
        self._blobs = database.blobs
        self._tables = database.tables
        self._protected = set(keep)  # ids of blobs whose pieces have yet to be marked
        self._marked: set[bytes] = set()

    def begin(self) -> None:
        self._blobs.start_protecting(self._protected)

    def mark(self) -> list[list[bytes]]:
        with self._database.read() as txn:
            view = LmdbReader(self._database, txn)
            for _, data in self._tables.runs.scan(txn, b"", b""):
                for blob_id in view.blobs_of(decode_state(data)):
                    self._blobs.mark(txn, blob_id, self._marked)
            keys = [key for key in self._tables.blobs.keys(txn, b"") if key not in self._marked]
            # A writer that finds a node assumes that everything under it is stored. Deleting from the top down keeps
            # that true between any two batches.
            keys.sort(key=lambda key: -self._blobs.height(txn, key))
        return [keys[start : start + _KEYS_PER_COMMIT] for start in range(0, len(keys), _KEYS_PER_COMMIT)]

    def sweep(self, keys: list[bytes]) -> None:
        self._database.with_reserve(partial(self._sweep, keys))

    def finish(self) -> None:
        self._database.clear_flags(DUE)

    def end(self) -> None:
        self._blobs.stop_protecting()

    def _sweep(self, keys: list[bytes]) -> None:
        with self._database.write() as txn:
            while self._protected:
                if self._blobs.has(txn, blob_id := self._protected.pop()):
                    self._blobs.mark(txn, blob_id, self._marked)
            for key in keys:
                if key not in self._marked:
                    self._tables.blobs.delete(txn, key)
