"""Moving a store into a new file while it is in use, so that no byte of a deleted row is left on the disk.

LMDB leaves deleted rows in its free pages, in the gaps of its other pages, and as the keys that separate pages. So the
rows are copied one by one. Commits go on meanwhile, and the keys that they change are copied again.
"""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.disk import sync
from chidori_journal.storage.lmdb.database import Database
from chidori_journal.storage.lmdb.environment import OpenFiles
from chidori_journal.storage.lmdb.tables import Table

_PREFIX = "rewrite-"
_BATCH_BYTES = 8 * 2**20
_BATCH_ROWS = 20_000
_SPARE_DISK_BYTES = 32 * 2**20  # The copy must not take the space that runs need meanwhile.


def remove_abandoned(folder: Path) -> None:
    """Remove from a store's folder the partial copies that a killed process has left."""
    for draft in folder.glob(f"{_PREFIX}*"):
        shutil.rmtree(draft, ignore_errors=True)


class Rewrite:
    """One move of a store into a new file. Until `switch` succeeds, a failure or a kill leaves the store as it was.

    Call `begin`, then `copy_batch` until it returns False, then `collect_changes`, `copy_changes` and `switch` until
    that returns True, and always `end`. The two that copy may run on any thread. No commit may overlap the others.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()  # `end` waits for a copy that its caller has given up on.
        self._draft: Path | None = None
        self._files: OpenFiles | None = None
        self._unread = dict.fromkeys(database.every_table, b"")  # by table: the least key that is not copied yet
        self._changed: dict[Table, set[bytes]] = {table: set() for table in database.every_table}

    def begin(self) -> None:
        database, folder = self._database, self._database.file.parent
        needed = database.used_bytes() + _SPARE_DISK_BYTES
        if shutil.disk_usage(folder).free < needed:
            raise StoreUnavailable(f"a new copy of the store needs {needed >> 20:,} MiB of free disk space")
        with _reporting_failure():
            self._draft = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder))
            self._files = database.open_files(self._draft)
            self._targets = {table: self._files.env.open_db(table.name.encode()) for table in self._changed}
        for table in self._changed:
            table.written = set()

    def copy_batch(self) -> bool:
        """Copy some more rows, and return whether any are left. No read stays open between batches."""
        with self._lock, _reporting_failure():
            if self._files is None:
                return False
            room_bytes, room_rows = _BATCH_BYTES, _BATCH_ROWS
            with self._database.read() as source, self._files.env.begin(write=True) as target:
                for table, start in list(self._unread.items()):
                    for key, stored in table.stored_rows(source, start):
                        if room_bytes <= 0 or not room_rows:
                            self._unread[table] = key
                            return True
                        target.put(key, stored, append=True, db=self._targets[table])
                        room_bytes, room_rows = room_bytes - len(stored), room_rows - 1
                    del self._unread[table]
            return False

    def collect_changes(self) -> None:
        for table, keys in self._changed.items():
            keys.update(table.written or ())
            table.written = set()

    def copy_changes(self) -> None:
        with self._lock, _reporting_failure():
            if self._files is None:
                return
            with self._database.read() as source, self._files.env.begin(write=True) as target:
                for table, keys in self._changed.items():
                    for key in sorted(keys):
                        if (stored := table.stored_value(source, key)) is None:
                            target.delete(key, db=self._targets[table])
                        else:
                            target.put(key, stored, db=self._targets[table])
                    keys.clear()

    def switch(self) -> bool:
        """Copy the last changes, and put the new file in place. Returns False if a read is using the old one."""
        database, folder = self._database, self._database.file.parent
        assert self._files and self._draft
        with database.without_readers() as is_idle, _reporting_failure():
            if not is_idle:
                return False
            self.collect_changes()
            self.copy_changes()
            # The lock file goes first. A check may still hold the old one, which must never meet the new data.
            (self._draft / "lock.mdb").replace(folder / "lock.mdb")
            (self._draft / "data.mdb").replace(database.file)
            self._files = database.replace_files(self._files)
            sync(folder)
        return True

    def end(self) -> None:
        """Close and remove whichever of the two files is not the store's."""
        with self._lock:
            for table in self._changed:
                table.written = None
            if self._files:
                self._files.close()
            self._files = None
            remove_abandoned(self._database.file.parent)


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except (lmdb.Error, OSError) as error:
        raise StoreUnavailable(f"cannot write a new copy of the store: {error}") from None
