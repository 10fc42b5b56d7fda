from chidori_proto.v1 import common_pb2 as _common_pb2
from chidori_proto.v1 import runs_pb2 as _runs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DrillRequest(_message.Message):
    __slots__ = ("replay", "sample", "seed", "repeats", "jobs", "skip")
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    REPEATS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    SKIP_FIELD_NUMBER: _ClassVar[int]
    replay: _runs_pb2.ReplayRequest
    sample: int
    seed: int
    repeats: int
    jobs: int
    skip: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, replay: _Optional[_Union[_runs_pb2.ReplayRequest, _Mapping]] = ..., sample: _Optional[int] = ..., seed: _Optional[int] = ..., repeats: _Optional[int] = ..., jobs: _Optional[int] = ..., skip: _Optional[_Iterable[str]] = ...) -> None: ...

class DrillResponse(_message.Message):
    __slots__ = ("positions", "faults", "waits", "notes", "seed", "processes", "error")
    POSITIONS_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    positions: _containers.RepeatedCompositeFieldContainer[DrillPosition]
    faults: _containers.RepeatedCompositeFieldContainer[DrillFault]
    waits: _containers.RepeatedCompositeFieldContainer[DrillWait]
    notes: _containers.RepeatedScalarFieldContainer[str]
    seed: int
    processes: int
    error: str
    def __init__(self, positions: _Optional[_Iterable[_Union[DrillPosition, _Mapping]]] = ..., faults: _Optional[_Iterable[_Union[DrillFault, _Mapping]]] = ..., waits: _Optional[_Iterable[_Union[DrillWait, _Mapping]]] = ..., notes: _Optional[_Iterable[str]] = ..., seed: _Optional[int] = ..., processes: _Optional[int] = ..., error: _Optional[str] = ...) -> None: ...

class DrillCall(_message.Message):
    __slots__ = ("seq", "description", "site")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    seq: int
    description: str
    site: str
    def __init__(self, seq: _Optional[int] = ..., description: _Optional[str] = ..., site: _Optional[str] = ...) -> None: ...

class DrillPosition(_message.Message):
    __slots__ = ("after", "verdict")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    after: DrillCall
    verdict: str
    def __init__(self, after: _Optional[_Union[DrillCall, _Mapping]] = ..., verdict: _Optional[str] = ...) -> None: ...

class DrillFault(_message.Message):
    __slots__ = ("cause", "after", "site", "explanation", "divergence", "symptom", "printed")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    SYMPTOM_FIELD_NUMBER: _ClassVar[int]
    PRINTED_FIELD_NUMBER: _ClassVar[int]
    cause: str
    after: DrillCall
    site: str
    explanation: str
    divergence: _common_pb2.Divergence
    symptom: str
    printed: str
    def __init__(self, cause: _Optional[str] = ..., after: _Optional[_Union[DrillCall, _Mapping]] = ..., site: _Optional[str] = ..., explanation: _Optional[str] = ..., divergence: _Optional[_Union[_common_pb2.Divergence, _Mapping]] = ..., symptom: _Optional[str] = ..., printed: _Optional[str] = ...) -> None: ...

class DrillWait(_message.Message):
    __slots__ = ("during", "reason")
    DURING_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    during: DrillCall
    reason: str
    def __init__(self, during: _Optional[_Union[DrillCall, _Mapping]] = ..., reason: _Optional[str] = ...) -> None: ...
