"""What a store in PostgreSQL promises beyond the contract of every store."""

import random
import shutil
from contextlib import closing

import pytest

from chidori_journal.errors import Invalid, StoreUnavailable
from chidori_journal.model.values import digest
from chidori_journal.storage.checking import check
from chidori_journal.storage.operations import PutBlobs, PutKeys
from chidori_journal.storage.postgres import members, rewriting, rows, schema
from chidori_journal.storage.postgres.connection import Address, Connection
from chidori_journal.storage.postgres.lease import Lease
from support.box import until
from support.postgres import PASSWORD, follower, leader
from support.stores import create

pytestmark = pytest.mark.postgres


def put(store, **notes):
    store.commit([PutKeys([("notes", key.encode(), value) for key, value in notes.items()])])


def catch_up(store):
    while not store.follow().is_last:
        pass
    return store


@pytest.fixture
def connection(postgres_url):
    with closing(Connection(Address(postgres_url))) as connection:
        schema.prepare(connection)
        yield connection


def test_the_database_has_everything_and_no_row_is_large(postgres_url, connection, tmp_path):
    content = random.Random(1).randbytes(3 * 2**20)
    first = leader(postgres_url, tmp_path / "first")
    first.commit([create(1, "a"), PutBlobs([content])])
    second = leader(postgres_url, tmp_path / "second")
    assert (second.id, second.run("a"), second.blob(digest(content))) == (first.id, first.run("a"), content)
    assert list(check(second, lambda done, total: None)) == []
    assert connection.query("SELECT max(octet_length(value)) FROM chidori.rows")[0][0] < 300_000


def test_a_former_holder_commits_nothing_even_before_the_next_has_written(postgres_url, connection, tmp_path):
    old = leader(postgres_url, tmp_path / "old")
    new = leader(postgres_url, tmp_path / "new")
    with pytest.raises(StoreUnavailable, match="another daemon has taken over"):
        put(old, k=b"stale")
    assert old.get_key("notes", b"k") is catch_up(new).get_key("notes", b"k") is None


def test_the_lease_goes_to_another_only_when_it_has_expired_or_is_released(connection):
    first = Lease.acquire(connection, "a", 3600)
    assert first.renew(connection) and Lease.acquire(connection, "b", 0.001) is None
    first.release(connection)
    second = Lease.acquire(connection, "b", 0.001)
    # To one who asks for a long lease, the server has only just started, and the holder may yet come back.
    assert Lease.acquire(connection, "c", 86_400) is None
    third = until(lambda: Lease.acquire(connection, "c", 0.001))
    assert (second.epoch, third.epoch, second.renew(connection)) == (first.epoch + 1, first.epoch + 2, False)


@pytest.mark.parametrize("lands", [False, True])
def test_a_commit_whose_connection_is_cut_is_stored_once(postgres, link, tmp_path, lands):
    database = postgres.new_database()
    store = leader(link.url(database), tmp_path / "replica")
    before, was_cut = store.position().revision, link.cut_next_commit(lands=lands)
    put(store, a=b"1", b=b"2")
    put(store, a=b"3")
    assert was_cut.is_set()
    assert postgres.sql("SELECT revision FROM chidori.lease", database) == [(before + 3,)]
    other = leader(postgres.url(database), tmp_path / "other")
    assert other.scan_keys("notes") == store.scan_keys("notes") == [(b"a", b"3"), (b"b", b"2")]


def test_a_refused_commit_leaves_the_replica_as_it_was_and_can_be_repeated(postgres_url, connection, tmp_path):
    store = leader(postgres_url, tmp_path / "replica")
    connection.query("ALTER TABLE chidori.rows ADD CONSTRAINT refuses CHECK (false) NOT VALID")
    with pytest.raises(StoreUnavailable, match="refuses"):
        store.commit([create(1, "a")])
    assert store.run("a") is None
    connection.query("ALTER TABLE chidori.rows DROP CONSTRAINT refuses")
    store.commit([create(1, "a")])
    assert leader(postgres_url, tmp_path / "other").run("a") == store.run("a") is not None


@pytest.mark.parametrize("seed", range(3))
def test_a_copy_that_is_made_in_pages_during_changes_ends_up_equal(
    postgres_url, connection, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(rows, "_PAGE_ROWS", 7)
    monkeypatch.setattr(rows, "_PAGE_BYTES", 150)
    choose, store = random.Random(seed), leader(postgres_url, tmp_path / "leader")

    def change():
        put(store, **{f"k{choose.randrange(40)}": choose.choice([None, choose.randbytes(40)]) for _ in range(3)})

    for _ in range(20):
        change()
    rows.compact(connection, up_to=store.position().revision)
    copy = follower(postgres_url, tmp_path / "copy")
    for _ in range(30):
        rows.compact(connection, up_to=copy.follow().position.deletions)
        change()
    assert catch_up(copy).scan_keys("notes") == store.scan_keys("notes") != []


def test_a_replica_that_missed_a_compacted_deletion_is_refused(postgres_url, connection, tmp_path):
    store = leader(postgres_url, tmp_path / "leader")
    put(store, k=b"v")
    copy = catch_up(follower(postgres_url, tmp_path / "copy"))
    put(store, k=None)
    rows.compact(connection, up_to=store.position().revision)
    assert connection.query("SELECT key FROM chidori.rows WHERE table_name = 'notes'") == []
    with pytest.raises(rows.ReplicaOutdated):
        copy.follow()


def test_a_replica_with_commits_that_the_database_has_lost_is_refused(postgres, tmp_path):
    database = postgres.new_database()
    leader(postgres.url(database), tmp_path / "replica").close()
    restored = postgres.url(postgres.new_database(template=database))
    with closing(leader(postgres.url(database), tmp_path / "replica")) as store:
        put(store, lost=b"1")
    put(leader(restored, tmp_path / "other"), a=b"1", b=b"2")  # The same epoch and revision now mean something else.
    with pytest.raises(rows.ReplicaAhead):
        follower(restored, tmp_path / "replica").follow()


def test_a_replica_outlasts_a_reboot_only_if_it_was_closed(postgres_url, tmp_path):
    store = leader(postgres_url, tmp_path / "replica")
    put(store, k=b"v")
    shutil.copytree(tmp_path / "replica", tmp_path / "crashed")
    store.close()
    assert follower(postgres_url, tmp_path / "replica", "next boot").get_key("notes", b"k") == b"v"
    assert follower(postgres_url, tmp_path / "crashed", "next boot").position() is None


def test_a_newer_schema_is_refused(connection):
    connection.query("UPDATE chidori.schema_version SET version = version + 1")
    with pytest.raises(Invalid, match=r"has schema \d+, and this chidorid reads up to"):
        schema.prepare(connection)


@pytest.mark.parametrize("password", [f"{PASSWORD}@x", f"{PASSWORD}/x", f"{PASSWORD}%zz", f"{PASSWORD} x", "x%00"])
def test_a_url_with_a_badly_written_password_is_refused_without_it(password):
    with pytest.raises(Invalid, match="%40") as refused:
        Address(f"postgresql://chidori:{password}@localhost/db")
    assert PASSWORD not in str(refused.value)


def test_a_table_that_is_rewritten_during_changes_keeps_every_row_and_no_old_tombstone(
    postgres_url, connection, tmp_path, monkeypatch
):
    monkeypatch.setattr(rewriting, "_BATCH_ROWS", 5)
    choose, store = random.Random(1), leader(postgres_url, tmp_path / "leader")
    indexes = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'chidori' ORDER BY 1"
    before = connection.query(indexes)
    put(store, erased=b"v", **{f"k{number}": b"v" for number in range(40)})
    behind = catch_up(follower(postgres_url, tmp_path / "behind"))
    put(store, erased=None)

    rewrite, has_more = rewriting.Rewrite(connection, up_to=store.position().revision), True
    rewrite.begin()
    while has_more:
        has_more = rewrite.copy_batch()
        put(store, **{f"k{choose.randrange(40)}": choose.choice([None, choose.randbytes(9)]) for _ in range(2)})
        rows.compact(connection, up_to=store.position().revision)
    with closing(Connection(connection.address)) as reader, reader.transaction() as session:
        session.execute("SELECT FROM chidori.rows")
        assert not rewrite.switch()
    assert rewrite.switch()

    put(store, after=b"v")
    assert catch_up(follower(postgres_url, tmp_path / "copy")).scan_keys("notes") == store.scan_keys("notes")
    assert (connection.query("SELECT FROM chidori.rows WHERE key = 'erased'"), connection.query(indexes)) == (
        [],
        before,
    )
    with pytest.raises(rows.ReplicaOutdated):
        behind.follow()


def test_a_role_that_may_not_create_schemas_is_told_what_it_needs(postgres):
    database = postgres.new_database()
    postgres.sql(f"CREATE ROLE of_{database} LOGIN PASSWORD '{PASSWORD}'")
    with closing(Connection(Address(postgres.url(database).replace("chidori:", f"of_{database}:")))) as connection:
        with pytest.raises(Invalid, match="CREATE SCHEMA") as refused:
            schema.prepare(connection)
        postgres.sql(str(refused.value).partition(", with ")[2], database)
        schema.prepare(connection)
        assert Lease.acquire(connection, "a", 1)


def test_a_daemon_that_is_down_is_not_taken_for_its_clone(postgres_url):
    with closing(Connection(Address(postgres_url))) as connection:
        schema.prepare(connection)

        def report(member_id, address):
            member = members.Member("host", address=address, operator_digest=address)
            members.report(connection, member_id, member, 0, members.Folder("host:/var/lib/chidorid"))

        report("before a reboot", "a:7477")
        report("clone", "b:7477")
        connection.query("UPDATE chidori.members SET seen_at = seen_at - interval '1 minute'")
        report("rebooted", "a:7477")
        members.forget_silent(connection)
        assert [each.id for each in members.list_members(connection)] == ["clone", "rebooted"]
