"""A call that has been encoded but not sent."""

from dataclasses import dataclass

from chidori_proto.v1.common_pb2 import Source


@dataclass(slots=True)
class Draft:
    """The fields of the protocol's `Call` message.

    Most calls of a replay are never sent, and building a protobuf message would double their cost.
    """

    function: str = ""
    args: bytes = b""
    key: str = ""
    site: str = ""
    idempotent: bool = False
    defaults: bytes = b""
    sources: dict[str, Source] | None = None
