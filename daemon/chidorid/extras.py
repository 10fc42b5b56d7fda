"""Checking for the packages that only an extra of chidorid installs."""

from importlib.util import find_spec

from chidori_journal.errors import Invalid


def require_postgres_driver() -> None:
    if not find_spec("psycopg"):
        raise Invalid("PostgreSQL needs its driver; install chidorid again with its extra, as chidorid[postgres]")
