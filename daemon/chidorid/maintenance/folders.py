"""The folders and files that maintenance keeps in the daemon's folder, and the locks that guard them."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chidori_journal.storage.disk import sync
from chidori_journal.storage.store import Store
from chidorid.home import Home


def config_file(home: Home) -> Path:
    """Return the config that a daemon would read if it were started with no flags. The file need not exist."""
    return Path(os.environ.get("CHIDORI_CONFIG") or home.path / "config.toml")


def draft(home: Home) -> Path:
    """Return the folder in which a restore builds and checks its store."""
    return home.path / "store.draft"


def purge_request(home: Home) -> Path:
    """Return the file whose existence says that the mirror may hold deleted runs, and needs a new full copy."""
    return home.path / "mirror.purge"


def new_replaced_store(home: Home) -> Path:
    """Return the name under which to set a store aside now."""
    return home.path / f"store.replaced-{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}"


def migration_marker(home: Home) -> Path:
    """Return the file whose existence says that the folder's own store has moved to PostgreSQL. It names where."""
    return home.store / "migrated"


def damaged_replica_marker(home: Home) -> Path:
    """Return the file whose existence has the daemon make its replica anew when it next starts."""
    return home.replica / "damaged"


def last_purge(home: Home) -> Path:
    """Return the file with the id of the shared store's last purge that has been carried out in this folder."""
    return home.path / "purged"


def give_to_owner(home: Home, *paths: Path) -> None:
    """Under sudo, hand these files to the daemon, which may have a user of its own."""
    if os.geteuid() == 0:
        owner = home.path.stat()
        for path in paths:
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)


@contextmanager
def store_files_lock(home: Home) -> Iterator[None]:
    """Hold this to replace the store's two files, or to open them from another process as a matching pair."""
    descriptor = os.open(home.path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def rewrite_compactly(store: Store, folder: Path) -> None:
    """Replace the store's file with a copy that has no free pages. Close the store afterwards."""
    compact = folder / "compact.mdb"
    try:
        compact.touch(0o600)
        with compact.open("wb") as file:
            store.copy_to(file)
        sync(compact)
        with store_files_lock(Home(folder.parent)):
            # A check may still have the old files open. LMDB would then take the state in the lock file for the new
            # data's, and could read that from the wrong root.
            (folder / "lock.mdb").unlink()
            compact.replace(folder / "data.mdb")
        sync(folder)
    finally:
        compact.unlink(missing_ok=True)


@contextmanager
def restore_lock(home: Home) -> Iterator[bool]:
    """Try to lock the draft folder, without waiting, and give whether that worked. A restore holds this lock."""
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
