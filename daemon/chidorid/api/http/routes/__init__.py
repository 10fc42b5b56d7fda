"""The routes, in groups. Each handler decodes its request, calls an operation and encodes the result."""
