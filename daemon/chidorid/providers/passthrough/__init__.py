"""Forwarding the requests of the gateway, which are already in a provider's format and are not translated."""
