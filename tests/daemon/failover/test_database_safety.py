"""A daemon trusts neither a server that it cannot check, nor a copy of the database that may lack commits."""

import os
import signal

import pytest

from chidorid.maintenance.database.url import address_from
from support.box import until
from support.postgres import Cluster, Postgres


@pytest.mark.parametrize(
    ("url", "environ", "mode"),
    [
        ("postgresql://db.example.com/a", {}, "verify-full"),
        ("postgresql://localhost,db.example.com/a", {}, "verify-full"),
        ("postgresql://localhost/a?hostaddr=192.0.2.1", {}, "verify-full"),
        ("postgresql:///a", {"PGHOST": "db.example.com"}, "verify-full"),
        ("postgresql://db.example.com/a?sslmode=disable", {}, "disable"),
        ("postgresql://db.example.com/a", {"PGSSLMODE": "require"}, None),
        ("postgresql://127.0.0.1,[::1]/a", {}, None),
        ("postgresql:///a?host=/run/postgresql", {}, None),
    ],
)
def test_the_certificate_of_a_server_on_another_machine_is_checked_by_default(url, environ, mode):
    assert address_from(url, environ).parameters.get("sslmode") == mode


@pytest.fixture
def own_cluster(new_box, tmp_path):
    server = Postgres()
    cluster = Cluster(server, new_box, tmp_path)
    yield cluster
    cluster.close()
    server.close()


@pytest.mark.postgres
def test_runs_wait_if_a_daemon_cannot_tell_that_a_promoted_database_has_every_commit(own_cluster):
    cluster, server = own_cluster, own_cluster.postgres

    def promote_while_stopped(box):
        os.kill(cluster.pid(box), signal.SIGTERM)
        until(lambda: not cluster.is_running(box))
        server.stop(signal.SIGINT)
        (server.folder / "data/standby.signal").touch()
        server.start()
        assert server.sql("SELECT pg_promote()") == [(True,)]

    first = cluster.add()
    first.agent("async def main():\n    await chidori.wait_signal('go')")
    first.ctl("run", "agent.py", "--id", "r", code=4)
    promote_while_stopped(first)
    cluster.start(first)  # It wrote last, so its replica would show a loss.
    assert not first.json("show", "r")["stuck"]

    promote_while_stopped(first)
    second = cluster.add()
    assert second.json("show", "r")["stuck"] and "may lack commits" in second.log()
