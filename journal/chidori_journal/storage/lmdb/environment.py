"""Opening LMDB's files, and naming the real cause when LMDB fails."""

import resource
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import lmdb

from chidori_journal.errors import Damaged, StoreUnavailable
from chidori_journal.storage.disk import allocate

_RECOVER = "`chidorictl restore` a backup or a mirror, or move its folder away to start afresh"
_RAISE_LIMIT = "raise the limit on address space (`ulimit -v`, or LimitAS= under systemd), and start the daemon again"
_DAMAGE = (lmdb.InvalidError, lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.VersionMismatchError, lmdb.PanicError)

# The map is huge from the start: growing it would invalidate open readers, and it costs only address space.
_MAP_BYTES = 2**40
_LOCK_FILE_BYTES = 8192  # This is the size that LMDB gives it.
_NEARLY_FULL_BYTES = 128 * 1024


@dataclass(frozen=True, slots=True)
class OpenFiles:
    """An LMDB environment, and a second descriptor of its lock file.

    That descriptor stays open, since closing any descriptor of the file would drop the locks that LMDB holds on it.
    """

    env: lmdb.Environment
    lock_file: BinaryIO | None

    def close(self) -> None:
        self.env.close()
        if self.lock_file:
            self.lock_file.close()


def open_files(folder: Path, *, is_synced: bool = True) -> OpenFiles:
    """Open or create the files, and raise `Damaged` or `StoreUnavailable` with the way out if that fails."""
    folder.mkdir(mode=0o700, exist_ok=True)
    file, lock = folder / "data.mdb", folder / "lock.mdb"
    was_emptied = file.stat().st_size == 0 if file.exists() else lock.exists()
    if was_emptied:
        # LMDB would take the folder for a new store, and every run would silently be gone.
        raise Damaged(f"{file} is empty or missing; {_RECOVER}")
    if not lock.exists():
        _create_lock_file(lock)
    try:
        # lib_version: lmdb also bundles LMDB 1.0, whose files are incompatible.
        env = lmdb.open(str(folder), map_size=_map_bytes(), max_dbs=32, mode=0o600, sync=is_synced, lib_version=0)
    except _DAMAGE as error:
        raise Damaged(f"cannot open the store: {error}; {_RECOVER}") from None
    except lmdb.MemoryError:
        raise StoreUnavailable(f"cannot map the store into memory; {_RAISE_LIMIT}") from None
    except lmdb.Error as error:
        raise StoreUnavailable(f"cannot open the store: {error}") from None
    if file.stat().st_size < (env.info()["last_pgno"] + 1) * env.stat()["psize"]:  # Reading on would be a SIGBUS.
        env.close()
        raise Damaged(f"{file} is truncated; {_RECOVER}")
    lock_file = _allocate_lock_file(lock)
    env.reader_check()  # A killed daemon's readers would pin pages for ever.
    return OpenFiles(env, lock_file)


def why_commit_failed(error: lmdb.Error, file: Path) -> str:
    if isinstance(error, lmdb.MapFullError):
        return f"the store has filled its address space; {_RAISE_LIMIT}"
    # LMDB reports a write that was cut short as an I/O error.
    return "the disk is full" if shutil.disk_usage(file).free < _NEARLY_FULL_BYTES else str(error)


def _create_lock_file(lock: Path) -> None:
    """LMDB would make this file with no blocks and write to its map at once, which is a SIGBUS on a full disk."""
    try:
        lock.touch(0o600)
        with lock.open("ab") as file:
            allocate(file.fileno(), 0, _LOCK_FILE_BYTES)  # This overwrites nothing, should another process be first.
    except OSError as error:
        with suppress(OSError):
            lock.unlink()
        raise StoreUnavailable(f"cannot open the store: {lock.parent}: {error.strerror}") from None


def _allocate_lock_file(lock: Path) -> BinaryIO | None:
    """LMDB maps this file, so a page of it that has no block would be a SIGBUS once the disk is full."""
    file = None
    with suppress(OSError):
        file = lock.open("r+b", buffering=0)
        allocate(file.fileno(), 0, lock.stat().st_size)
    return file


def _map_bytes() -> int:
    """Return the size of the map. Under a limit on address space it takes a quarter, to leave room for the heap."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return _MAP_BYTES if limit == resource.RLIM_INFINITY else min(_MAP_BYTES, limit // 4 >> 20 << 20)
