"""Looking after the store: the mirror, pruning, checking and restoring. See docs/backups.md."""
