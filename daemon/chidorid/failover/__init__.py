"""Several daemons as one service: following the shared store, taking its lease, and keeping or losing it."""
