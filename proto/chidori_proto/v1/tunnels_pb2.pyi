from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TunnelTarget(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TUNNEL_TARGET_UNSPECIFIED: _ClassVar[TunnelTarget]
    TUNNEL_TARGET_GATEWAY: _ClassVar[TunnelTarget]
    TUNNEL_TARGET_HTTP_API: _ClassVar[TunnelTarget]
TUNNEL_TARGET_UNSPECIFIED: TunnelTarget
TUNNEL_TARGET_GATEWAY: TunnelTarget
TUNNEL_TARGET_HTTP_API: TunnelTarget

class TunnelRequest(_message.Message):
    __slots__ = ("target", "data", "received_bytes")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_BYTES_FIELD_NUMBER: _ClassVar[int]
    target: TunnelTarget
    data: bytes
    received_bytes: int
    def __init__(self, target: _Optional[_Union[TunnelTarget, str]] = ..., data: _Optional[bytes] = ..., received_bytes: _Optional[int] = ...) -> None: ...

class TunnelResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...
