from chidori_proto.v1 import common_pb2 as _common_pb2
from chidori_proto.v1 import runs_pb2 as _runs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Variant(_message.Message):
    __slots__ = ("label", "source", "input", "files")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    label: str
    source: str
    input: bytes
    files: _common_pb2.Source
    def __init__(self, label: _Optional[str] = ..., source: _Optional[str] = ..., input: _Optional[bytes] = ..., files: _Optional[_Union[_common_pb2.Source, _Mapping]] = ...) -> None: ...

class FanOutRequest(_message.Message):
    __slots__ = ("token", "variants", "concurrency", "number", "parent")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    VARIANTS_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    token: str
    variants: _containers.RepeatedCompositeFieldContainer[Variant]
    concurrency: int
    number: int
    parent: int
    def __init__(self, token: _Optional[str] = ..., variants: _Optional[_Iterable[_Union[Variant, _Mapping]]] = ..., concurrency: _Optional[int] = ..., number: _Optional[int] = ..., parent: _Optional[int] = ...) -> None: ...

class FanOutResponse(_message.Message):
    __slots__ = ("seq", "outcomes", "failure")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    seq: int
    outcomes: _containers.RepeatedCompositeFieldContainer[BranchOutcome]
    failure: _common_pb2.Failure
    def __init__(self, seq: _Optional[int] = ..., outcomes: _Optional[_Iterable[_Union[BranchOutcome, _Mapping]]] = ..., failure: _Optional[_Union[_common_pb2.Failure, _Mapping]] = ...) -> None: ...

class BranchOutcome(_message.Message):
    __slots__ = ("label", "branch_id", "status", "output", "pending_prompt", "error")
    LABEL_FIELD_NUMBER: _ClassVar[int]
    BRANCH_ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    PENDING_PROMPT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    label: str
    branch_id: str
    status: str
    output: bytes
    pending_prompt: str
    error: str
    def __init__(self, label: _Optional[str] = ..., branch_id: _Optional[str] = ..., status: _Optional[str] = ..., output: _Optional[bytes] = ..., pending_prompt: _Optional[str] = ..., error: _Optional[str] = ...) -> None: ...

class ListBranchesRequest(_message.Message):
    __slots__ = ("run_id",)
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    def __init__(self, run_id: _Optional[str] = ...) -> None: ...

class ListBranchesResponse(_message.Message):
    __slots__ = ("branches",)
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    branches: _containers.RepeatedCompositeFieldContainer[BranchState]
    def __init__(self, branches: _Optional[_Iterable[_Union[BranchState, _Mapping]]] = ...) -> None: ...

class BranchState(_message.Message):
    __slots__ = ("branch_id", "seqs", "attempts", "edited")
    BRANCH_ID_FIELD_NUMBER: _ClassVar[int]
    SEQS_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    EDITED_FIELD_NUMBER: _ClassVar[int]
    branch_id: str
    seqs: _common_pb2.SeqRange
    attempts: _containers.RepeatedCompositeFieldContainer[_runs_pb2.Run]
    edited: bool
    def __init__(self, branch_id: _Optional[str] = ..., seqs: _Optional[_Union[_common_pb2.SeqRange, _Mapping]] = ..., attempts: _Optional[_Iterable[_Union[_runs_pb2.Run, _Mapping]]] = ..., edited: _Optional[bool] = ...) -> None: ...

class GetSourceRequest(_message.Message):
    __slots__ = ("run_id", "branch", "to_resume")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    TO_RESUME_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    branch: str
    to_resume: bool
    def __init__(self, run_id: _Optional[str] = ..., branch: _Optional[str] = ..., to_resume: _Optional[bool] = ...) -> None: ...

class GetSourceResponse(_message.Message):
    __slots__ = ("source", "run")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    source: _common_pb2.Source
    run: _runs_pb2.Run
    def __init__(self, source: _Optional[_Union[_common_pb2.Source, _Mapping]] = ..., run: _Optional[_Union[_runs_pb2.Run, _Mapping]] = ...) -> None: ...

class PutSourceRequest(_message.Message):
    __slots__ = ("run_id", "branch", "source")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    branch: str
    source: _common_pb2.Source
    def __init__(self, run_id: _Optional[str] = ..., branch: _Optional[str] = ..., source: _Optional[_Union[_common_pb2.Source, _Mapping]] = ...) -> None: ...

class PutSourceResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Conditions(_message.Message):
    __slots__ = ("model", "env", "caller_variables", "terms")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    CALLER_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    model: str
    env: _containers.ScalarMap[str, str]
    caller_variables: _containers.RepeatedScalarFieldContainer[str]
    terms: _common_pb2.Terms
    def __init__(self, model: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ..., caller_variables: _Optional[_Iterable[str]] = ..., terms: _Optional[_Union[_common_pb2.Terms, _Mapping]] = ...) -> None: ...

class ResumeBranchRequest(_message.Message):
    __slots__ = ("run_id", "branch", "value", "seq", "conditions", "occurrence")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    CONDITIONS_FIELD_NUMBER: _ClassVar[int]
    OCCURRENCE_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    branch: str
    value: str
    seq: int
    conditions: Conditions
    occurrence: int
    def __init__(self, run_id: _Optional[str] = ..., branch: _Optional[str] = ..., value: _Optional[str] = ..., seq: _Optional[int] = ..., conditions: _Optional[_Union[Conditions, _Mapping]] = ..., occurrence: _Optional[int] = ...) -> None: ...

class ResumeBranchResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: _runs_pb2.Run
    def __init__(self, run: _Optional[_Union[_runs_pb2.Run, _Mapping]] = ...) -> None: ...

class RerunRequest(_message.Message):
    __slots__ = ("run_id", "branch", "source", "source_root", "conditions")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    BRANCH_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_ROOT_FIELD_NUMBER: _ClassVar[int]
    CONDITIONS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    branch: str
    source: _common_pb2.Source
    source_root: str
    conditions: Conditions
    def __init__(self, run_id: _Optional[str] = ..., branch: _Optional[str] = ..., source: _Optional[_Union[_common_pb2.Source, _Mapping]] = ..., source_root: _Optional[str] = ..., conditions: _Optional[_Union[Conditions, _Mapping]] = ...) -> None: ...

class RerunResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: _runs_pb2.Run
    def __init__(self, run: _Optional[_Union[_runs_pb2.Run, _Mapping]] = ...) -> None: ...
