"""Removing what deleted runs leave in the daemon's folder, outside the store."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from chidori_journal.storage.store import Store, number_key
from chidorid.home import Home


def remove_output(folder: Path, store: Store) -> None:
    # Listed first: a run is in the store before its process starts, so a listed file whose run is not there is stale.
    files = [file for file in folder.glob("*") if file.stem.isdecimal()]
    with store.env.begin() as txn:
        stale = [file for file in files if not store.tables["runs"].has(txn, number_key(int(file.stem)))]
    for file in stale:
        file.unlink(missing_ok=True)


def remove_sources(home: Home, store: Store, is_in_use: Callable[[str], bool]) -> None:
    for copy in home.sources.iterdir():
        if re.fullmatch("[0-9a-f]{40}", copy.name) and not store.has_blob(copy.name) and not is_in_use(copy.name):
            shutil.rmtree(copy, ignore_errors=True)


def remove_all(home: Home, store: Store) -> None:
    """Also remove what cannot be traced to one run. The daemon must not be serving."""
    remove_output(home.output, store)
    remove_sources(home, store, lambda source_id: False)
    for file in home.output.glob("trial-*"):
        file.unlink()
    unfinished = store.run_numbers(before=2**62, limit=None, unfinished=True)
    # An agent that has outlived the daemon still uses its build and its scratch folder.
    if not any(state.lease and state.launched for state in map(store.run_by_number, unfinished)):
        for folder in (*home.cache.iterdir(), *home.scratch.iterdir()):
            shutil.rmtree(folder, ignore_errors=True)
