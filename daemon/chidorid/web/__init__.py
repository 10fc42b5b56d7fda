"""HTTP requests that the daemon makes for agents: where they may go, and which parts must not be stored."""
