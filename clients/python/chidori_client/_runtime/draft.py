"""A call before it is sent. Most of a replay's never are, and a protobuf message costs as much as the rest."""

from dataclasses import dataclass

from chidori_proto.v1.common_pb2 import Source


@dataclass(slots=True)
class Draft:
    """The fields are those of `Call` in the protocol."""

    function: str = ""
    args: bytes = b""
    key: str = ""
    site: str = ""
    idempotent: bool = False
    defaults: bytes = b""
    sources: dict[str, Source] | None = None
