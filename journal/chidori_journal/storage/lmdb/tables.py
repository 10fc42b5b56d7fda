"""LMDB tables whose values carry a checksum, since LMDB has none."""

import zlib
from collections.abc import Iterator
from itertools import takewhile
from typing import TypeAlias

import lmdb

from chidori_journal.errors import Damaged

Transaction: TypeAlias = "lmdb.Transaction[bytes]"


def _checksum(key: bytes, value: bytes) -> bytes:
    # The key is covered too, so a value that turns up under the wrong key is caught.
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(4)


class Table:
    def __init__(self, env: lmdb.Environment, name: str) -> None:
        self.changed: set[bytes] | None = None  # While this is a set, it gets each key that is written.
        self._name = name
        self._db = env.open_db(name.encode())

    def put(self, txn: Transaction, key: bytes, value: bytes) -> None:
        txn.put(key, _checksum(key, value) + value, db=self._db)
        self._note(key)

    def add(self, txn: Transaction, key: bytes, value: bytes) -> None:
        added = txn.put(key, _checksum(key, value) + value, overwrite=False, db=self._db)
        assert added, f"{self._name} {key.hex()} would be rewritten"
        self._note(key)

    def delete(self, txn: Transaction, key: bytes) -> None:
        txn.delete(key, db=self._db)
        self._note(key)

    def has(self, txn: Transaction, key: bytes) -> bool:
        return txn.cursor(self._db).set_key(key)

    def get(self, txn: Transaction, key: bytes) -> bytes | None:
        stored = txn.get(key, db=self._db)
        return None if stored is None else self._verified(key, stored)

    def require(self, txn: Transaction, key: bytes) -> bytes:
        value = self.get(txn, key)
        if value is None:
            raise self._damage(key, "is missing")
        return value

    def scan(self, txn: Transaction, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        cursor = txn.cursor(self._db)
        if cursor.set_range(start):
            for key, stored in takewhile(lambda item: item[0].startswith(prefix), cursor):
                yield key, self._verified(key, stored)

    def keys(self, txn: Transaction, prefix: bytes) -> Iterator[bytes]:
        cursor = txn.cursor(self._db)
        if cursor.set_range(prefix):
            yield from takewhile(lambda key: key.startswith(prefix), cursor.iternext(values=False))

    def keys_before(self, txn: Transaction, before: bytes) -> Iterator[bytes]:
        cursor = txn.cursor(self._db)
        if cursor.prev() if cursor.set_range(before) else cursor.last():
            yield from cursor.iterprev(values=False)

    def damaged_keys(self, txn: Transaction) -> Iterator[bytes]:
        return (key for key, stored in txn.cursor(self._db) if stored[:4] != _checksum(key, stored[4:]))

    def _note(self, key: bytes) -> None:
        if self.changed is not None:
            self.changed.add(key)

    def _verified(self, key: bytes, stored: bytes) -> bytes:
        value = stored[4:]
        if stored[:4] != _checksum(key, value):
            raise self._damage(key, "fails its checksum")
        return value

    def _damage(self, key: bytes, what: str) -> Damaged:
        return Damaged(f"the store is damaged: {self._name} {key.hex()} {what}; see `chidorictl fsck`")
