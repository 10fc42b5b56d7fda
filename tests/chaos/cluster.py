"""A machine with three daemons on one PostgreSQL, and the checks that only such a service needs."""

import socket
import struct
import time
from bisect import bisect
from contextlib import closing, suppress

import lmdb

from chaos.checker import DEPOSED_COMMIT, DEPOSED_REQUEST, REPLICAS_DIFFER
from chaos.machine import Machine
from chidori_journal.storage.postgres import schema
from chidori_journal.storage.postgres.connection import Address, Connection
from support.postgres import PASSWORD, Link, Postgres
from support.provider import fails

STORE_LEASE_S = 2.0
OUTAGE_S = 5.0

# The database itself notes who takes the lease, and who writes without it. Each daemon connects under its host's name.
_AUDIT = """
    CREATE TABLE terms (epoch bigint PRIMARY KEY, host text, began_at float);
    CREATE TABLE late_commits (host text, epoch bigint, holder text);
    CREATE FUNCTION note_term() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO terms
        VALUES (NEW.epoch, current_setting('application_name'), extract(epoch FROM clock_timestamp()));
        RETURN NULL;
    END $$;
    CREATE FUNCTION note_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO late_commits
        SELECT current_setting('application_name'), epoch, host FROM (SELECT * FROM terms ORDER BY 1 DESC LIMIT 1) term
        WHERE host <> current_setting('application_name');
        RETURN NULL;
    END $$;
    CREATE TRIGGER note_term AFTER UPDATE OF epoch ON chidori.lease FOR EACH ROW EXECUTE FUNCTION note_term();
    CREATE TRIGGER note_commit AFTER UPDATE OF revision ON chidori.lease FOR EACH ROW EXECUTE FUNCTION note_commit();
"""
_OWN_TABLES = (b"replica", b"changes")  # These are in a replica, and not in the database.
_POSITION = struct.Struct(">4xqqq")  # a checksum, an epoch's id, a revision, and how far the deletions go
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # `tcpi_last_data_recv` in Linux's `tcp_info`, in milliseconds


class Cluster(Machine):
    """Each daemon has a host name, a link to the database and a key for the provider of its own."""

    daemon_modules = (*Machine.daemon_modules, "chidorid.server.standby")
    poll_s = 0.3  # Its faults last longer, and polling would be most of what they cost.
    lateness_s = 30  # A standby holds a request for as long as no daemon is active.

    def __init__(self, root, *, megabytes, daemon_argv, is_wide):
        self.postgres = Postgres()
        self._database = self.postgres.new_database()
        with closing(Connection(Address(self.postgres.url(self._database)))) as connection:
            schema.prepare(connection)
        self._sql(_AUDIT)
        self.links = {}  # by host
        self._requests = []  # the host that sent each request to the provider, and when it arrived
        self.refused = set()  # the prompts that have had their one failure
        super().__init__(root, megabytes=megabytes, daemon_argv=daemon_argv, is_wide=is_wide, names=("a", "b", "c"))

    @property
    def standbys(self):
        return [host for host in self.hosts if host is not self.active]

    def audit(self, checker):
        """Report what a daemon has done while another had the lease. The database must be up."""
        for host, epoch, holder in self._sql("DELETE FROM late_commits RETURNING *"):
            checker.broke(DEPOSED_COMMIT, f"host {host}", f"it wrote in epoch {epoch}, which was host {holder}'s")
        requests = [self._requests.pop() for _ in range(len(self._requests))]
        terms = self._sql("SELECT began_at, epoch, host FROM terms ORDER BY epoch")
        for host, arrived_at in requests:
            began_at, epoch, holder = terms[bisect(terms, (arrived_at,)) - 1]
            if host != holder:
                late = f"{arrived_at - began_at:.3f} s into epoch {epoch}, which was host {holder}'s"
                checker.broke(DEPOSED_REQUEST, f"host {host}", f"its request arrived {late}")
        checker.counts["provider requests"] += len(requests)
        checker.counts["epochs"] = len(terms)

    def compare_replicas(self, checker):
        """Compare each replica with the database. Returns False if they were not all at one revision just now."""
        [(revision,)] = self._sql("SELECT revision FROM chidori.lease")
        replicas = [_rows_of_replica(host.home / "replica", revision) for host in self.hosts]
        if None in replicas:
            return False
        stored = self._sql("SELECT table_name, key, value FROM chidori.rows WHERE value IS NOT NULL")
        if self._sql("SELECT revision FROM chidori.lease") != [(revision,)]:
            return False
        for host, replica in zip(self.hosts, replicas, strict=True):
            if different := {(name, key.hex()) for name, key, _ in replica ^ set(stored)}:
                checker.broke(REPLICAS_DIFFER, f"host {host.name}", f"{len(different)} rows, such as {min(different)}")
        checker.counts.update({"replicas compared": len(replicas), "rows compared": len(replicas) * len(stored)})
        return True

    def problems(self):
        shown = [f"{host.log} has the database's password" for host in self.hosts if PASSWORD in host.log.read_text()]
        return [*super().problems(), *shown]

    def close(self):
        super().close()
        for link in self.links.values():
            link.close()
        (self.project / "postgres.log").write_text(self.postgres.log())
        self.postgres.close()

    def _set_up(self, host):
        link = self.links[host] = Link(self.postgres)
        host.env["OPENAI_API_KEY"] = f"key-of-{host.name}"
        url = f"{link.url(self._database)}?application_name={host.name}"
        return f'store = {{ url = "{url}", lease_s = {STORE_LEASE_S}, outage_s = {OUTAGE_S} }}'

    def _prefix(self, host):
        return [*super()._prefix(host), "unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host.name]

    def _complete(self, page):
        # The kernel knows when the request came, however long this process has taken to read it.
        info = page.connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
        arrived_at = time.time() - _LAST_DATA_RECEIVED.unpack(info)[0] / 1000
        self._requests.append((page.headers["authorization"].rpartition("-")[2], arrived_at))
        # A retry needs no commit, so only the lease's timer keeps a daemon that has lost the lease from sending it.
        if page.body not in self.refused and hash(page.body) % 3 == 0:
            self.refused.add(page.body)
            fails(500, retry_after_ms=300)(page)
        else:
            super()._complete(page)

    def _sql(self, statement):
        return self.postgres.sql(statement, self._database)


def _rows_of_replica(folder, revision):
    """Return the set of a running daemon's rows, or None if its replica is not at this revision."""
    with suppress(lmdb.Error), lmdb.open(str(folder), readonly=True, max_dbs=100) as env, env.begin() as txn:
        position = txn.get(b"position", db=env.open_db(b"replica", txn, create=False))
        if position and _POSITION.unpack(position)[1] == revision:
            names = [name for name, _ in txn.cursor() if name not in _OWN_TABLES]
            return {(name.decode(), *row) for name in names for row in txn.cursor(env.open_db(name, txn, create=False))}
    return None
