"""HTTP on behalf of agents: where it may go, and what of it must not be kept."""
