"""The tables of the LMDB store. Each value carries a checksum, since LMDB has none of its own."""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import takewhile
from typing import TypeAlias, get_args

import lmdb

from chidori_journal.errors import Damaged
from chidori_journal.storage.operations import KeyValueTable
from chidori_journal.storage.segments import Row

Transaction: TypeAlias = "lmdb.Transaction[bytes]"

# Begins a transaction that only reads.
Read: TypeAlias = Callable[[], AbstractContextManager[Transaction]]

entry_key = struct.Struct(">QQ").pack  # of a run's number and a position


def _checksum(key: bytes, value: bytes) -> bytes:
    # The key is covered too, so a value that turns up under the wrong key is caught.
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4)


class Table:
    """One named LMDB database. Reading a value that fails its checksum raises `Damaged`."""

    def __init__(self, env: lmdb.Environment, name: str, changed: set[tuple[str, bytes]] | None = None) -> None:
        """If `changed` is given, the table adds its name and the key to that set on each change."""
        self._changed = changed
        self.name = name
        self.written: set[bytes] | None = None  # While this is a set, each key that changes is added to it.
        self.open_in(env)

    def open_in(self, env: lmdb.Environment) -> None:
        self._db = env.open_db(self.name.encode())

    def put(self, txn: Transaction, key: bytes, value: bytes) -> None:
        txn.put(key, _checksum(key, value) + value, db=self._db)
        self._note(key)

    def add(self, txn: Transaction, key: bytes, value: bytes) -> bool:
        """Store a value unless its key exists, and return whether it was stored."""
        self._note(key)
        return txn.put(key, _checksum(key, value) + value, overwrite=False, db=self._db)

    def put_or_delete(self, txn: Transaction, key: bytes, value: bytes | None) -> None:
        """Store a value, or delete the key if the value is None."""
        if value is None:
            self.delete(txn, key)
        else:
            self.put(txn, key, value)

    def delete(self, txn: Transaction, key: bytes) -> None:
        txn.delete(key, db=self._db)
        self._note(key)

    def has(self, txn: Transaction, key: bytes) -> bool:
        return txn.cursor(self._db).set_key(key)

    def get(self, txn: Transaction, key: bytes) -> bytes | None:
        stored = txn.get(key, None, self._db)
        return None if stored is None else self._verified(key, stored)

    def require(self, txn: Transaction, key: bytes) -> bytes:
        value = self.get(txn, key)
        if value is None:
            raise self._damage(key, "is missing")
        return value

    def scan(self, txn: Transaction, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield keys and values in ascending order, from `start` for as long as the keys begin with `prefix`."""
        cursor = txn.cursor(self._db)
        if cursor.set_range(start):
            for key, stored in takewhile(lambda item: item[0].startswith(prefix), cursor):
                yield key, self._verified(key, stored)

    def keys(self, txn: Transaction, prefix: bytes) -> Iterator[bytes]:
        cursor = txn.cursor(self._db)
        if cursor.set_range(prefix):
            yield from takewhile(lambda key: key.startswith(prefix), cursor.iternext(values=False))

    def keys_before(self, txn: Transaction, before: bytes) -> Iterator[bytes]:
        """Yield the keys below `before`, in descending order."""
        cursor = txn.cursor(self._db)
        if cursor.prev() if cursor.set_range(before) else cursor.last():
            yield from cursor.iterprev(values=False)

    def damaged_keys(self, txn: Transaction) -> Iterator[bytes]:
        return (key for key, stored in txn.cursor(self._db) if stored[:4] != _checksum(key, stored[4:]))

    def stored_rows(self, txn: Transaction, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yield the rows from `start` on as they are stored, with their checksums, and without verifying them."""
        cursor = txn.cursor(self._db)
        if cursor.set_range(start):
            yield from cursor

    def stored_value(self, txn: Transaction, key: bytes) -> bytes | None:
        return txn.get(key, db=self._db)

    def set_stored_value(self, txn: Transaction, key: bytes, stored: bytes | None) -> None:
        """Write a value that begins with its checksum already, or delete the key if `stored` is None."""
        if stored is None:
            txn.delete(key, db=self._db)
        else:
            txn.put(key, stored, db=self._db)
        self._note(key)

    def page_count(self, txn: Transaction) -> int:
        counts = txn.stat(self._db)
        return counts["branch_pages"] + counts["leaf_pages"] + counts["overflow_pages"]

    def _note(self, key: bytes) -> None:
        if self.written is not None:
            self.written.add(key)
        if self._changed is not None:
            self._changed.add((self.name, key))

    def _verified(self, key: bytes, stored: bytes) -> bytes:
        value = stored[4:]
        if stored[:4] != _checksum(key, value):
            raise self._damage(key, "fails its checksum")
        return value

    def _damage(self, key: bytes, what: str) -> Damaged:
        return Damaged(f"the store is damaged: {self.name} {key.hex()} {what}; see `chidorictl fsck`")


class Tables:
    """All the tables that a backup or a mirror copies. Their names are part of the stored format."""

    def __init__(self, env: lmdb.Environment, *, tracks_changes: bool) -> None:
        self._changed: set[tuple[str, bytes]] = set()
        self.by_name: dict[str, Table] = {}

        def open_table(name: str) -> Table:
            self.by_name[name] = Table(env, name, self._changed if tracks_changes else None)
            return self.by_name[name]

        self.meta = open_table("meta")  # the format, the store's id, the last run number, and flags
        self.runs = open_table("runs")  # number -> state
        self.numbers = open_table("numbers")  # id -> number
        self.unfinished = open_table("unfinished")  # number -> nothing
        self.epochs = open_table("epochs")  # number -> epoch
        self.entries = open_table("entries")  # number, position -> entry
        self.children = open_table("children")  # the parent's number, the child's number -> the child's id
        self.bases = open_table("bases")  # a fork's number -> its origin's number, its own first position
        self.blobs = open_table("blobs")  # see `Blobs`
        self.terms = open_table("terms")  # see `RunIndex`
        self.bitmaps = open_table("bitmaps")  # see `RunIndex`
        self.spending = open_table("spending")  # see `SpendingTotals`
        self.run_spending = open_table("run_spending")  # see `SpendingTotals`
        for name in get_args(KeyValueTable):
            open_table(name)
        # The tables whose keys begin with a run's number.
        self.keyed_by_run = [
            self.by_name[name]
            for name in (
                "runs",
                "unfinished",
                "epochs",
                "bases",
                "entries",
                "children",
                "memory",
                "spans",
                "asks",
                "signal_keys",
                "notifications",
                "output",
                "run_spending",
            )
        ]

    def set_stored_rows(self, txn: Transaction, rows: Iterable[Row]) -> None:
        """Write rows that were copied from another store, with the checksums that they had there."""
        for name, key, stored in rows:
            if name not in self.by_name:
                raise Damaged(f"the store has a table {name!r} that this chidorid does not know; upgrade it")
            self.by_name[name].set_stored_value(txn, key, stored)

    def take_changed(self) -> list[tuple[str, bytes]]:
        """Return the tables and keys that have changed since the last call. It is empty unless changes are tracked."""
        changed = list(self._changed)
        self._changed.clear()
        return changed
