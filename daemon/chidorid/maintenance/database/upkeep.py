"""What the active daemon asks of the database and of the other daemons, besides its commits."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.postgres import members, rewriting, schema
from chidori_journal.storage.postgres.connection import Address, Connection
from chidori_journal.storage.postgres.members import MemberState
from chidori_proto.v1 import admin_pb2 as pb

_READERS_TIMEOUT_S = 120
_READERS_POLL_S = 1.0  # Each try holds up commits for a moment.
_DAEMONS_TIMEOUT_S = 600
_DAEMONS_POLL_S = 0.1


class DatabaseUpkeep:
    """Implements `SharedStore`. Each task has a connection of its own, and uses it off the event loop."""

    def __init__(
        self, address: Address, own_id: str, daemons: Callable[[], list[MemberState]], last_purge: Path
    ) -> None:
        self.url = address.url
        self._address = address
        self._own_id = own_id
        self._daemons = daemons
        self._last_purge = last_purge

    def status(self) -> pb.SharedStoreStatus:
        return pb.SharedStoreStatus(database=str(self._address), daemons=map(self._describe, self._daemons()))

    async def check_settings(self) -> pb.CheckDatabaseResponse:
        def check() -> pb.CheckDatabaseResponse:
            # A new session has the settings that the next daemon would get.
            with closing(Connection(self._address)) as connection:
                return pb.CheckDatabaseResponse(
                    problems=schema.unsafe_settings(connection), warnings=schema.risky_settings(connection)
                )

        return await asyncio.to_thread(check)

    def others_have_replaced_stores(self) -> bool:
        return any(each.folder.has_replaced_stores for each in self._daemons() if each.id != self._own_id)

    async def purge(self, *, is_done_here: bool) -> list[str]:
        problems: list[str] = []
        connection = Connection(self._address)
        try:
            purge_id, revision = await asyncio.to_thread(rewriting.ask_daemons_to_purge, connection)
            if is_done_here:
                with suppress(OSError):  # Then this daemon purges once more, when it next starts.
                    self._last_purge.write_text(str(purge_id))
            # The standbys come first. Once the tombstones are gone, one that had not seen them would copy the store.
            problems += await self._wait_for_daemons(connection, purge_id)
            await _rewrite(rewriting.Rewrite(connection, up_to=revision))
        except StoreUnavailable as error:
            problems.append(f"the database's files still hold deleted data: {error}")
        connection.close()  # Not if this is cancelled, since a thread may still be using it.
        return problems

    async def _wait_for_daemons(self, connection: Connection, purge_id: int) -> list[str]:
        deadline = time.monotonic() + _DAEMONS_TIMEOUT_S
        while True:
            listed = await asyncio.to_thread(members.list_members, connection)
            others = [each for each in listed if each.id != self._own_id]
            if all(each.folder.purge_id == purge_id or each.is_down for each in others) or time.monotonic() > deadline:
                return [problem for each in others if (problem := _problem_of(each, purge_id))]
            await asyncio.sleep(_DAEMONS_POLL_S)

    def _describe(self, daemon: MemberState) -> pb.SharedStoreDaemon:
        is_own = daemon.id == self._own_id
        return pb.SharedStoreDaemon(
            name=daemon.member.name,
            address=daemon.member.address,
            role="active" if is_own else "down" if daemon.is_down else "standby",
            rows_behind=0 if is_own else max(0, daemon.revisions_behind),
            silent_ms=max(0, round(daemon.silent_s * 1000)),
        )


def _problem_of(daemon: MemberState, purge_id: int) -> str:
    folder = daemon.folder
    if folder.purge_id == purge_id:
        return (
            folder.purge_problem and f"the daemon in {folder.place} may still hold deleted data: {folder.purge_problem}"
        )
    if daemon.is_down:
        return (
            f"the daemon in {folder.place} is down, and holds deleted data until it starts again; "
            f"if its disk is gone for good, delete the row '{daemon.id}' from chidori.members"
        )
    return f"the daemon in {folder.place} has not removed the deleted data yet; see its log"


async def _rewrite(rewrite: rewriting.Rewrite) -> None:
    """If this is cancelled, the next daemon to take the lease drops the new table."""
    try:
        await asyncio.to_thread(rewrite.begin)
        deadline = None
        while True:
            while await asyncio.to_thread(rewrite.copy_batch):
                pass
            if await asyncio.to_thread(rewrite.switch):
                return
            if time.monotonic() > (deadline := deadline or time.monotonic() + _READERS_TIMEOUT_S):
                raise StoreUnavailable("`fsck`, pg_dump or another long read is using the table")
            await asyncio.sleep(_READERS_POLL_S)
    except StoreUnavailable:
        await asyncio.to_thread(rewrite.end)
        raise
