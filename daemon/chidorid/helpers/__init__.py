"""Processes that work for the daemon, and that it starts again if they hang or die."""
