from chidori_proto.v1 import common_pb2 as _common_pb2
from chidori_proto.v1 import runs_pb2 as _runs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class UpgradeRequest(_message.Message):
    __slots__ = ("run_id", "source", "launch", "version", "reworded", "dry_run", "env")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REWORDED_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    source: _common_pb2.Source
    launch: _runs_pb2.Launch
    version: str
    reworded: bool
    dry_run: bool
    env: _containers.ScalarMap[str, str]
    def __init__(self, run_id: _Optional[str] = ..., source: _Optional[_Union[_common_pb2.Source, _Mapping]] = ..., launch: _Optional[_Union[_runs_pb2.Launch, _Mapping]] = ..., version: _Optional[str] = ..., reworded: _Optional[bool] = ..., dry_run: _Optional[bool] = ..., env: _Optional[_Mapping[str, str]] = ...) -> None: ...

class UpgradeResponse(_message.Message):
    __slots__ = ("run", "refusal", "divergence", "was_current", "reworded_calls", "rewordings")
    RUN_FIELD_NUMBER: _ClassVar[int]
    REFUSAL_FIELD_NUMBER: _ClassVar[int]
    DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    WAS_CURRENT_FIELD_NUMBER: _ClassVar[int]
    REWORDED_CALLS_FIELD_NUMBER: _ClassVar[int]
    REWORDINGS_FIELD_NUMBER: _ClassVar[int]
    run: _runs_pb2.Run
    refusal: str
    divergence: _common_pb2.Divergence
    was_current: bool
    reworded_calls: int
    rewordings: _containers.RepeatedCompositeFieldContainer[_common_pb2.Rewording]
    def __init__(self, run: _Optional[_Union[_runs_pb2.Run, _Mapping]] = ..., refusal: _Optional[str] = ..., divergence: _Optional[_Union[_common_pb2.Divergence, _Mapping]] = ..., was_current: _Optional[bool] = ..., reworded_calls: _Optional[int] = ..., rewordings: _Optional[_Iterable[_Union[_common_pb2.Rewording, _Mapping]]] = ...) -> None: ...
