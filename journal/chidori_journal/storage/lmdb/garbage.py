"""Removing the blobs that no run refers to, by mark and sweep, while other writes go on.

The steps of a collection are `begin`, `mark`, each `sweep`, `finish` and `end`. All but `mark` are jobs for the
writer. Only one collection may be under way, and it may stop after any step.
"""

from collections.abc import Iterable

from chidori_journal.storage import codec
from chidori_journal.storage.lmdb.references import blobs_of
from chidori_journal.storage.lmdb.tables import Transaction
from chidori_journal.storage.store import Store

# In the table `meta`: runs have been deleted, and no collection has finished since.
DUE = b"collection_due"

_KEYS_A_COMMIT = 256  # The pages that this rewrites must fit into the disk's reserve.


def is_due(store: Store) -> bool:
    with store.env.begin() as txn:
        return store.tables["meta"].has(txn, DUE)


class Collection:
    def __init__(self, store: Store, spared: Iterable[str] = ()) -> None:
        """`spared` are blobs that a run may yet refer to without storing them again."""
        self._store = store
        self._wanted = set(spared)
        self._marked: set[bytes] = set()

    def begin(self, txn: Transaction) -> None:
        """From here on, a blob that is stored or wanted is kept, even if `mark` takes it for garbage."""
        assert self._store.blobs.wanted is None or self._store.blobs.wanted is self._wanted
        self._store.blobs.wanted = self._wanted

    def mark(self) -> list[list[bytes]]:
        """Return the keys of the garbage, in batches for `sweep`.

        A piece that is there stands for all the pieces under it. So higher pieces go first, which keeps that true
        between any two batches.
        """
        store = self._store
        with store.env.begin() as txn:
            for _, data in store.tables["runs"].scan(txn, b"", b""):
                for blob_id in blobs_of(store, txn, codec.decode_state(data)):
                    store.blobs.mark(txn, blob_id, self._marked)
            keys = [key for key in store.tables["blobs"].keys(txn, b"") if key not in self._marked]
            keys.sort(key=lambda key: -store.blobs.height(txn, key))
        return [keys[start : start + _KEYS_A_COMMIT] for start in range(0, len(keys), _KEYS_A_COMMIT)]

    def sweep(self, txn: Transaction, keys: list[bytes]) -> None:
        blobs = self._store.blobs
        while self._wanted:
            if blobs.has(txn, blob_id := self._wanted.pop()):
                blobs.mark(txn, blob_id, self._marked)
        for key in keys:
            if key not in self._marked:
                self._store.tables["blobs"].delete(txn, key)

    def finish(self, txn: Transaction) -> None:
        if self._store.tables["meta"].has(txn, DUE):
            self._store.tables["meta"].delete(txn, DUE)

    def end(self, txn: Transaction) -> None:
        self._store.blobs.wanted = None
