"""Leases: who may write to a run.

The owner, the epoch and the token's digest are stored. The expiry is not, so a heartbeat costs no commit;
after a restart the daemon gives every lease a full term in which its owner can reconnect.
"""

from dataclasses import dataclass

from chidori_journal.errors import LeaseHeld


@dataclass(frozen=True, slots=True)
class Owner:
    """The process that holds a lease."""

    host: str
    pid: int = 0
    # Set if the process is on the daemon's host. With the pid, it names the process even after pids wrap.
    started_at: float = 0.0
    # Set along with `started_at`. It tells apart hosts, containers and boots, each of which has pids of its own.
    machine: str = ""

    def is_same(self, other: "Owner") -> bool:
        """Whether both name one process. A daemon on another host records no start time, so one may be missing."""
        is_comparable = self.started_at and other.started_at
        return self == other if is_comparable else (self.host, self.pid) == (other.host, other.pid)

    def __str__(self) -> str:
        return f"pid {self.pid} on {self.host}" if self.pid else self.host


@dataclass(frozen=True, slots=True)
class Lease:
    """The right to write to a run. Each lease of a run has a higher epoch than the one before."""

    epoch: int
    owner: Owner
    token_digest: str


def grant(held: Lease | None, last_epoch: int, owner: Owner, token_digest: str) -> Lease:
    """Return the next lease of a run. Raises `LeaseHeld` if the present one has not ended."""
    if held:
        raise LeaseHeld(f"the run is held by {held.owner}; let it finish, or stop it and try again")
    return Lease(last_epoch + 1, owner, token_digest)


def has_lapsed(*, expires_at_ms: int | None, now_ms: int, owner_gone: bool) -> bool:
    """Return whether a lease has ended by itself. One with no expiry lasts as long as its owner."""
    return owner_gone or (expires_at_ms is not None and now_ms >= expires_at_ms)
