"""Checking what PostgreSQL holds, then the daemon's replica, and then that the two agree."""

import heapq
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path

from chidori_journal.errors import Damaged, NotFound, StoreUnavailable
from chidori_journal.storage.lmdb.replica import ReplicaReader
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.postgres import reading, rows, schema
from chidori_journal.storage.postgres.connection import Address, Connection
from chidorid.home import Home
from chidorid.maintenance import folders, reports

_IN_DATABASE = "in the database: "
_IN_REPLICA = "in the daemon's replica: "


def check(home: Home, address: Address) -> None:
    with closing(Connection(address)) as connection:
        if not schema.exists(connection):
            raise NotFound(f"{address} holds no store; check [store] url")
        with _copy_of_database(home, connection) as copy:
            is_sound = reports.check(copy, _IN_DATABASE)
            if not (home.replica / "data.mdb").exists():
                return
            marker = folders.damaged_replica_marker(home)
            if is_sound:  # The marker comes first, since a damaged replica may crash this process.
                marker.touch()
            if not _check_replica(home):
                if is_sound:
                    reports.report(advice="the database is sound; restart the daemon, and it makes its replica anew")
                return
            marker.unlink(missing_ok=True)
            if count := _count_disagreements(home, connection, copy):
                reports.report(problem=f"the database and the daemon's replica differ in {count:,} of their rows")
                reports.report(
                    advice="the daemon's replica is sound; `chidorictl backup` it now, and `restore` that backup"
                )


@contextmanager
def _copy_of_database(home: Home, connection: Connection) -> Iterator[LmdbStore]:
    folder = Path(tempfile.mkdtemp(prefix="check-", dir=home.path))
    with closing(LmdbStore(folder)) as copy:
        shutil.rmtree(folder)  # The open files live on, and nothing is left behind if this process is killed.
        try:
            with connection.transaction() as session:
                copy.add_stored_rows(reading.all_rows(session))
        except FileNotFoundError:  # A commit has failed, and looked for its file to say why.
            raise StoreUnavailable(f"a copy of the database does not fit into {home.path}; free some space") from None
        yield copy


def _open_replica(home: Home) -> ReplicaReader:
    with folders.store_files_lock(home):
        return ReplicaReader(home.replica)


def _check_replica(home: Home) -> bool:
    try:
        with closing(_open_replica(home)) as replica:
            replica.position()
            return reports.check(replica, _IN_REPLICA)
    except Damaged as error:
        reports.report(problem=_IN_REPLICA + str(error).partition(";")[0])
        return False


def _count_disagreements(home: Home, connection: Connection, copy: LmdbStore) -> int:
    with closing(_open_replica(home)) as replica:
        try:
            rows.read_page(connection, replica.position())
        except rows.ReplicaOutdated:  # Its daemon is down, and will make it anew.
            return 0
        except rows.ReplicaAhead as error:
            raise Damaged(str(error)) from None
        # The copy is older than the replica, so each row that differs is looked up again in the database.
        merged = heapq.merge(copy.stored_rows(), replica.stored_rows())
        differing = {row[:2]: None for row, equal in groupby(merged) if len(list(equal)) == 1}
        return reading.count_disagreements(connection, replica, list(differing))
