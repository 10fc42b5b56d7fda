"""Which run gets a process, and when: leases, launches, restarts, timers, workers and recovery after a crash."""
