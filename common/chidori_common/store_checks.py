"""How the daemon and the command line read the end of the process that checks a store."""

import signal

# Damage to LMDB's own pages ends a reader with one of these. Any other end says nothing about the store.
CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE)
CRASHED_CHECK = "the check could not be finished: the store's own pages are damaged"

# In the daemon's folder: the stores that a restore has set aside, and the file that marks one from which a compaction
# could not remove the deleted runs.
REPLACED_STORES = "store.replaced-*"
UNCLEARED_MARK = "has-deleted-runs"
