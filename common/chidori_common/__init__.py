"""Rules that the daemon and its Python clients must apply alike, and that are no part of the wire protocol.

- `capture` collects the files of an agent's source.
- `redaction` recognises secrets, and replaces them with placeholders.
- `no_proxy` keeps loopback requests away from an HTTP proxy.
- `store_checks` holds the names that the daemon and `chidorictl` both need to check a store.

This package imports only `chidori_proto`, so a client can be installed without the daemon or the journal.
"""
