"""Tables that are filled beside the store's rows, and then take their place in one short transaction."""

from psycopg.sql import SQL, Identifier

from chidori_journal.storage.postgres.connection import Session

_PREFIX = "staged_"
_LIST = "SELECT tablename FROM pg_tables WHERE schemaname = 'chidori' AND starts_with(tablename, %s)"
_CREATE = SQL("""
    CREATE TABLE IF NOT EXISTS {table} (LIKE chidori.rows INCLUDING ALL);
    ALTER TABLE {table} ALTER key SET STATISTICS 0, ALTER value SET STATISTICS 0
""")
_INDEX_NAMES = """
    SELECT new.indexname, old.indexname FROM pg_indexes old JOIN pg_indexes new
    ON new.schemaname = old.schemaname AND split_part(new.indexdef, 'USING', 2) = split_part(old.indexdef, 'USING', 2)
    WHERE old.schemaname = 'chidori' AND old.tablename = 'rows' AND new.tablename = %s
"""


class StagedTable:
    """A table like `chidori.rows`. Two writers that could disagree about its content must give different names."""

    def __init__(self, name: str) -> None:
        self.name = _PREFIX + name
        self.identifier = Identifier("chidori", self.name)

    def create(self, session: Session) -> None:
        """Create the table, unless an earlier try has left it."""
        session.execute(_CREATE.format(table=self.identifier))

    def drop(self, session: Session) -> None:
        session.execute(SQL("DROP TABLE IF EXISTS {}").format(self.identifier))

    def put_in_place(self, session: Session) -> None:
        """Replace the store's rows, whose files are then deleted. Call `lock_out_writers` first."""
        indexes = session.execute(_INDEX_NAMES, [self.name]).fetchall()
        session.execute("DROP TABLE chidori.rows")
        session.execute(SQL("ALTER TABLE {} RENAME TO rows").format(self.identifier))
        for name, old_name in indexes:
            session.execute(
                SQL("ALTER INDEX {} RENAME TO {}").format(Identifier("chidori", name), Identifier(old_name))
            )


def lock_out_writers(session: Session) -> None:
    """Until the transaction ends, make commits and every change of the lease wait. Reads go on."""
    # Autovacuum takes a second to give way. This first lock waits for that, and holds up no commit meanwhile.
    session.execute("LOCK chidori.rows IN SHARE UPDATE EXCLUSIVE MODE")
    session.execute("LOCK chidori.lease IN EXCLUSIVE MODE")


def drop_all(session: Session, *, beginning_with: str = "", but: StagedTable | None = None) -> None:
    """Drop what killed processes have left. A process that is still filling one of these tables fails."""
    for (name,) in session.execute(_LIST, [_PREFIX + beginning_with]).fetchall():
        if not (but and name == but.name):
            StagedTable(name.removeprefix(_PREFIX)).drop(session)
