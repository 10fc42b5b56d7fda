"""The names that both the daemon and `chidorictl` need in order to check a store and report on it."""

import signal

# A process that reads damaged LMDB pages dies of one of these signals. Any other death says nothing about the store.
CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE)
CRASHED_CHECK = "the check could not be finished: the store's own pages are damaged"

# In the daemon's folder: the stores that a restore has set aside, and the file that marks one from which a compaction
# could not remove the deleted runs.
REPLACED_STORES = "store.replaced-*"
UNCLEARED_MARK = "has-deleted-runs"
