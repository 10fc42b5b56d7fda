"""Standing by until this daemon gets the lease of a shared store."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import structlog

from chidori_journal.errors import ChidoriError, StoreUnavailable
from chidori_journal.storage.operations import PutKeys
from chidori_journal.storage.postgres.connection import Address
from chidori_journal.storage.postgres.lease import Lease
from chidori_journal.storage.postgres.store import PostgresStore
from chidori_journal.storage.reserve import Reserve
from chidorid import systemd
from chidorid.api.standby.servers import StandbyServers
from chidorid.config import Config, StoreConfig, load_config
from chidorid.failover import alarm, terms
from chidorid.failover.addresses import require_reachable
from chidorid.failover.follower import Follower
from chidorid.failover.guard import Guard
from chidorid.failover.identity import daemon_id, member_of
from chidorid.failover.keeper import LeaseKeeper
from chidorid.failover.membership import Membership
from chidorid.failover.readiness import Readiness
from chidorid.failover.stepping_down import step_down
from chidorid.failover.term_file import Term
from chidorid.home import Home
from chidorid.maintenance.database.upkeep import DatabaseUpkeep
from chidorid.maintenance.database.url import address_of
from chidorid.server.config_check import check_settings
from chidorid.server.reloading import reload_or_log

log = structlog.get_logger(__name__)

_POLL_S = 0.1
_RESTART_S = 5.0  # A daemon has this long, besides the lease's time, to come back to the agents that it has launched.


@dataclass(frozen=True, slots=True)
class Leadership:
    """What a daemon has once it is the active one."""

    store: PostgresStore
    config: Config  # It may have been reloaded while the daemon stood by.
    membership: Membership
    release: Callable[[], None]
    upkeep: DatabaseUpkeep
    guard: Guard


class Standby:
    """Follows the store, sends clients on, and takes over when the lease is free."""

    def __init__(
        self, home: Home, config: Config, settings: StoreConfig, reserve: Reserve, stopping: asyncio.Event
    ) -> None:
        check_settings(config)  # An error must show now, and not when this daemon is needed.
        with config.naming_lines():
            self.address: Address = address_of(settings, systemd.environment())
            self._membership = Membership(daemon_id(home), member_of(home, config))
        self._home = home
        self._config = config
        self._settings = settings
        self._stopping = stopping
        self._follower = Follower(home, self.address, reserve, self._membership, settings.lease_s)
        self._servers: StandbyServers | None = None
        self._reserve = reserve
        self._readiness = Readiness(home)
        self._has_forgotten_term = False
        # A first start fails if the database cannot be reached, since the URL may be wrong. Later ones wait for it.
        self._waits_for_database = home.replica.exists()
        self._last_error = ""

    async def until_active(self) -> Leadership | None:
        """Return once this daemon holds the lease, or return None if it is told to stop first."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload_or_log, self._reload)
        watchdog, leadership = asyncio.create_task(systemd.keep_watchdog_quiet()), None
        try:
            while not self._stopping.is_set():
                try:
                    is_up_to_date = await asyncio.to_thread(self._follow)
                    if is_up_to_date and not self._membership.active() and (leadership := await self._take_over()):
                        return leadership
                    self._waits_for_database, self._last_error = True, ""
                except StoreUnavailable as error:
                    self._report(error)
                    is_up_to_date = True
                await self._serve()
                if is_up_to_date:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._stopping.wait(), _POLL_S)
            self._follower.close()
            return None
        finally:
            watchdog.cancel()
            if self._servers:
                await (self._servers.hand_over() if leadership else self._servers.stop())

    def _follow(self) -> bool:
        """Take in the next rows, and return whether the replica is now up to date."""
        if not self._follower.follow():
            return False
        self._readiness.check(self._config, self._follower.store)
        if self._membership.active() and not self._has_forgotten_term:
            terms.forget(self._home)
            self._has_forgotten_term = True
        return True

    def _lead(self, lease: Lease) -> tuple[PostgresStore, Term]:
        store = self._follower.lead(lease)
        term = self._reserve.with_room(partial(terms.begin, self._home, store))
        store.commit([PutKeys([("notes", terms.NOTE, term.id.encode())])])
        return store, term

    async def _serve(self) -> None:
        if not self._servers:
            require_reachable(self._membership.member, self._membership.all)
            with self._config.naming_lines():
                servers = StandbyServers(self._home, self._config, self._membership.active, self._reload)
            if self._config.http:  # This is slow, and would otherwise lengthen the failover.
                import_module("chidorid.server.http_wiring")
            await servers.start()
            self._servers = servers
            log.info("standing by", store=str(self.address))
            systemd.notify("READY=1", "STATUS=standing by")

    async def _take_over(self) -> Leadership | None:
        asked_at = alarm.now()
        lease = await asyncio.to_thread(self._follower.acquire)
        if lease is None:
            return None
        keeper = LeaseKeeper(
            lease,
            self._follower.store,
            self._membership,
            outage_s=self._settings.outage_s,
            step_down=lambda why: step_down(why, is_stopping=self._stopping.is_set()),
        )
        keeper.start(asked_at)
        try:
            self._membership.member = member_of(self._home, self._config)  # Its certificate may have been renewed.
            store, term = await asyncio.to_thread(self._lead, lease)
        except ChidoriError as error:  # The next round of following meets the same fault, and deals with it.
            keeper.release()
            log.warning("cannot take over", error=str(error))
            return None
        keeper.began_to_lead()
        log.info("active", store=str(self.address), epoch=lease.epoch)
        guard = Guard(self._home.term, term, self._settings.lease_s + _RESTART_S)
        return Leadership(store, self._config, self._membership, keeper.release, self._follower.upkeep(), guard)

    def _report(self, error: StoreUnavailable) -> None:
        if not self._waits_for_database:
            raise StoreUnavailable(f"{error}; check [store] url, and that the database is running")
        if str(error) != self._last_error:
            log.warning("cannot follow the store", error=str(error))
        self._last_error = str(error)

    def _reload(self) -> list[str]:
        """Read the config that this daemon will have once it is active. Return the changes that need a restart."""
        old = self._config
        assert old.path
        new = load_config(old.path)
        check_settings(new)
        self._config = new.with_sections_of(old)
        changed = new.changes_that_need_a_restart(old)
        log.info("reloaded", needs_restart=changed)
        return changed
