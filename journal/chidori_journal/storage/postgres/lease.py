"""The lease that makes one daemon the store's writer. It expires by the database's clock, and has an epoch."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from chidori_journal.storage.postgres.connection import Connection

# Nobody could renew the lease while the database was down. So after a restart its holder gets the whole time to do so.
_ACQUIRE = """
    WITH acquired AS (
        UPDATE chidori.lease
        SET epoch = epoch + 1, holder = %(holder)s, expires_at = clock_timestamp() + make_interval(secs => %(seconds)s)
        WHERE NOT is_loading AND (expires_at IS NULL OR holder = %(holder)s OR (
            %(if_expired)s
            AND clock_timestamp() > expires_at
            AND clock_timestamp() > pg_postmaster_start_time() + make_interval(secs => %(seconds)s)
        ))
        RETURNING epoch, revision
    ), ended AS (
        UPDATE chidori.epochs SET last_revision = acquired.revision
        FROM acquired WHERE epochs.epoch = acquired.epoch - 1
    )
    INSERT INTO chidori.epochs (epoch, id, holder) SELECT epoch, %(id)s, %(holder)s FROM acquired RETURNING epoch
"""
_RENEW = """
    UPDATE chidori.lease SET expires_at = clock_timestamp() + make_interval(secs => %(seconds)s)
    WHERE epoch = %(epoch)s AND holder = %(holder)s AND expires_at IS NOT NULL RETURNING epoch
"""
_RELEASE = "UPDATE chidori.lease SET expires_at = NULL WHERE epoch = %(epoch)s AND holder = %(holder)s"

TAKEN_OVER = "another daemon has taken over, or the database has gone back to an earlier state"


@dataclass(eq=False)
class Lease:
    """One holder's time as the writer. Once it is lost, it is lost for good."""

    holder: str
    epoch: int
    epoch_id: int
    seconds: float
    why_lost: str = ""
    on_lost: list[Callable[[], None]] = field(default_factory=list)  # These may be called on any thread.

    @staticmethod
    def acquire(connection: Connection, holder: str, seconds: float, *, if_expired: bool = True) -> "Lease | None":
        """Take the lease if it is free, or if `holder` had it last. No two live processes may use one `holder`.

        Without `if_expired`, another holder's lease counts as free only once it is released.
        """
        epoch_id = secrets.randbits(63)
        terms = {"holder": holder, "seconds": float(seconds), "id": epoch_id, "if_expired": if_expired}
        acquired = connection.query(_ACQUIRE, terms)
        return Lease(holder, acquired[0][0], epoch_id, seconds) if acquired else None

    def renew(self, connection: Connection) -> bool:
        """Extend the lease, even if it has expired. Returns False if someone else has had it since."""
        if not connection.query(_RENEW, {"holder": self.holder, "epoch": self.epoch, "seconds": float(self.seconds)}):
            self.lose(TAKEN_OVER)
        return not self.why_lost

    def release(self, connection: Connection) -> None:
        """Let a standby take over at once."""
        self.why_lost = self.why_lost or "the lease was released"
        connection.query(_RELEASE, {"holder": self.holder, "epoch": self.epoch})

    def lose(self, why: str) -> None:
        """Commit nothing more under this lease."""
        if not self.why_lost:
            self.why_lost = why
            for callback in self.on_lost:
                callback()
