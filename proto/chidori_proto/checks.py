"""How the daemon and the command line read the end of the process that checks a store."""

import signal

# Damage to LMDB's own pages ends a reader with one of these. Any other end says nothing about the store.
CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE)
CRASHED_CHECK = "the check could not be finished: the store's own pages are damaged"
