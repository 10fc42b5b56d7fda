"""Checking, restoring or migrating a store in a process of its own: `python -m chidorid.maintenance.offline`.

Damage to LMDB's own pages can crash whoever reads them, and that must not be the daemon. The process reports its
progress and its result as JSON lines.

Every action but `check` reads a line from standard input: a database's URL, or nothing for the one in the config.
"""

import os
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from chidori_journal.errors import ChidoriError, Damaged, Invalid
from chidori_journal.storage.disk import sync
from chidori_journal.storage.lmdb.store import LmdbStore
from chidorid import systemd
from chidorid.config import load_config
from chidorid.extras import require_postgres_driver
from chidorid.home import Home
from chidorid.maintenance import drafts, folders, reports

if TYPE_CHECKING:  # It needs PostgreSQL's driver, which is an extra.
    from chidori_journal.storage.postgres.connection import Address


def _check(home: Home) -> None:
    with folders.store_files_lock(home):
        store = LmdbStore(home.store)
    reports.check(store)


def _stage(home: Home, source: str, *, is_mirror: bool) -> None:
    """Build a store from a backup or a mirror, check it, and leave it for the daemon to adopt at its next start."""
    with drafts.folder(home) as draft:
        drafts.build_restored(draft, source, is_mirror=is_mirror)
        folders.give_to_owner(home, draft, *draft.iterdir())
        shutil.rmtree(home.restored, ignore_errors=True)
        draft.rename(home.restored)
        sync(home.path)


def _find_database(home: Home, url: str) -> "Address | None":
    """Return the database with this URL, or else the one in the config, if that has one."""
    path, settings = folders.config_file(home), None
    try:
        settings = load_config(path).store if not url and path.exists() else None
    except Invalid:
        if home.replica.exists():  # Otherwise a bad config is no reason to refuse a restore.
            raise
    if not (url or settings):
        return None
    require_postgres_driver()
    from chidorid.maintenance.database.url import address_from, address_of

    return address_of(settings, systemd.environment()) if settings else address_from(url, os.environ)


def _end_with_parent() -> None:
    """Exit when standard input closes. A command that is killed must not go on changing a database unseen."""

    def wait() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(os.EX_IOERR)

    threading.Thread(target=wait, name="parent", daemon=True).start()


def _in_database(action: str, home: Home, source: str, address: "Address") -> None:
    from chidorid.maintenance.database import checking, migrating, restoring

    _end_with_parent()
    if action == "check-database":
        checking.check(home, address)
    elif action == "migrate":
        migrating.migrate(home, address)
    else:
        restoring.restore(home, address, source, is_mirror=action == "mirror")


def _run(action: str, home: Home, source: str) -> None:
    if action.startswith("check"):
        # If the daemon that asked has died, there is nobody to tell and nothing to clean up.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if action == "check":
        _check(home)
    elif address := _find_database(home, sys.stdin.readline().strip()):
        _in_database(action, home, source, address)
    elif action == "check-database":
        raise Invalid(
            f"{home.path} has a replica of a database; start its daemon, or name its config in CHIDORI_CONFIG"
        )
    elif action == "migrate" or (home.replica.exists() and home.is_locked()):
        raise Invalid("no [store] was found in the config; name the database with --to")
    else:
        _stage(home, source, is_mirror=action == "mirror")


def main(action: str, folder: str, source: str = "") -> None:
    try:
        _run(action, Home(Path(folder)), source)
    except (ChidoriError, OSError, ValueError) as error:
        reports.report(error=str(error), is_damage=isinstance(error, Damaged))
    except MemoryError:
        reports.report(error="there is not enough memory; raise the limit, or free some", is_damage=False)
    else:
        reports.report(finished=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
