"""The daemons that share a store, as each describes itself there."""

from dataclasses import asdict, dataclass, fields

from psycopg.types.json import Jsonb

from chidori_journal.storage.postgres.connection import Connection

_REPORT = """
    INSERT INTO chidori.members VALUES (%(id)s, %(member)s, %(revision)s, clock_timestamp())
    ON CONFLICT (id) DO UPDATE SET member = excluded.member, revision = excluded.revision, seen_at = excluded.seen_at
"""
_LIST = """
    SELECT id, member, coalesce(id = holder AND expires_at > clock_timestamp(), false), members.revision,
        lease.revision, extract(epoch FROM clock_timestamp() - seen_at)::float
    FROM chidori.members, (SELECT * FROM chidori.lease LIMIT 1) lease ORDER BY member ->> 'name', id
"""
_FORGET = "DELETE FROM chidori.members WHERE seen_at < clock_timestamp() - interval '1 hour'"


@dataclass(frozen=True, slots=True)
class Member:
    """A daemon, and where the others reach it."""

    name: str = ""
    boot_id: str = ""  # Daemons on one machine have the same.
    address: str = ""
    certificate: str = ""  # The one that it serves at `address`, in PEM, if that has TLS.
    operator_digest: str = ""  # The digest of its operator's token, which the active daemon accepts too.


@dataclass(frozen=True, slots=True)
class MemberState:
    """What the database knows of a daemon, as of that daemon's last report."""

    id: str
    member: Member
    is_active: bool
    revision: int
    revisions_behind: int
    silent_s: float


def report(connection: Connection, member_id: str, member: Member, revision: int) -> None:
    """Say that a daemon is alive, and that its replica needs no tombstone up to `revision`."""
    connection.query(_REPORT, {"id": member_id, "member": Jsonb(asdict(member)), "revision": revision})


def list_members(connection: Connection) -> list[MemberState]:
    known = {each.name for each in fields(Member)}  # A daemon of a later release may say more.
    return [
        MemberState(
            member_id,
            Member(**{key: value for key, value in member.items() if key in known}),
            is_active,
            revision,
            newest - revision,
            silent_s,
        )
        for member_id, member, is_active, revision, newest, silent_s in connection.query(_LIST)
    ]


def forget_silent(connection: Connection) -> None:
    """Stop keeping tombstones for daemons that have long been gone. One that comes back copies the store again."""
    connection.query(_FORGET)
