"""Removing deleted runs from the folder of a daemon that is not the active one, and so did not delete them itself.

This sees to the replica, the log, and what is left of a local store. `terms.forget` empties the caches.
"""

import socket
import time
from contextlib import suppress
from functools import cache

import structlog

from chidori_journal.errors import Damaged, StoreUnavailable
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.postgres.members import Folder
from chidori_journal.storage.postgres.rows import Page
from chidorid.home import Home
from chidorid.maintenance import erased_labels, folders, leftovers, log_file, replaced
from chidorid.schedules import storage as schedules

log = structlog.get_logger(__name__)

_SWEEP_EVERY_S = 5.0
_LOGGED_TABLES = ("runs", "schedules")
_READERS_POLL_S = 0.01


class FolderCleaner:
    """Keeps one daemon's folder in step with the deletions that its replica takes in."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._last_purge = folders.last_purge(home)
        self._failure = (0, "")  # A purge that has failed is tried again at the next start, or with the next purge.
        self._has_deletions = True  # Runs may have been deleted while this daemon was down.
        self._next_sweep = 0.0

    def describe(self) -> Folder:
        """Any thread may call this."""
        purge_id, problem = self._failure if self._failure[0] else (self._purged(), "")
        place = f"{socket.gethostname()}:{self._home.path}"
        return Folder(place, bool(replaced.stores(self._home)), purge_id, problem)

    def note(self, page: Page) -> None:
        self._has_deletions |= any(value is None and table in _LOGGED_TABLES for table, _, value in page.rows)

    def is_due(self, page: Page) -> bool:
        return self._is_purge_due(page) or (self._has_deletions and time.monotonic() > self._next_sweep)

    def clean(self, store: LmdbStore, page: Page) -> None:
        """The store must have taken in this page, which must be the last, and must not change meanwhile."""
        self._has_deletions, self._next_sweep = False, time.monotonic() + _SWEEP_EVERY_S
        is_purge_due = self._is_purge_due(page)
        try:
            self._sweep(store)
            if is_purge_due:
                self._purge(store)
                self._last_purge.write_text(str(page.purge_id))
                self._failure = (0, "")
        except (Damaged, StoreUnavailable, OSError) as error:
            log.error("this daemon's folder may still hold deleted data", error=str(error))
            if is_purge_due:
                self._failure = (page.purge_id, str(error))

    def _purged(self) -> int:
        with suppress(OSError, ValueError):
            return int(self._last_purge.read_text())
        return 0

    def _is_purge_due(self, page: Page) -> bool:
        return page.purge_id not in (0, self._failure[0]) and page.purge_id != self._purged()

    def _sweep(self, store: LmdbStore) -> None:
        home = self._home

        @cache
        def is_deleted(kind: str, name: str) -> bool:
            return not schedules.exists(store, name) if kind == "schedule" else store.run_number(name) is None

        if home.compaction_request.exists():  # A daemon cannot clear its caches while it is the active one.
            home.compaction_request.unlink()
            leftovers.remove_all(home, store)
        leftovers.remove_output(home.output, store)
        with suppress(FileNotFoundError):  # The daemon may log elsewhere.
            log_file.remove_lines(home.log, home.log.stat().st_size, is_deleted)

    def _purge(self, store: LmdbStore) -> None:
        failed = replaced.clear(self._home, store.tombstones(), {}, erased_labels.recorded(store))
        self._rewrite(store)
        if failed:
            raise StoreUnavailable(f"{', '.join(map(str, failed))} could not be cleaned; remove it")

    def _rewrite(self, store: LmdbStore) -> None:
        rewrite = store.rewrite()
        try:
            rewrite.begin()
            while rewrite.copy_batch():
                pass
            with folders.store_files_lock(self._home):
                while not rewrite.switch():
                    time.sleep(_READERS_POLL_S)
        finally:
            rewrite.end()
