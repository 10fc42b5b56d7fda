"""Who this daemon is among those that share a store."""

import hashlib
import socket
from pathlib import Path

import psutil

from chidori_journal.model.values import digest
from chidori_journal.storage.postgres.members import Member
from chidori_proto.discovery import LOCK_FILE
from chidorid.config import Config
from chidorid.failover.addresses import advertised
from chidorid.home import Home

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def boot_id() -> str:
    """Return a text that is new each time that the machine starts."""
    return _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else str(psutil.boot_time())


def daemon_id(home: Home) -> str:
    """Return an id that only daemons which lock this very folder have, and so no two that are alive.

    A daemon that finds the lease under its own id therefore need not wait for it to expire. A copy of the folder, or
    a clone of the machine, has another id.
    """
    lock = (home.path / LOCK_FILE).stat()
    facts = f"{boot_id()} {lock.st_dev} {lock.st_ino} {lock.st_ctime_ns} {home.path}"
    return hashlib.sha256(facts.encode()).hexdigest()[:16]


def member_of(home: Home, config: Config) -> Member:
    """Describe this daemon to the others."""
    address, certificate = advertised(config, home.open_socket_folder())
    return Member(
        name=socket.gethostname(),
        boot_id=boot_id(),
        address=address,
        certificate=certificate,
        operator_digest=digest(home.operator_token().encode()),
    )
