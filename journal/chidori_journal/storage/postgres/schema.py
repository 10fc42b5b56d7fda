"""Creating the tables, and refusing a database that could not keep the store's promises."""

from importlib.resources import files

from chidori_journal.errors import Invalid, StoreUnavailable
from chidori_journal.storage.postgres.connection import Connection

SCHEMA_VERSION = 1

_OLDEST_SERVER = 13
_CREATION_LOCK = int.from_bytes(b"chidori")
_DANGERS = {
    "fsync": "a power cut could destroy the database",
    "synchronous_commit": "a crash could lose results that agents have been given",
}
_HAS_TABLES = "SELECT FROM pg_tables WHERE schemaname = 'chidori' AND tablename = 'schema_version'"
_IS_ALLOWED = """
    SELECT quote_ident(current_user), coalesce(
        (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
            FROM pg_namespace WHERE nspname = 'chidori'),
        has_database_privilege(current_database(), 'CREATE')
    )
"""
_REPLICATES_ASYNCHRONOUSLY = """
    SELECT FROM pg_stat_replication
    WHERE current_setting('synchronous_standby_names') = '' OR current_setting('synchronous_commit') = 'local'
"""


def prepare(connection: Connection) -> None:
    """Create the tables if they are missing. Raises `Invalid` if this release cannot safely use the database."""
    check(connection)
    with connection.transaction() as session:
        session.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])  # Two daemons may start together.
        if not session.execute(_HAS_TABLES).rowcount:
            # With IF NOT EXISTS, this would need the right to create schemas even if it had nothing to do.
            if not session.execute("SELECT FROM pg_namespace WHERE nspname = 'chidori'").rowcount:
                session.execute("CREATE SCHEMA chidori")
            session.execute(files(__package__).joinpath("schema.sql").read_bytes())
            session.execute("INSERT INTO chidori.schema_version VALUES (%s)", [SCHEMA_VERSION])
    _check_version(connection)


def check(connection: Connection) -> None:
    """Raise what `prepare` would, and change nothing."""
    if found := unsafe_settings(connection):
        raise Invalid(found[0])
    [(role, is_allowed)] = connection.query(_IS_ALLOWED)
    if not is_allowed:
        raise Invalid(
            f"the role {role} may not keep tables in {connection.address}; give it a schema of its own there, "
            f"with CREATE SCHEMA chidori AUTHORIZATION {role}"
        )
    if exists(connection):
        _check_version(connection)


def exists(connection: Connection) -> bool:
    return bool(connection.query(_HAS_TABLES))


def _check_version(connection: Connection) -> None:
    [(version,)] = connection.query("SELECT version FROM chidori.schema_version")
    if version > SCHEMA_VERSION:
        raise Invalid(
            f"{connection.address} has schema {version}, and this chidorid reads up to {SCHEMA_VERSION}; upgrade it"
        )


def unsafe_settings(connection: Connection) -> list[str]:
    """Return a sentence, with its cure, for each setting of the server or its pooler that would break a promise."""
    names = ["server_version_num", *_DANGERS]
    rows = connection.query("SELECT name, current_setting(name) FROM unnest(%(names)s::text[]) name", {"names": names})
    settings = {row[0]: row[1] for row in rows}
    found = [
        f"{connection.address} has {name} = off, so {danger}; set it to on"
        for name, danger in _DANGERS.items()
        if settings[name] == "off"
    ]
    if (version := int(settings["server_version_num"]) // 10_000) < _OLDEST_SERVER:
        found.append(f"{connection.address} is version {version}; upgrade it to {_OLDEST_SERVER} or later")
    if not _has_transactions(connection):
        found.append(
            f"{connection.address} is behind a pooler that allows no transactions; "
            "set its pool_mode to transaction or session, or connect to the database directly"
        )
    return found


def risky_settings(connection: Connection) -> list[str]:
    """Return a sentence for each setting that keeps the promises only for as long as this one server lasts."""
    if not connection.query(_REPLICATES_ASYNCHRONOUSLY):
        return []
    return [
        f"{connection.address} does not wait for its replicas, so a failover of the database can lose commits; "
        "set synchronous_standby_names, and synchronous_commit to on"
    ]


def _has_transactions(connection: Connection) -> bool:
    try:
        with connection.session() as session, session.transaction():
            session.execute("SELECT 1")
    except StoreUnavailable as error:
        if "statement pooling" in str(error):  # PgBouncer has no code of its own for this.
            return False
        raise
    return True
