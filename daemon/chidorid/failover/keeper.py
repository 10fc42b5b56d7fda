"""Keeping the store's lease, and keeping the daemon from acting without it.

The epoch keeps a former holder from committing. It does not keep it from acting on what it had committed before, such
as by sending a request to a provider. So a timer is set to just before the lease's end, and each renewal moves it. If
it fires, its signal handler halts the event loop's thread until the database has confirmed the lease. The kernel keeps
that timer, so a daemon that was frozen meets the handler before it does anything else.
"""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import structlog

from chidori_journal.errors import StoreUnavailable
from chidori_journal.storage.postgres import members, rows
from chidori_journal.storage.postgres.connection import Connection
from chidori_journal.storage.postgres.lease import Lease
from chidori_journal.storage.postgres.lineage import Lineage
from chidori_journal.storage.postgres.store import PostgresStore
from chidorid import systemd
from chidorid.failover import alarm
from chidorid.failover.membership import Membership

log = structlog.get_logger(__name__)

_TRUSTED_SHARE = 0.9  # The database's clock may run a little faster than ours.
_RENEWALS_PER_LEASE = 5
_LONGEST_PAUSE_S = 1.0
_RETRY_AFTER_S = 0.1
_HALTED_POLL_S = 0.01
_RELEASE_TIMEOUT_S = 5.0


class LeaseKeeper:
    """Renews the lease on a thread of its own. `step_down` is called on the main thread if the lease is lost."""

    def __init__(
        self,
        lease: Lease,
        store: PostgresStore,
        membership: Membership,
        *,
        outage_s: float,
        step_down: Callable[[str], NoReturn],
    ) -> None:
        self._lease = lease
        self._store = store
        self._membership = membership
        self._outage_s = outage_s
        self._step_down = step_down
        self._connection = Connection(store.address)
        self._lineage = Lineage(self._connection)
        self._is_leading = False
        self._held_until = 0.0  # by `alarm.now`
        self._is_halted = False
        self._is_released = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)

    def start(self, asked_at: float) -> None:
        """Call this on the main thread. `asked_at` is `alarm.now()` from before the lease was asked for."""
        signal.signal(signal.SIGALRM, self._halt_until_confirmed)
        alarm.cancel()  # This creates the timer, before two threads can race to do so.
        self._lease.on_lost.append(lambda: self._hold_until(0))
        self._thread.start()
        self._hold_until(asked_at + self._lease.seconds * _TRUSTED_SHARE)

    def began_to_lead(self) -> None:
        """Call this once the takeover has dealt with any commits that the database may have lost."""
        self._is_leading = True

    def release(self) -> None:
        """Hand the lease to a standby. Call this on the main thread, once the daemon has stopped acting."""
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        self._is_released.set()
        self._thread.join(_RELEASE_TIMEOUT_S)
        alarm.cancel()

    def _hold_until(self, deadline: float) -> None:
        self._held_until = deadline
        alarm.ring_at(deadline)

    def _run(self) -> None:
        pause_s, last_error = min(self._lease.seconds / _RENEWALS_PER_LEASE, _LONGEST_PAUSE_S), ""
        while not self._is_released.wait(_RETRY_AFTER_S if last_error else pause_s):
            try:
                asked_at = alarm.now()
                if not self._lease.renew(self._connection):
                    self._hold_until(0)  # The last renewal may have moved the timer just after the loss.
                    return
                self._hold_until(asked_at + self._lease.seconds * _TRUSTED_SHARE)
                position = self._store.position()
                self._membership.refresh(self._connection, position)
                if position and self._is_leading:  # This daemon may outlive a failover of the database.
                    self._lineage.confirm(self._lease, position.revision)
                members.forget_silent(self._connection)
                rows.compact(self._connection)
                last_error = ""
            except StoreUnavailable as error:
                if str(error) != last_error:
                    log.warning("cannot reach the database", error=str(error))
                last_error = str(error)
        with suppress(StoreUnavailable):  # The lease then expires by itself.
            self._lease.release(self._connection)

    def _is_held(self) -> bool:
        return not self._lease.why_lost and alarm.now() < self._held_until

    def _halt_until_confirmed(self, *_: object) -> None:
        """Results that were paid for may be waiting in memory. Halting keeps them through an outage of the database."""
        if self._is_halted:
            return
        self._is_halted = True
        # The event loop cannot act on a request to stop now, so the signals end the process as they do by default.
        handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGTERM, signal.SIGINT)}
        give_up_at, next_ping = alarm.now() + self._outage_s, 0.0
        while not self._is_held():
            now = alarm.now()
            if self._lease.why_lost or now > give_up_at:
                self._step_down(self._lease.why_lost or f"the database has been away for {self._outage_s:g} s")
            if now > next_ping:
                if not next_ping:
                    log.warning("waiting for the database to confirm the lease")
                systemd.notify("WATCHDOG=1", "STATUS=waiting for the database")
                next_ping = now + _LONGEST_PAUSE_S
            time.sleep(_HALTED_POLL_S)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        self._is_halted = False
        self._hold_until(0 if self._lease.why_lost else self._held_until)  # The timer may have fired meanwhile.
