"""Standing by until this daemon gets the lease of a shared store."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from chidori_journal.errors import ChidoriError, StoreUnavailable
from chidori_journal.storage.postgres.connection import Address
from chidori_journal.storage.postgres.store import PostgresStore
from chidori_journal.storage.reserve import Reserve
from chidorid import systemd
from chidorid.api.standby import StandbyServers
from chidorid.config import Config, StoreConfig, load_config
from chidorid.failover import alarm
from chidorid.failover.follower import Follower
from chidorid.failover.identity import daemon_id, member_of
from chidorid.failover.keeper import LeaseKeeper
from chidorid.failover.membership import Membership
from chidorid.failover.stepping_down import step_down
from chidorid.failover.url import address_of
from chidorid.home import Home
from chidorid.server.config_check import check_settings

log = structlog.get_logger(__name__)

_POLL_S = 0.1


@dataclass(frozen=True, slots=True)
class Leadership:
    """What a daemon has once it is the active one."""

    store: PostgresStore
    config: Config  # It may have been reloaded while the daemon stood by.
    membership: Membership
    release: Callable[[], None]


class Standby:
    """Follows the store, sends clients on, and takes over when the lease is free."""

    def __init__(
        self, home: Home, config: Config, settings: StoreConfig, reserve: Reserve, stopping: asyncio.Event
    ) -> None:
        check_settings(config)  # An error must show now, and not when this daemon is needed.
        with config.naming_lines():
            self.address: Address = address_of(settings, systemd.environment())
            self._membership = Membership(daemon_id(home), member_of(home, config))
        self._config = config
        self._settings = settings
        self._stopping = stopping
        self._follower = Follower(home, self.address, reserve, self._membership)
        self._servers = StandbyServers(home, config, self._membership.active)
        self._is_serving = False
        # A first start fails if the database cannot be reached, since the URL may be wrong. Later ones wait for it.
        self._waits_for_database = home.replica.exists()
        self._last_error = ""

    async def until_active(self) -> Leadership | None:
        """Return once this daemon holds the lease, or return None if it is told to stop first."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._reload)
        watchdog = asyncio.create_task(systemd.keep_watchdog_quiet())
        try:
            while not self._stopping.is_set():
                try:
                    is_up_to_date = await asyncio.to_thread(self._follower.follow)
                    if is_up_to_date and (leadership := await self._take_over()):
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
            if self._is_serving:
                await self._servers.stop()

    async def _serve(self) -> None:
        if not self._is_serving:
            await self._servers.start()
            self._is_serving = True
            log.info("standing by", store=str(self.address))
            systemd.notify("READY=1", "STATUS=standing by")

    async def _take_over(self) -> Leadership | None:
        asked_at = alarm.now()
        lease = await asyncio.to_thread(self._follower.acquire, self._settings.lease_s)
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
            store = await asyncio.to_thread(partial(self._follower.lead, lease))
        except ChidoriError as error:  # The next round of following meets the same fault, and deals with it.
            keeper.release()
            log.warning("cannot take over", error=str(error))
            return None
        log.info("active", store=str(self.address), epoch=lease.epoch)
        return Leadership(store, self._config, self._membership, keeper.release)

    def _report(self, error: StoreUnavailable) -> None:
        if not self._waits_for_database:
            raise StoreUnavailable(f"{error}; check [store] url, and that the database is running")
        if str(error) != self._last_error:
            log.warning("cannot follow the store", error=str(error))
        self._last_error = str(error)

    def _reload(self) -> None:
        assert self._config.path
        try:
            config = load_config(self._config.path)
            check_settings(config)
        except (ChidoriError, OSError) as error:
            log.error("cannot reload; the config stays as it was", error=str(error))
        else:
            self._config = config.with_sections_of(self._config)
            log.info("reloaded")
