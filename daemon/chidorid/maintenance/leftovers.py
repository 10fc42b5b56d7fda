"""Removing what deleted runs leave in the daemon's folder, outside the store."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from chidori_journal.storage.store import Store
from chidorid.home import Home


def remove_output(folder: Path, store: Store) -> None:
    """Remove the captured output of runs that are gone. Each file is named after its run's number."""
    # A run is in the store before its process starts, so a file whose run is not there afterwards is stale.
    files = [file for file in folder.glob("*") if file.stem.isdecimal()]
    for file in files:
        if not store.has_run(int(file.stem)):
            file.unlink(missing_ok=True)


def remove_sources(home: Home, store: Store, is_in_use: Callable[[str], bool]) -> None:
    """Remove the unpacked sources that the store no longer has, and that no process runs from."""
    for copy in home.sources.iterdir():
        if re.fullmatch("[0-9a-f]{40}", copy.name) and not store.has_blob(copy.name) and not is_in_use(copy.name):
            shutil.rmtree(copy, ignore_errors=True)


def remove_all(home: Home, store: Store) -> None:
    """Remove all leftovers, even those that cannot be traced to one run. The daemon must not be serving."""
    remove_output(home.output, store)
    remove_sources(home, store, lambda source_id: False)
    for file in home.output.glob("verification-*"):
        file.unlink()
    unfinished = store.run_numbers(before=2**62, limit=None, unfinished=True)
    # An agent that has outlived the daemon still uses its build and its scratch folder.
    if not any(state.ownership.lease and state.placement.launched for state in map(store.run_by_number, unfinished)):
        for folder in (*home.cache.iterdir(), *home.scratch.iterdir()):
            shutil.rmtree(folder, ignore_errors=True)
