"""Commands that look after the daemon: its process, store, leases, tokens and policies."""
