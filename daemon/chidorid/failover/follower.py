"""What a standby does in the database: it keeps its replica up to date, and asks for the lease."""

import math
import shutil
import time
from concurrent.futures import ThreadPoolExecutor, wait

import structlog

from chidori_journal.errors import Damaged, Invalid
from chidori_journal.storage.operations import PutKeys
from chidori_journal.storage.postgres import loading, rewriting, rows, schema
from chidori_journal.storage.postgres.connection import Address, Connection
from chidori_journal.storage.postgres.lease import Lease
from chidori_journal.storage.postgres.lineage import Lineage
from chidori_journal.storage.postgres.store import PostgresStore
from chidori_journal.storage.reserve import Reserve
from chidorid import systemd
from chidorid.failover.folder_cleaner import FolderCleaner
from chidorid.failover.identity import boot_id
from chidorid.failover.membership import Membership
from chidorid.home import Home
from chidorid.maintenance import drafts, filesystems, folders
from chidorid.maintenance.database import migrating
from chidorid.maintenance.database.upkeep import DatabaseUpkeep

log = structlog.get_logger(__name__)

_PROGRESS_EVERY_S = 5.0
_CLEANING_POLL_S = 1.0


class Follower:
    """Every method waits for the database, and raises `StoreUnavailable` if it is away. Use one thread at a time."""

    def __init__(self, home: Home, address: Address, reserve: Reserve, membership: Membership, lease_s: float) -> None:
        self._home = home
        self._address = address
        self._reserve = reserve
        self._membership = membership
        self._connection = Connection(address)
        self._lease_s = lease_s
        self._answered_at = time.monotonic()
        self._outage_ended_at = -math.inf
        self._is_prepared = False
        self._revision_after_loss: int | None = None
        self._lineage = Lineage(self._connection)
        self._kept_replica = True  # It is False if the replica is a new copy of a database that may lack commits.
        self._next_progress = time.monotonic() + _PROGRESS_EVERY_S
        self._store: PostgresStore | None = None
        self._cleaner = FolderCleaner(home)
        membership.describe_folder = self._cleaner.describe

    @property
    def store(self) -> PostgresStore:
        if self._store is None:
            self._store = self._open_replica()
        return self._store

    def follow(self) -> bool:
        """Take in the next rows, and return whether the replica is now up to date."""
        if not self._is_prepared:
            schema.prepare(self._connection)
            self._refuse_wrong_database()
            drafts.remove_abandoned(self._home)
            self._is_prepared = True
        position = self.store.position()
        self._kept_replica = self._kept_replica and position is not None
        self._membership.refresh(self._connection, position)
        try:
            page = self.store.follow()
        except rows.ReplicaOutdated:
            log.info("the replica has missed deletions, so the store is copied again")
            self._close_replica()
            shutil.rmtree(self._home.replica)
            return False
        except rows.ReplicaAhead as error:
            self._set_replica_aside(str(error))
            return False
        if time.monotonic() - self._answered_at > self._lease_s / 2:
            self._outage_ended_at = time.monotonic()
        if not page.is_last and time.monotonic() > self._next_progress:
            self._next_progress = time.monotonic() + _PROGRESS_EVERY_S
            percent = 100 * page.position.revision // page.newest_revision
            log.info("copying the store", percent=percent)
            systemd.notify(f"STATUS=copying the store, {percent}%")
        if page.is_last and not self._kept_replica:
            self._kept_replica = not self._lineage.may_lack_commits("", kept_replica=False)
        self._cleaner.note(page)
        if page.is_last and self._cleaner.is_due(page):
            self._clean_folder(page)
        self._answered_at = time.monotonic()
        return page.is_last

    def acquire(self) -> Lease | None:
        """After an outage the holder gets time to renew. It may have been cut off too, with paid results in memory."""
        has_had_time = time.monotonic() > self._outage_ended_at + self._lease_s
        return Lease.acquire(self._connection, self._membership.daemon_id, self._lease_s, if_expired=has_had_time)

    def lead(self, lease: Lease) -> PostgresStore:
        """Return the store, ready for this daemon's commits."""
        store = self.store
        store.lead(lease)
        rewriting.drop_abandoned(self._connection)
        is_in_doubt = self._lineage.may_lack_commits(lease.holder, kept_replica=self._kept_replica)
        if is_in_doubt:
            log.error("the database has been recovered or replaced, and may lack commits; unfinished runs will wait")
        if is_in_doubt or ((position := store.position()) and position.revision == self._revision_after_loss):
            # Runs may have had effects that are no longer on record, so a person must look at each, as after a restore.
            store.commit([PutKeys([("notes", drafts.RESTORED, b"")])])
        self._lineage.confirm(lease, 0)
        if store.needs_migration():
            log.info("upgrading the store; earlier releases will refuse it")
            store.migrate()
        self._connection.close()
        return store

    def upkeep(self) -> DatabaseUpkeep:
        membership = self._membership
        return DatabaseUpkeep(
            self._address, membership.daemon_id, lambda: membership.all, folders.last_purge(self._home)
        )

    def close(self) -> None:
        self._connection.close()
        self._close_replica()

    def _clean_folder(self, page: rows.Page) -> None:
        """This may take long. The daemon goes on reporting meanwhile, or an erasure would take it to be down."""
        position = self.store.position()
        with ThreadPoolExecutor(1) as thread:
            cleaning = thread.submit(self._cleaner.clean, self.store, page)
            while not wait([cleaning], _CLEANING_POLL_S).done:
                self._membership.refresh(self._connection, position)
            cleaning.result()

    def _open_replica(self) -> PostgresStore:
        folder = self._home.replica
        filesystems.require_local(folder)
        PostgresStore.remove_abandoned_rewrites(folder)
        self._reserve.release_for_start()
        store = None
        try:
            if folders.damaged_replica_marker(self._home).exists():
                raise Damaged("`fsck` has found it damaged")
            store = PostgresStore(self._address, folder, self._reserve, boot_id=boot_id())
            store.position()
            return store
        except Damaged as error:
            if store:
                store.close()
            log.warning("the replica cannot be opened, so the store is copied again", error=str(error))
            shutil.rmtree(folder)
            return PostgresStore(self._address, folder, self._reserve, boot_id=boot_id())

    def _close_replica(self) -> None:
        if self._store:
            self._store.close()
        self._store = None

    def _refuse_wrong_database(self) -> None:
        """A daemon that has had runs would otherwise start without them, and say nothing."""
        if loading.is_loading(self._connection):
            raise Invalid(
                f"a migration or restore into {self._address} has not finished; "
                "wait for it, or run its command again if it has died, and then start this daemon"
            )
        with systemd.busy("looking at the folder's own store"):
            migrating.retire_own_store(self._home, self._connection)
        if not rows.newest_revision(self._connection) and self.store.last_run_number():
            raise Invalid(
                f"{self._address} is empty, and this daemon has served runs from a database before; "
                f"correct [store] url, or move {self._home.replica} away to start afresh"
            )

    def _set_replica_aside(self, why: str) -> None:
        """The replica may be the only copy of what the database has lost, so it is kept."""
        self._revision_after_loss = rows.newest_revision(self._connection)
        self._close_replica()
        kept = folders.new_replaced_store(self._home)
        self._home.replica.rename(kept)
        log.error("the database has gone back to an earlier state", error=why, old_replica=str(kept))
