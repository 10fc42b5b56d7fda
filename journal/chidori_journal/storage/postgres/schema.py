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


def prepare(connection: Connection) -> None:
    """Create the tables if they are missing. Raises `Invalid` if this release cannot safely use the database."""
    if found := unsafe_settings(connection):
        raise Invalid(found[0])
    with connection.session() as session, session.transaction():
        session.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        session.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
        session.execute("SELECT pg_advisory_xact_lock(%s)", [_CREATION_LOCK])  # Two daemons may start together.
        tables = session.execute("SELECT FROM pg_tables WHERE schemaname = 'chidori' AND tablename = 'schema_version'")
        if not tables.rowcount:
            session.execute(files(__package__).joinpath("schema.sql").read_bytes())
            session.execute("INSERT INTO chidori.schema_version VALUES (%s)", [SCHEMA_VERSION])
        [(version,)] = session.execute("SELECT version FROM chidori.schema_version")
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


def _has_transactions(connection: Connection) -> bool:
    try:
        with connection.session() as session, session.transaction():
            session.execute("SELECT 1")
    except StoreUnavailable as error:
        if "statement pooling" in str(error):  # PgBouncer has no code of its own for this.
            return False
        raise
    return True
