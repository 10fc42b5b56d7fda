"""The journal and the rules of replay. Internal to chidorid: no name here is public."""

__all__: list[str] = []
