"""Telling the other daemons about this one, and knowing about them."""

import time
from collections.abc import Callable

from chidori_journal.storage.lmdb.replica import ReplicaPosition
from chidori_journal.storage.postgres import members
from chidori_journal.storage.postgres.connection import Connection
from chidori_journal.storage.postgres.members import Folder, Member, MemberState

_REPORT_EVERY_S = 1.0
_TOKEN_OUTLIVES_DAEMON_S = 3600


class Membership:
    """This daemon's view of all the daemons. One thread refreshes it, and any thread may read it."""

    def __init__(self, daemon_id: str, member: Member) -> None:
        self.daemon_id = daemon_id
        self.member = member
        self.all: list[MemberState] = []
        self.describe_folder: Callable[[], Folder] = Folder
        self._next_report = 0.0

    def active(self) -> Member | None:
        """Return the active daemon, or None if there is none or it is this one."""
        return next((each.member for each in self.all if each.is_active and each.id != self.daemon_id), None)

    def operator_digests_of_peers(self) -> list[str]:
        """Dead daemons count too, for an hour. One that is back under a new id counts as it is now."""
        recent = (each for each in self.all if each.silent_s < _TOKEN_OUTLIVES_DAEMON_S)
        oldest_first = sorted(recent, key=lambda each: each.silent_s, reverse=True)
        members = [*(each.member for each in oldest_first), self.member]
        newest = {(each.name, each.address): each for each in members}
        return [each.operator_digest for each in newest.values() if each is not self.member]

    def refresh(self, connection: Connection, position: ReplicaPosition | None) -> None:
        if time.monotonic() >= self._next_report:
            revision = position.deletions if position else 0
            members.report(connection, self.daemon_id, self.member, revision, self.describe_folder())
            self._next_report = time.monotonic() + _REPORT_EVERY_S
        self.all = members.list_members(connection)
