"""Bringing a store of an earlier format up to format 3, which has the index for filters and the totals of spending.

The first commit raises the format, so that a release which knows nothing of the index can no longer change the store.
Each commit records how far the work has got, so after a kill it goes on from there. The commits are logged like any
others, so a mirror follows them.
"""

from contextlib import suppress
from itertools import islice

from chidori_journal.errors import Damaged
from chidori_journal.model.entries import AttemptFailed, End
from chidori_journal.model.spend import HourlySpend
from chidori_journal.model.state import RunState
from chidori_journal.storage.codec import decode_entry, number_key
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
        has_begun = tables.meta.require(txn, b"format") == number_key(FORMAT_VERSION)
        tables.meta.put(txn, b"format", number_key(FORMAT_VERSION))
        below = tables.meta.require(txn, _UNINDEXED_BELOW) if has_begun else number_key(2**62)
        keys = list(islice(tables.runs.keys_before(txn, below), _RUNS_PER_COMMIT))
        for key in keys:
            with suppress(Damaged):  # A damaged run could not be listed before either, and `fsck` names it.
                state = decode_state(tables.runs.require(txn, key))
                database.index.put(txn, state)
                if state.spending.spend and not state.identity.is_imported:
                    _count_spending(database, txn, state)
        tables.meta.put_or_delete(txn, _UNINDEXED_BELOW, keys[-1] if len(keys) == _RUNS_PER_COMMIT else None)


def _count_spending(database: Database, txn: Transaction, state: RunState) -> None:
    """Add a run's charges to the totals. The entries that a fork shares are stored under its origin's number."""
    tables, root, prefix = database.tables, state, number_key(state.number)
    while parent := root.relations.parent:
        root = decode_state(tables.runs.require(txn, number_key(parent.run_number)))
    for _, data in tables.entries.scan(txn, prefix, prefix):
        entry = decode_entry(data)
        if isinstance(entry, End | AttemptFailed) and entry.charge:
            database.spending.add(txn, state.number, HourlySpend.of(entry.charge, root.identity.agent, entry.at_ms))
