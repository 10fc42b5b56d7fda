from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusResponse(_message.Message):
    __slots__ = ("pid", "address", "version", "home", "started_at_ms", "leases", "store_bytes", "providers", "store_error")
    PID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    HOME_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    LEASES_FIELD_NUMBER: _ClassVar[int]
    STORE_BYTES_FIELD_NUMBER: _ClassVar[int]
    PROVIDERS_FIELD_NUMBER: _ClassVar[int]
    STORE_ERROR_FIELD_NUMBER: _ClassVar[int]
    pid: int
    address: str
    version: str
    home: str
    started_at_ms: int
    leases: int
    store_bytes: int
    providers: _containers.RepeatedScalarFieldContainer[str]
    store_error: str
    def __init__(self, pid: _Optional[int] = ..., address: _Optional[str] = ..., version: _Optional[str] = ..., home: _Optional[str] = ..., started_at_ms: _Optional[int] = ..., leases: _Optional[int] = ..., store_bytes: _Optional[int] = ..., providers: _Optional[_Iterable[str]] = ..., store_error: _Optional[str] = ...) -> None: ...
