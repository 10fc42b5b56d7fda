from chidori_proto.v1 import common_pb2 as _common_pb2
from chidori_proto.v1 import runs_pb2 as _runs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StartBacktestRequest(_message.Message):
    __slots__ = ("code", "run_ids", "filter", "model", "caller_variables", "budget_usd", "terms", "baseline", "baseline_code", "scorer", "stubs", "jobs", "timeout_s", "dry_run", "rerun_steps")
    CODE_FIELD_NUMBER: _ClassVar[int]
    RUN_IDS_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CALLER_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    BUDGET_USD_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    BASELINE_CODE_FIELD_NUMBER: _ClassVar[int]
    SCORER_FIELD_NUMBER: _ClassVar[int]
    STUBS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_S_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    RERUN_STEPS_FIELD_NUMBER: _ClassVar[int]
    code: _runs_pb2.ReplayRequest
    run_ids: _containers.RepeatedScalarFieldContainer[str]
    filter: _runs_pb2.RunFilter
    model: str
    caller_variables: _containers.RepeatedScalarFieldContainer[str]
    budget_usd: float
    terms: _common_pb2.Terms
    baseline: bool
    baseline_code: _runs_pb2.ReplayRequest
    scorer: _runs_pb2.ReplayRequest
    stubs: _runs_pb2.ReplayRequest
    jobs: int
    timeout_s: int
    dry_run: bool
    rerun_steps: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, code: _Optional[_Union[_runs_pb2.ReplayRequest, _Mapping]] = ..., run_ids: _Optional[_Iterable[str]] = ..., filter: _Optional[_Union[_runs_pb2.RunFilter, _Mapping]] = ..., model: _Optional[str] = ..., caller_variables: _Optional[_Iterable[str]] = ..., budget_usd: _Optional[float] = ..., terms: _Optional[_Union[_common_pb2.Terms, _Mapping]] = ..., baseline: _Optional[bool] = ..., baseline_code: _Optional[_Union[_runs_pb2.ReplayRequest, _Mapping]] = ..., scorer: _Optional[_Union[_runs_pb2.ReplayRequest, _Mapping]] = ..., stubs: _Optional[_Union[_runs_pb2.ReplayRequest, _Mapping]] = ..., jobs: _Optional[int] = ..., timeout_s: _Optional[int] = ..., dry_run: _Optional[bool] = ..., rerun_steps: _Optional[_Iterable[str]] = ...) -> None: ...

class StartBacktestResponse(_message.Message):
    __slots__ = ("backtest", "created")
    BACKTEST_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    backtest: bytes
    created: bool
    def __init__(self, backtest: _Optional[bytes] = ..., created: _Optional[bool] = ...) -> None: ...

class GetBacktestRequest(_message.Message):
    __slots__ = ("id", "after", "wait_ms")
    ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    WAIT_MS_FIELD_NUMBER: _ClassVar[int]
    id: str
    after: int
    wait_ms: int
    def __init__(self, id: _Optional[str] = ..., after: _Optional[int] = ..., wait_ms: _Optional[int] = ...) -> None: ...

class GetBacktestResponse(_message.Message):
    __slots__ = ("backtest", "cases", "next")
    BACKTEST_FIELD_NUMBER: _ClassVar[int]
    CASES_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    backtest: bytes
    cases: _containers.RepeatedScalarFieldContainer[bytes]
    next: int
    def __init__(self, backtest: _Optional[bytes] = ..., cases: _Optional[_Iterable[bytes]] = ..., next: _Optional[int] = ...) -> None: ...

class ListBacktestsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListBacktestsResponse(_message.Message):
    __slots__ = ("backtests",)
    BACKTESTS_FIELD_NUMBER: _ClassVar[int]
    backtests: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, backtests: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ResumeBacktestRequest(_message.Message):
    __slots__ = ("id", "env")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    id: str
    env: _containers.ScalarMap[str, str]
    def __init__(self, id: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ResumeBacktestResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CancelBacktestRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class CancelBacktestResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
