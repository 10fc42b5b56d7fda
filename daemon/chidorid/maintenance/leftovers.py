"""Removing what deleted runs leave in the daemon's folder, outside the store."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from chidori_journal.storage.store import Store
from chidorid.home import Home

_SUBJECT_IN_LOG = re.compile(rb'[{ ]"(run|schedule)": "([\w.-]{1,500})"')
_BLANK_LINE = b'{"event": "a deleted run"}'  # Every line that it replaces is longer, since it has a timestamp.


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


def blank_log_lines(path: Path, size: int, is_deleted: Callable[[str, str], bool]) -> None:
    """Overwrite each line about a deleted run or schedule, in the first `size` bytes of the daemon's log.

    `is_deleted` is given "run" or "schedule", and the id or name.

    Each line keeps its length, so the daemon can go on appending to the file, and a full disk is no obstacle.
    """
    with path.open("r+b") as log:
        offset = 0
        for line in log:
            if offset + len(line) > size:
                return
            if any(is_deleted(kind.decode(), name.decode()) for kind, name in _SUBJECT_IN_LOG.findall(line)):
                os.pwrite(log.fileno(), _BLANK_LINE.ljust(len(line) - 1), offset)
            offset += len(line)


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
