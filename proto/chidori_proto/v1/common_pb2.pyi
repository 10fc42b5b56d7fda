from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Reason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REASON_UNSPECIFIED: _ClassVar[Reason]
    REASON_INVALID: _ClassVar[Reason]
    REASON_NOT_FOUND: _ClassVar[Reason]
    REASON_CONFLICT: _ClassVar[Reason]
    REASON_WRONG_STATE: _ClassVar[Reason]
    REASON_LEASE_HELD: _ClassVar[Reason]
    REASON_LEASE_LOST: _ClassVar[Reason]
    REASON_DIVERGED: _ClassVar[Reason]
    REASON_CANCELLED: _ClassVar[Reason]
    REASON_SOURCE_CHANGED: _ClassVar[Reason]
    REASON_DAMAGED: _ClassVar[Reason]
    REASON_PARKED: _ClassVar[Reason]
    REASON_FINISHED: _ClassVar[Reason]
    REASON_UNAUTHENTICATED: _ClassVar[Reason]
    REASON_FORBIDDEN: _ClassVar[Reason]
    REASON_CONTINUED: _ClassVar[Reason]
    REASON_BUSY: _ClassVar[Reason]
    REASON_NO_REPLY: _ClassVar[Reason]
    REASON_TIMED_OUT: _ClassVar[Reason]
    REASON_DAEMON_TOO_OLD: _ClassVar[Reason]

class FileKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FILE_KIND_UNSPECIFIED: _ClassVar[FileKind]
    FILE_KIND_LINK: _ClassVar[FileKind]
    FILE_KIND_FOLDER: _ClassVar[FileKind]
REASON_UNSPECIFIED: Reason
REASON_INVALID: Reason
REASON_NOT_FOUND: Reason
REASON_CONFLICT: Reason
REASON_WRONG_STATE: Reason
REASON_LEASE_HELD: Reason
REASON_LEASE_LOST: Reason
REASON_DIVERGED: Reason
REASON_CANCELLED: Reason
REASON_SOURCE_CHANGED: Reason
REASON_DAMAGED: Reason
REASON_PARKED: Reason
REASON_FINISHED: Reason
REASON_UNAUTHENTICATED: Reason
REASON_FORBIDDEN: Reason
REASON_CONTINUED: Reason
REASON_BUSY: Reason
REASON_NO_REPLY: Reason
REASON_TIMED_OUT: Reason
REASON_DAEMON_TOO_OLD: Reason
FILE_KIND_UNSPECIFIED: FileKind
FILE_KIND_LINK: FileKind
FILE_KIND_FOLDER: FileKind

class Failure(_message.Message):
    __slots__ = ("message", "type", "data", "traceback", "site")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    message: str
    type: str
    data: bytes
    traceback: str
    site: str
    def __init__(self, message: _Optional[str] = ..., type: _Optional[str] = ..., data: _Optional[bytes] = ..., traceback: _Optional[str] = ..., site: _Optional[str] = ...) -> None: ...

class TokenUsage(_message.Message):
    __slots__ = ("input_tokens", "output_tokens", "cache_creation_tokens", "cache_read_tokens")
    INPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_CREATION_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHE_READ_TOKENS_FIELD_NUMBER: _ClassVar[int]
    input_tokens: int
    output_tokens: int
    cache_creation_tokens: int
    cache_read_tokens: int
    def __init__(self, input_tokens: _Optional[int] = ..., output_tokens: _Optional[int] = ..., cache_creation_tokens: _Optional[int] = ..., cache_read_tokens: _Optional[int] = ...) -> None: ...

class Source(_message.Message):
    __slots__ = ("entry", "files")
    class FilesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    entry: str
    files: _containers.ScalarMap[str, bytes]
    def __init__(self, entry: _Optional[str] = ..., files: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class SeqRange(_message.Message):
    __slots__ = ("start", "stop")
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    start: int
    stop: int
    def __init__(self, start: _Optional[int] = ..., stop: _Optional[int] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("path", "id", "size", "kind", "mode", "modified_at_ns")
    PATH_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_AT_NS_FIELD_NUMBER: _ClassVar[int]
    path: str
    id: str
    size: int
    kind: FileKind
    mode: int
    modified_at_ns: int
    def __init__(self, path: _Optional[str] = ..., id: _Optional[str] = ..., size: _Optional[int] = ..., kind: _Optional[_Union[FileKind, str]] = ..., mode: _Optional[int] = ..., modified_at_ns: _Optional[int] = ...) -> None: ...

class HostFolder(_message.Message):
    __slots__ = ("path", "ignored_folders", "git_objects")
    PATH_FIELD_NUMBER: _ClassVar[int]
    IGNORED_FOLDERS_FIELD_NUMBER: _ClassVar[int]
    GIT_OBJECTS_FIELD_NUMBER: _ClassVar[int]
    path: str
    ignored_folders: _containers.RepeatedScalarFieldContainer[str]
    git_objects: str
    def __init__(self, path: _Optional[str] = ..., ignored_folders: _Optional[_Iterable[str]] = ..., git_objects: _Optional[str] = ...) -> None: ...

class Terms(_message.Message):
    __slots__ = ("profile", "policy", "isolate", "budget_usd", "max_calls", "connect")
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    ISOLATE_FIELD_NUMBER: _ClassVar[int]
    BUDGET_USD_FIELD_NUMBER: _ClassVar[int]
    MAX_CALLS_FIELD_NUMBER: _ClassVar[int]
    CONNECT_FIELD_NUMBER: _ClassVar[int]
    profile: str
    policy: PolicyFile
    isolate: bool
    budget_usd: float
    max_calls: int
    connect: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, profile: _Optional[str] = ..., policy: _Optional[_Union[PolicyFile, _Mapping]] = ..., isolate: _Optional[bool] = ..., budget_usd: _Optional[float] = ..., max_calls: _Optional[int] = ..., connect: _Optional[_Iterable[str]] = ...) -> None: ...

class PolicyFile(_message.Message):
    __slots__ = ("name", "content")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    content: bytes
    def __init__(self, name: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...

class Divergence(_message.Message):
    __slots__ = ("kind", "seq", "summary", "path", "recorded", "issued", "site", "diff", "hint")
    KIND_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    RECORDED_FIELD_NUMBER: _ClassVar[int]
    ISSUED_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    DIFF_FIELD_NUMBER: _ClassVar[int]
    HINT_FIELD_NUMBER: _ClassVar[int]
    kind: str
    seq: int
    summary: str
    path: str
    recorded: str
    issued: str
    site: str
    diff: str
    hint: str
    def __init__(self, kind: _Optional[str] = ..., seq: _Optional[int] = ..., summary: _Optional[str] = ..., path: _Optional[str] = ..., recorded: _Optional[str] = ..., issued: _Optional[str] = ..., site: _Optional[str] = ..., diff: _Optional[str] = ..., hint: _Optional[str] = ...) -> None: ...

class Delta(_message.Message):
    __slots__ = ("kind", "text")
    KIND_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    kind: str
    text: str
    def __init__(self, kind: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class Rewording(_message.Message):
    __slots__ = ("seq", "path", "diff")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    DIFF_FIELD_NUMBER: _ClassVar[int]
    seq: int
    path: str
    diff: str
    def __init__(self, seq: _Optional[int] = ..., path: _Optional[str] = ..., diff: _Optional[str] = ...) -> None: ...
