"""What the active daemon's operations need of a store in PostgreSQL, without importing its driver."""

from typing import Protocol

from chidori_proto.v1 import admin_pb2 as pb


class SharedStore(Protocol):
    """The database, and the other daemons that use it."""

    url: str  # It may have the password.

    def status(self) -> pb.SharedStoreStatus:
        """Describe the daemons as they were at most a second ago. This does not wait for the database."""

    async def check_settings(self) -> pb.CheckDatabaseResponse: ...

    def others_have_replaced_stores(self) -> bool: ...

    async def purge(self, *, is_done_here: bool) -> list[str]:
        """Remove deleted data from the database's table and from the other daemons' folders.

        Returns a sentence for each place that may still hold some. `is_done_here` says that this folder holds none.
        """
