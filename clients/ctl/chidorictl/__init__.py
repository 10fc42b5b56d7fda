"""The command line. Its interface is the `chidorictl` command: no name here is public."""

__all__: list[str] = []
