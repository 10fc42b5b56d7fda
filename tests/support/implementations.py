"""Every implementation of `Store`, for a fixture whose tests must pass on each."""

import pytest

from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.memory import MemoryStore
from support.postgres import leader

STORES = ["lmdb", "memory", pytest.param("postgres", marks=pytest.mark.postgres)]


def open_store(request, folder):
    """Return an empty store of the kind that is the fixture's parameter."""
    if request.param == "postgres":
        return leader(request.getfixturevalue("postgres_url"), folder)
    return LmdbStore(folder) if request.param == "lmdb" else MemoryStore()
