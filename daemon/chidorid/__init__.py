"""The daemon. Its interface is the gRPC protocol and the `chidorid` command: no name here is public."""

__all__: list[str] = []
