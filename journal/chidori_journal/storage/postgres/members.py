"""The daemons that share a store, as each describes itself there."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from psycopg.types.json import Jsonb

from chidori_journal.storage.postgres.connection import Connection

_REPORT = """
    INSERT INTO chidori.members VALUES (%(id)s, %(member)s, %(revision)s, clock_timestamp(), %(folder)s)
    ON CONFLICT (id) DO UPDATE
    SET member = excluded.member, revision = excluded.revision, seen_at = excluded.seen_at, folder = excluded.folder
"""
_LIST = """
    SELECT id, member, coalesce(id = holder AND expires_at > clock_timestamp(), false), members.revision,
        lease.revision, extract(epoch FROM clock_timestamp() - seen_at)::float, folder
    FROM chidori.members, (SELECT * FROM chidori.lease LIMIT 1) lease ORDER BY member ->> 'name', id
"""
# A daemon has a new id after a reboot. One that has replaced stores is remembered for longer, as erasure must reach it.
# A clone of the machine may have the same place, but has an address and a token of its own.
_FORGET = """
    DELETE FROM chidori.members gone
    WHERE clock_timestamp() - seen_at > CASE
        WHEN EXISTS (
            SELECT FROM chidori.members WHERE folder -> 'place' = gone.folder -> 'place' AND seen_at > gone.seen_at
                AND (
                    member -> 'address' = gone.member -> 'address'
                    OR member -> 'operator_digest' = gone.member -> 'operator_digest'
                )
        ) THEN interval '10 seconds'
        WHEN (folder -> 'has_replaced_stores')::boolean THEN interval '30 days'
        ELSE interval '1 hour'
    END
"""

SILENCE_S = 10  # A daemon reports each second, and counts as down after this long.


@dataclass(frozen=True, slots=True)
class Member:
    """A daemon, and where the others reach it."""

    name: str = ""
    boot_id: str = ""  # Daemons on one machine have the same.
    address: str = ""
    certificate: str = ""  # The one that it serves at `address`, in PEM, if that has TLS.
    operator_digest: str = ""  # The digest of its operator's token, which the active daemon accepts too.


@dataclass(frozen=True, slots=True)
class Folder:
    """A daemon's own folder, as far as erasure needs to know of it."""

    place: str = ""  # This is the host's name and the path.
    has_replaced_stores: bool = False
    purge_id: int = 0  # This is the last purge that the daemon has carried out or has failed at.
    purge_problem: str = ""


@dataclass(frozen=True, slots=True)
class MemberState:
    """What the database knows of a daemon, as of that daemon's last report."""

    id: str
    member: Member
    is_active: bool
    revision: int
    revisions_behind: int
    silent_s: float
    folder: Folder

    @property
    def is_down(self) -> bool:
        return self.silent_s > SILENCE_S


def report(connection: Connection, member_id: str, member: Member, revision: int, folder: Folder) -> None:
    """Say that a daemon is alive, and that its replica needs no tombstone up to `revision`."""
    described = {"member": Jsonb(asdict(member)), "folder": Jsonb(asdict(folder))}
    connection.query(_REPORT, {"id": member_id, "revision": revision, **described})


def list_members(connection: Connection) -> list[MemberState]:
    return [
        MemberState(
            member_id,
            Member(**_only_known(Member, member)),
            is_active,
            revision,
            newest - revision,
            silent_s,
            Folder(**_only_known(Folder, folder)),
        )
        for member_id, member, is_active, revision, newest, silent_s, folder in connection.query(_LIST)
    ]


def forget_silent(connection: Connection) -> None:
    """Forget the daemons that have long been gone. One that comes back may have to copy the store again."""
    connection.query(_FORGET)


def _only_known(shape: type[Member | Folder], said: dict[str, Any]) -> dict[str, Any]:
    """A daemon of a later release may say more."""
    return {each.name: said[each.name] for each in fields(shape) if each.name in said}
