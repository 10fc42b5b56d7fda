"""A connection to PostgreSQL that is made again when it breaks, and whose errors never show the password."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, LiteralString

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow

from chidori_journal.errors import Invalid, StoreUnavailable
from chidori_journal.storage.postgres.binary import Parameter

# The URL may override these. With them, a host that has vanished is noticed in seconds, and not in TCP's many minutes.
_DEFAULTS: dict[str, Any] = {
    "application_name": "chidorid",
    "target_session_attrs": "read-write",
    "connect_timeout": 3,
    "keepalives_idle": 2,
    "keepalives_interval": 1,
    "keepalives_count": 3,
    "tcp_user_timeout": 5000,
}
# These classes of SQLSTATE are a broken connection, a server that has become read-only, a conflict, a lock that timed
# out, and a shutdown or a cancel.
_PASSING_ERRORS = ("08", "25", "40", "55", "57")
_URL = re.compile(r"postgres(ql)?://([^@/]*@)?[^@]*")

Session = psycopg.Connection[TupleRow]


class Interrupted(StoreUnavailable):
    """The database did not answer a statement, or not with a lasting refusal. The statement may have taken effect."""


class Address:
    """Where a database is, and how to sign in to it. As text, it is only the host and the name of the database."""

    def __init__(self, url: str) -> None:
        try:
            # libpq would take a part of a password with "@" or "/" for the host, and show it in its errors.
            parts = conninfo_to_dict(url) if _URL.fullmatch(url) else None
        except (psycopg.Error, ValueError):  # The error quotes the URL.
            parts = None
        if parts is None:
            raise Invalid(
                "give a URL such as postgresql://user:password@host/database, "
                "with any @, /, % or space in the password written as %40, %2F, %25 or %20"
            )
        self.url = url
        self.parameters: dict[str, Any] = _DEFAULTS | parts
        self.tls_advice = ""  # This is added to an error about TLS, if the user has not chosen the mode.

    def __str__(self) -> str:
        host, port, name = (self.parameters.get(key, "") for key in ("host", "port", "dbname"))
        return f"PostgreSQL at {host}{f':{port}' if port else ''}/{name}"

    @property
    def password(self) -> str:
        return str(self.parameters.get("password") or "")


class Connection:
    """Runs statements, each in a transaction of its own. Only one thread at a time may use it.

    It keeps no state in the session, not even a prepared statement, so a pooler may give each transaction another.
    """

    def __init__(self, address: Address) -> None:
        self.address = address
        self._connection: Session | None = None

    def query(self, statement: LiteralString, parameters: Mapping[str, Any] | None = None) -> list[TupleRow]:
        """Return the rows of a statement. Raises `Interrupted`, or `StoreUnavailable` if it surely had no effect."""
        with self.session() as session:
            cursor = session.execute(statement, parameters, binary=True)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def query_boolean(self, statement: bytes, *parameters: Parameter) -> bool:
        """Run a statement that gives one boolean, as `query` would, but with a third of its CPU time.

        This is one call of libpq, so the thread waits for the interpreter's lock once, and not after each poll.
        """
        type_oids, values = zip(*parameters, strict=True)
        with self.session() as session:
            result = session.pgconn.exec_params(statement, values, type_oids, [pq.Format.BINARY] * len(values))
            if result.status != pq.ExecStatus.TUPLES_OK:
                raise psycopg.errors.error_from_result(result)
            return result.get_value(0, 0) == b"t"

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Give the driver's own connection. Errors in the block are raised as `query` raises them."""
        try:
            if self._connection is None:
                self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self.address.parameters)
            yield self._connection
        except psycopg.Error as error:
            self.close()
            is_lasting = error.sqlstate and not error.sqlstate.startswith(_PASSING_ERRORS)
            # The detail of an error may quote a row.
            cause = error.diag.message_primary or str(error).partition("\n")[0]
            if self.address.tls_advice and re.search("SSL was required|certificate", cause):
                cause += f"; {self.address.tls_advice}"
            raise (StoreUnavailable if is_lasting else Interrupted)(f"{self.address}: {cause}") from None

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """Give a session in a transaction. If this process freezes, the server soon ends that and frees its locks."""
        with self.session() as session, session.transaction():
            session.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            session.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            yield session

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
