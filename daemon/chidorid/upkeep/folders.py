"""The folders and files that upkeep keeps in the daemon's folder, and the locks that guard them."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chidorid.home import Home


def draft(home: Home) -> Path:
    """Where a restore builds and checks its store."""
    return home.path / "store.draft"


def purge_request(home: Home) -> Path:
    """While this file exists, the mirror may hold deleted runs, and is to be replaced by a full copy."""
    return home.path / "mirror.purge"


@contextmanager
def store_files_lock(home: Home) -> Iterator[None]:
    """Held to replace the store's files, and by any other process while it opens them, so that it gets a pair."""
    descriptor = os.open(home.path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def restore_lock(home: Home) -> Iterator[bool]:
    """Guard the draft. Gives False, without waiting, if a restore is under way."""
    descriptor = os.open(home.path / "restore.lock", os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            is_held = False
        else:
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)
