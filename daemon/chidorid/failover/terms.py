"""Knowing whether the caches in the home folder are current. A term is one daemon's time as the active one.

Each term has an id, which is kept both in the store and in the file `term` of that daemon's home. If the two still
agree at the next start, no other daemon has been active in between.
"""

import secrets

from chidori_journal.storage.store import StoreReader
from chidorid.failover.term_file import Term
from chidorid.folders.disk import remove_tree
from chidorid.home import Home
from chidorid.launching.processes import this_machine
from chidorid.maintenance import drafts

NOTE = b"term"


def begin(home: Home, store: StoreReader) -> Term:
    """Begin a term. The caller must commit its id as the `NOTE` before anything else."""
    last = Term.read(home.term)
    # The caches are not synced, so a reboot may have cut them short.
    is_same = last.id.encode() == store.get_key("notes", NOTE) and last.machine == this_machine()
    is_unbroken = is_same and store.get_key("notes", drafts.RESTORED) is None  # A restore uses run numbers again.
    if not is_unbroken:
        forget(home)
    term = Term(secrets.token_hex(8), this_machine(), last.id if is_unbroken else "")
    term.write(home.term)
    return term


def forget(home: Home) -> None:
    """Remove all that an earlier term has left: it may be out of date, or belong to a run that has been deleted since.

    That term's guard ends its agents as soon as the file is gone.
    """
    home.term.unlink(missing_ok=True)
    for folder in (home.cache, home.sources, home.copies, home.scratch):
        for path in folder.glob("*"):
            if path.is_dir() and not path.is_symlink():
                remove_tree(path)
            else:
                path.unlink(missing_ok=True)
