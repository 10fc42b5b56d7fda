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

class Deployment(_message.Message):
    __slots__ = ("name", "entry", "source_id", "deployed_at_ms", "terms", "model", "queue_name", "env_names", "missing_env_names")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    SOURCE_ID_FIELD_NUMBER: _ClassVar[int]
    DEPLOYED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    QUEUE_NAME_FIELD_NUMBER: _ClassVar[int]
    ENV_NAMES_FIELD_NUMBER: _ClassVar[int]
    MISSING_ENV_NAMES_FIELD_NUMBER: _ClassVar[int]
    name: str
    entry: str
    source_id: str
    deployed_at_ms: int
    terms: _common_pb2.Terms
    model: str
    queue_name: str
    env_names: _containers.RepeatedScalarFieldContainer[str]
    missing_env_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., entry: _Optional[str] = ..., source_id: _Optional[str] = ..., deployed_at_ms: _Optional[int] = ..., terms: _Optional[_Union[_common_pb2.Terms, _Mapping]] = ..., model: _Optional[str] = ..., queue_name: _Optional[str] = ..., env_names: _Optional[_Iterable[str]] = ..., missing_env_names: _Optional[_Iterable[str]] = ...) -> None: ...

class DeployRequest(_message.Message):
    __slots__ = ("name", "start")
    NAME_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    name: str
    start: _runs_pb2.StartRequest
    def __init__(self, name: _Optional[str] = ..., start: _Optional[_Union[_runs_pb2.StartRequest, _Mapping]] = ...) -> None: ...

class DeployResponse(_message.Message):
    __slots__ = ("deployment", "changed", "workers")
    DEPLOYMENT_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FIELD_NUMBER: _ClassVar[int]
    WORKERS_FIELD_NUMBER: _ClassVar[int]
    deployment: Deployment
    changed: bool
    workers: int
    def __init__(self, deployment: _Optional[_Union[Deployment, _Mapping]] = ..., changed: _Optional[bool] = ..., workers: _Optional[int] = ...) -> None: ...

class ListDeploymentsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListDeploymentsResponse(_message.Message):
    __slots__ = ("deployments",)
    DEPLOYMENTS_FIELD_NUMBER: _ClassVar[int]
    deployments: _containers.RepeatedCompositeFieldContainer[Deployment]
    def __init__(self, deployments: _Optional[_Iterable[_Union[Deployment, _Mapping]]] = ...) -> None: ...

class RemoveDeploymentRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class RemoveDeploymentResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
