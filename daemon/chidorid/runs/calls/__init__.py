"""A run's calls: recording their begins and ends, performing those that are the daemon's, and tracking waits."""
