"""The store's tables that belong to no one run, as they will be once all that is queued has committed."""

from chidori_journal.storage.store import Shelf, Store
from chidorid.persistence.committer import Committer


class Shelves:
    def __init__(self, store: Store, committer: Committer) -> None:
        self._store = store
        self._unsynced = committer.unsynced

    def get(self, shelf: Shelf, key: bytes) -> bytes | None:
        for changes in reversed(self._unsynced):
            if (shelf, key) in changes:
                return changes[shelf, key]
        return self._store.shelved(shelf, key)

    def under(self, shelf: Shelf, prefix: bytes) -> dict[bytes, bytes]:
        """By the rest of each key."""
        found: dict[bytes, bytes | None] = dict(self._store.shelf(shelf, prefix))
        for changes in self._unsynced:
            found |= {key: value for (name, key), value in changes.items() if name == shelf and key.startswith(prefix)}
        return {key[len(prefix) :]: value for key, value in found.items() if value is not None}

    def put(self, shelf: Shelf, key: bytes, value: bytes | None) -> None:
        """It commits with whatever the caller appends to a journal in this turn of the loop."""
        self._unsynced[-1][shelf, key] = value
