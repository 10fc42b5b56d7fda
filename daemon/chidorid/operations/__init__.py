"""What a caller can ask of the daemon, whichever API the request arrives through.

An operation is a public method of a subclass of `access.Operations`. It takes the caller and plain arguments, checks
the caller's role and reach itself, and raises the errors of `chidori_journal.errors`. An operation that changes a run
returns only once the change is on disk. Nothing here imports gRPC; protobuf messages serve only as data types.

To add one, write the method, decorate it with `@operation(roles)`, look its run up with `RunLookup.find`, and call it
from a handler in `chidorid.api`.
"""
