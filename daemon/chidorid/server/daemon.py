"""Starting the daemon, and stopping it in an order that loses nothing."""

import asyncio
import gc
import os
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

import structlog

from chidori_journal.storage.reserve import Reserve
from chidori_proto.discovery import Announcement
from chidorid import systemd
from chidorid.config import Config, StoreConfig
from chidorid.extras import require_postgres_driver
from chidorid.home import Home
from chidorid.maintenance.drafts import RESTORED
from chidorid.server.reloading import reload_or_log
from chidorid.server.wiring import Parts, build

if TYPE_CHECKING:  # It needs PostgreSQL's driver, which is an extra.
    from chidorid.server.standby import Leadership

log = structlog.get_logger(__name__)

_LAST_UPLOADS_S = 3  # The mirror and the collector may be down, so a stop waits no longer than this for them.
_LAST_UPLOADS_IN_HANDOVER_S = 0.2  # Every run waits meanwhile, and the next daemon sends the spans that are left.


async def serve(home: Home, config: Config, *, scratch: bool) -> bool:
    """Serve until a signal says to stop, and return whether that signal asks for a restart.

    A `scratch` daemon also stops when its standard input closes, so that it never outlives the test that started it.
    """
    loop, stopping, signals = asyncio.get_running_loop(), asyncio.Event(), set[int]()

    def stop(signal_number: int) -> None:
        signals.add(signal_number)
        stopping.set()

    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        loop.add_signal_handler(signal_number, stop, signal_number)

    reserve, leadership = Reserve(home.path / "reserve"), None
    if config.store and not scratch:
        leadership = await _stand_by(home, config, config.store, reserve, stopping)
        if leadership is None:
            log.info("stopped")
            return signals == {signal.SIGUSR1}
        config = leadership.config
    try:
        with config.naming_lines():
            parts = build(home, config, reserve, leadership, scratch=scratch)
        loop.add_signal_handler(signal.SIGHUP, reload_or_log, parts.runtime.reload)
        if scratch:
            loop.add_reader(sys.stdin.fileno(), stopping.set)
        await _start(home, parts)

        await stopping.wait()
        if scratch:
            loop.remove_reader(sys.stdin.fileno())
        log.info("stopping")
        systemd.notify("STATUS=restarting" if signals == {signal.SIGUSR1} else "STOPPING=1")
        await _stop(home, parts)
    finally:
        if leadership:
            leadership.release()
    # Large copies take a while to remove, and no standby should wait for that.
    await parts.runtime.core.folders.close()
    if leadership:
        leadership.store.sync_for_good()  # It stays open, since timers may read it until the event loop ends.
    log.info("stopped")
    return signals == {signal.SIGUSR1}


async def _stand_by(
    home: Home, config: Config, settings: StoreConfig, reserve: Reserve, stopping: asyncio.Event
) -> "Leadership | None":
    require_postgres_driver()
    from chidorid.server.standby import Standby

    return await Standby(home, config, settings, reserve, stopping).until_active()


async def _start(home: Home, parts: Parts) -> None:
    runtime, core = parts.runtime, parts.runtime.core
    # This comes before the first connection can succeed, so that no client reads a dead daemon's pid. It also comes
    # before the first commit, which could take the space that the reserve has given up for it.
    parts.reserve.with_room(lambda: Announcement(os.getpid(), runtime.address).publish(home.path))
    parts.reserve.refill()
    is_restored = runtime.store.get_key("notes", RESTORED) is not None
    await core.recovery.recover_all(is_restored=is_restored)
    await parts.scheduler.load(is_restored=is_restored)
    if is_restored:
        core.tables.put("notes", RESTORED, None)
        runtime.committer.flush()
    parts.backtests.resume(is_restored=is_restored)
    runtime.eraser.resume()
    runtime.pruner.resume()
    runtime.retention.start()
    runtime.notifier.start()
    core.folders.remove_leftovers()
    await parts.http.start(has_sessions=parts.browser_sessions.any_open())
    await parts.grpc.start(runtime.address)
    log.info("serving", address=runtime.address, home=str(home.path), providers=runtime.providers.configured())
    systemd.notify("READY=1", "STATUS=serving")
    systemd.watch(runtime.writer)
    # What is loaded by now stays for good, and records hold few cycles, so the collector would mostly find nothing.
    gc.freeze()
    gc.set_threshold(10_000)


async def _stop(home: Home, parts: Parts) -> None:
    runtime, core = parts.runtime, parts.runtime.core
    if runtime.handover:
        await runtime.handover.serve_out()
    await parts.grpc.report_stopping()
    await parts.scheduler.stop()
    await parts.backtests.stop()
    await (runtime.handover or core.supervisor).drain()
    Announcement.withdraw(home.path)
    await parts.grpc.stop()
    await parts.http.stop()
    await runtime.gateway.close()
    # A sandbox has the sockets' folder mounted, so an agent that outlives the daemon needs that very folder to stay.
    home.remove_sockets(keep_folder=bool(core.leases.leased_runs()))
    runtime.retention.stop()
    await runtime.pruner.stop()
    await runtime.notifier.stop()
    await core.background.cancel_all()  # Their calls stay open, and are tried again when their runs next go live.
    for effect in core.effects.values():
        await effect.close()
    await runtime.providers.close()
    uploads_s = _LAST_UPLOADS_IN_HANDOVER_S if runtime.handover else _LAST_UPLOADS_S
    await asyncio.gather(*(observer.stop(uploads_s) for observer in runtime.observers))
    runtime.outputs.close()
    runtime.committer.flush()
    if runtime.mirror:
        with suppress(TimeoutError):
            await asyncio.wait_for(runtime.committer.synced(), _LAST_UPLOADS_S)
        await asyncio.to_thread(runtime.mirror.stop, _LAST_UPLOADS_S)
    await asyncio.to_thread(runtime.writer.close)
