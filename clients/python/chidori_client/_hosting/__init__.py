"""The ways in which a process comes to run an agent: launched by the daemon, attached to it, or as a worker."""
