"""Finds or starts the daemon, and carries requests and sessions to it over gRPC."""
