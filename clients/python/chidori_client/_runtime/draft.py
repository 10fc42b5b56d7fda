"""A call that has been encoded but not sent."""

from collections.abc import Callable
from dataclasses import dataclass

from chidori_proto.v1.common_pb2 import Source
from chidori_proto.v1.host_call_pb2 import RetryPolicy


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
    retry: RetryPolicy | None = None
    # This is not sent. It says which errors of a step or tool `retry` covers, if that is not all of them.
    is_retried: Callable[[Exception], object] | None = None
