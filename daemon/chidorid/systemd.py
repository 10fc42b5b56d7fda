"""Integration with systemd: credentials, status notifications and the watchdog. It does nothing without systemd."""

import asyncio
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chidori_journal.storage.writer import Writer

_EXTENSION_S = 60


def credentials_folder() -> Path | None:
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder) if folder else None


def environment() -> dict[str, str]:
    """Return the daemon's variables, with each systemd credential added as a variable of the same name."""
    folder = credentials_folder()
    files = (path for path in folder.iterdir() if path.name.isidentifier()) if folder else ()
    return {**os.environ, **{path.name: path.read_text("utf-8-sig", "replace").strip() for path in files}}


def notify(*lines: str) -> None:
    """Send lines to systemd, as `sd_notify` does."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            sender.sendto("\n".join(lines).encode(), "\0" + address[1:] if address.startswith("@") else address)


@contextmanager
def busy(status: str) -> Iterator[None]:
    """Keep systemd from timing out during long startup work, such as a restore. `status` is shown meanwhile."""
    done, limit_s = threading.Event(), _watchdog_s() or _EXTENSION_S

    def feed() -> None:
        while True:
            notify("WATCHDOG=1", f"EXTEND_TIMEOUT_USEC={_EXTENSION_S * 10**6}", f"STATUS={status}")
            if done.wait(min(limit_s, _EXTENSION_S) / 4):
                return

    feeder = threading.Thread(target=feed, name="watchdog", daemon=True)
    feeder.start()
    try:
        yield
    finally:
        done.set()
        feeder.join()


def _watchdog_s() -> float:
    return int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6


async def keep_watchdog_quiet() -> None:
    """Ping the watchdog from the event loop until this is cancelled. A standby has no writer to watch."""
    while limit_s := _watchdog_s():
        notify("WATCHDOG=1")
        await asyncio.sleep(limit_s / 4)


def watch(writer: Writer) -> None:
    """Ping the watchdog from the event loop for as long as the writer is healthy.

    systemd therefore restarts a daemon whose loop or whose disk is stuck.
    """
    if limit_s := _watchdog_s():
        if writer.is_healthy(within_s=limit_s):
            notify("WATCHDOG=1", f"STATUS={writer.error or 'serving'}")
        asyncio.get_running_loop().call_later(limit_s / 4, watch, writer)
