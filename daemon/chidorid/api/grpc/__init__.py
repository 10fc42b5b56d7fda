"""The gRPC API. A handler only decodes its request, calls an operation and encodes the answer."""
