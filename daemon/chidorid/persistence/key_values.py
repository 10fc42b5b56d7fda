"""The store's key-value tables, as the event loop sees them."""

from chidori_journal.storage.groups import FamilyHandle
from chidori_journal.storage.operations import KeyValueTable
from chidori_journal.storage.store import StoreReader
from chidorid.persistence.committer import Committer


class KeyValueTables:
    """Reads and changes the tables that belong to no one run. A read sees every change, on disk yet or not."""

    def __init__(self, store: StoreReader, committer: Committer) -> None:
        self._store = store
        self._committer = committer

    def get(self, table: KeyValueTable, key: bytes) -> bytes | None:
        for rows in reversed(self._committer.pending_rows()):
            if (table, key) in rows:
                return rows[table, key]
        return self._store.get_key(table, key)

    def under(self, table: KeyValueTable, prefix: bytes) -> dict[bytes, bytes]:
        """Return the values whose keys begin with `prefix`, each under the rest of its key."""
        found: dict[bytes, bytes | None] = dict(self._store.scan_keys(table, prefix))
        for rows in self._committer.pending_rows():
            found |= {key: value for (name, key), value in rows.items() if name == table and key.startswith(prefix)}
        return {key[len(prefix) :]: value for key, value in found.items() if value is not None}

    def put(self, table: KeyValueTable, key: bytes, value: bytes | None, family: FamilyHandle | None = None) -> None:
        """Set a key, or delete it if the value is None. The change commits with this turn's journal entries.

        Pass the `family` of the run that makes the change, so that the change is dropped if that family is refused.
        """
        self._committer.put_row(table, key, value, family)
