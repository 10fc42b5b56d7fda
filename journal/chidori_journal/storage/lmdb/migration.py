"""Bringing a store of format 1 up to format 2, which adds the index for filters.

The first commit raises the format, so that a release which knows nothing of the index can no longer change the store.
Each commit records how far the work has got, so after a kill it goes on from there. The commits are logged like any
others, so a mirror follows them.
"""

from contextlib import suppress
from itertools import islice

from chidori_journal.errors import Damaged
from chidori_journal.storage.codec import number_key
from chidori_journal.storage.lmdb.database import FORMAT_VERSION, Database
from chidori_journal.storage.lmdb.tables import Tables, Transaction
from chidori_journal.storage.state_codec import decode_state

_RUNS_PER_COMMIT = 2000
# This key of the table `meta` exists during a migration. The runs below the number in its value are not indexed yet.
_UNINDEXED_BELOW = b"unindexed_below"


def is_due(tables: Tables, txn: Transaction) -> bool:
    version = int.from_bytes(tables.meta.require(txn, b"format"))
    return version < FORMAT_VERSION or tables.meta.has(txn, _UNINDEXED_BELOW)


def step(database: Database) -> None:
    """Make the next commit of a migration that is due."""
    tables = database.tables
    database.prepare_to_grow()
    with database.write() as txn:
        tables.meta.put(txn, b"format", number_key(FORMAT_VERSION))
        below = tables.meta.get(txn, _UNINDEXED_BELOW) or number_key(2**62)
        keys = list(islice(tables.runs.keys_before(txn, below), _RUNS_PER_COMMIT))
        for key in keys:
            with suppress(Damaged):  # A damaged run could not be listed before either, and `fsck` names it.
                database.index.put(txn, decode_state(tables.runs.require(txn, key)))
        tables.meta.put_or_delete(txn, _UNINDEXED_BELOW, keys[-1] if len(keys) == _RUNS_PER_COMMIT else None)
