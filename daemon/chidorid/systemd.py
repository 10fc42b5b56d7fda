"""What the daemon and systemd tell each other. Without systemd, none of it does anything."""

import asyncio
import os
import socket
from contextlib import suppress
from pathlib import Path

from chidori_journal.writer import Writer


def credentials_folder() -> Path | None:
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder) if folder else None


def environment() -> dict[str, str]:
    """The daemon's variables, and each credential as a variable of its name."""
    folder = credentials_folder()
    files = (path for path in folder.iterdir() if path.name.isidentifier()) if folder else ()
    return {**os.environ, **{path.name: path.read_text("utf-8-sig", "replace").strip() for path in files}}


def notify(*lines: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
            sender.sendto("\n".join(lines).encode(), "\0" + address[1:] if address.startswith("@") else address)


def watch(writer: Writer) -> None:
    """The watchdog is fed from the event loop, and only while the writer is getting through its commits."""
    if limit_s := int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6:
        if writer.is_healthy(within_s=limit_s):
            notify("WATCHDOG=1", f"STATUS={writer.error or 'serving'}")
        asyncio.get_running_loop().call_later(limit_s / 4, watch, writer)
