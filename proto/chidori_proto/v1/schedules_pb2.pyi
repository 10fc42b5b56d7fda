from chidori_proto.v1 import runs_pb2 as _runs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Overlap(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OVERLAP_UNSPECIFIED: _ClassVar[Overlap]
    OVERLAP_WAIT: _ClassVar[Overlap]
    OVERLAP_SKIP: _ClassVar[Overlap]
    OVERLAP_ALLOW: _ClassVar[Overlap]
    OVERLAP_REPLACE: _ClassVar[Overlap]

class Missed(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MISSED_UNSPECIFIED: _ClassVar[Missed]
    MISSED_LATEST: _ClassVar[Missed]
    MISSED_ALL: _ClassVar[Missed]
    MISSED_SKIP: _ClassVar[Missed]
OVERLAP_UNSPECIFIED: Overlap
OVERLAP_WAIT: Overlap
OVERLAP_SKIP: Overlap
OVERLAP_ALLOW: Overlap
OVERLAP_REPLACE: Overlap
MISSED_UNSPECIFIED: Missed
MISSED_LATEST: Missed
MISSED_ALL: Missed
MISSED_SKIP: Missed

class ScheduleSpec(_message.Message):
    __slots__ = ("name", "cron", "time_zone", "overlap", "missed", "tick_key")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CRON_FIELD_NUMBER: _ClassVar[int]
    TIME_ZONE_FIELD_NUMBER: _ClassVar[int]
    OVERLAP_FIELD_NUMBER: _ClassVar[int]
    MISSED_FIELD_NUMBER: _ClassVar[int]
    TICK_KEY_FIELD_NUMBER: _ClassVar[int]
    name: str
    cron: str
    time_zone: str
    overlap: Overlap
    missed: Missed
    tick_key: str
    def __init__(self, name: _Optional[str] = ..., cron: _Optional[str] = ..., time_zone: _Optional[str] = ..., overlap: _Optional[_Union[Overlap, str]] = ..., missed: _Optional[_Union[Missed, str]] = ..., tick_key: _Optional[str] = ...) -> None: ...

class Schedule(_message.Message):
    __slots__ = ("spec", "agent", "paused", "pause_reason", "done_until_ms", "last_run_id", "starting_tick_ms", "skipped_tick_ms", "skip_reason", "next_tick_ms", "held_by", "overlapped_run_ids")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    PAUSE_REASON_FIELD_NUMBER: _ClassVar[int]
    DONE_UNTIL_MS_FIELD_NUMBER: _ClassVar[int]
    LAST_RUN_ID_FIELD_NUMBER: _ClassVar[int]
    STARTING_TICK_MS_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_TICK_MS_FIELD_NUMBER: _ClassVar[int]
    SKIP_REASON_FIELD_NUMBER: _ClassVar[int]
    NEXT_TICK_MS_FIELD_NUMBER: _ClassVar[int]
    HELD_BY_FIELD_NUMBER: _ClassVar[int]
    OVERLAPPED_RUN_IDS_FIELD_NUMBER: _ClassVar[int]
    spec: ScheduleSpec
    agent: str
    paused: bool
    pause_reason: str
    done_until_ms: int
    last_run_id: str
    starting_tick_ms: int
    skipped_tick_ms: int
    skip_reason: str
    next_tick_ms: int
    held_by: str
    overlapped_run_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, spec: _Optional[_Union[ScheduleSpec, _Mapping]] = ..., agent: _Optional[str] = ..., paused: _Optional[bool] = ..., pause_reason: _Optional[str] = ..., done_until_ms: _Optional[int] = ..., last_run_id: _Optional[str] = ..., starting_tick_ms: _Optional[int] = ..., skipped_tick_ms: _Optional[int] = ..., skip_reason: _Optional[str] = ..., next_tick_ms: _Optional[int] = ..., held_by: _Optional[str] = ..., overlapped_run_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class AddScheduleRequest(_message.Message):
    __slots__ = ("spec", "start", "replace")
    SPEC_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    spec: ScheduleSpec
    start: _runs_pb2.StartRequest
    replace: bool
    def __init__(self, spec: _Optional[_Union[ScheduleSpec, _Mapping]] = ..., start: _Optional[_Union[_runs_pb2.StartRequest, _Mapping]] = ..., replace: _Optional[bool] = ...) -> None: ...

class AddScheduleResponse(_message.Message):
    __slots__ = ("schedule",)
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    schedule: Schedule
    def __init__(self, schedule: _Optional[_Union[Schedule, _Mapping]] = ...) -> None: ...

class ListSchedulesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListSchedulesResponse(_message.Message):
    __slots__ = ("schedules",)
    SCHEDULES_FIELD_NUMBER: _ClassVar[int]
    schedules: _containers.RepeatedCompositeFieldContainer[Schedule]
    def __init__(self, schedules: _Optional[_Iterable[_Union[Schedule, _Mapping]]] = ...) -> None: ...

class PauseScheduleRequest(_message.Message):
    __slots__ = ("name", "paused")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    name: str
    paused: bool
    def __init__(self, name: _Optional[str] = ..., paused: _Optional[bool] = ...) -> None: ...

class PauseScheduleResponse(_message.Message):
    __slots__ = ("schedule",)
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    schedule: Schedule
    def __init__(self, schedule: _Optional[_Union[Schedule, _Mapping]] = ...) -> None: ...

class RunScheduleRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class RunScheduleResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: _runs_pb2.Run
    def __init__(self, run: _Optional[_Union[_runs_pb2.Run, _Mapping]] = ...) -> None: ...

class RemoveScheduleRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class RemoveScheduleResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
