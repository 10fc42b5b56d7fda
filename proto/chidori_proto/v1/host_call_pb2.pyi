from chidori_proto.v1 import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HelloRequest(_message.Message):
    __slots__ = ("release",)
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    release: str
    def __init__(self, release: _Optional[str] = ...) -> None: ...

class HelloResponse(_message.Message):
    __slots__ = ("release",)
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    release: str
    def __init__(self, release: _Optional[str] = ...) -> None: ...

class SessionRequest(_message.Message):
    __slots__ = ("messages", "next_frame_bytes")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    NEXT_FRAME_BYTES_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[AgentMessage]
    next_frame_bytes: int
    def __init__(self, messages: _Optional[_Iterable[_Union[AgentMessage, _Mapping]]] = ..., next_frame_bytes: _Optional[int] = ...) -> None: ...

class SessionResponse(_message.Message):
    __slots__ = ("messages",)
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    messages: _containers.RepeatedCompositeFieldContainer[DaemonMessage]
    def __init__(self, messages: _Optional[_Iterable[_Union[DaemonMessage, _Mapping]]] = ...) -> None: ...

class AgentMessage(_message.Message):
    __slots__ = ("handle", "open", "call", "completion", "cancel", "blocked", "finish", "release", "taken")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    TAKEN_FIELD_NUMBER: _ClassVar[int]
    handle: int
    open: OpenRequest
    call: Call
    completion: Completion
    cancel: Cancel
    blocked: Blocked
    finish: Finish
    release: Release
    taken: Taken
    def __init__(self, handle: _Optional[int] = ..., open: _Optional[_Union[OpenRequest, _Mapping]] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., completion: _Optional[_Union[Completion, _Mapping]] = ..., cancel: _Optional[_Union[Cancel, _Mapping]] = ..., blocked: _Optional[_Union[Blocked, _Mapping]] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ..., release: _Optional[_Union[Release, _Mapping]] = ..., taken: _Optional[_Union[Taken, _Mapping]] = ...) -> None: ...

class DaemonMessage(_message.Message):
    __slots__ = ("handle", "opened", "proceed", "outcome", "delta", "live", "closed", "stretch", "upcoming")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    OPENED_FIELD_NUMBER: _ClassVar[int]
    PROCEED_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    STRETCH_FIELD_NUMBER: _ClassVar[int]
    UPCOMING_FIELD_NUMBER: _ClassVar[int]
    handle: int
    opened: OpenResponse
    proceed: Proceed
    outcome: Outcome
    delta: CallDelta
    live: Live
    closed: Closed
    stretch: Stretch
    upcoming: Stretch
    def __init__(self, handle: _Optional[int] = ..., opened: _Optional[_Union[OpenResponse, _Mapping]] = ..., proceed: _Optional[_Union[Proceed, _Mapping]] = ..., outcome: _Optional[_Union[Outcome, _Mapping]] = ..., delta: _Optional[_Union[CallDelta, _Mapping]] = ..., live: _Optional[_Union[Live, _Mapping]] = ..., closed: _Optional[_Union[Closed, _Mapping]] = ..., stretch: _Optional[_Union[Stretch, _Mapping]] = ..., upcoming: _Optional[_Union[Stretch, _Mapping]] = ...) -> None: ...

class OpenRequest(_message.Message):
    __slots__ = ("token", "received", "script", "read_ahead", "keeps_upcoming")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    READ_AHEAD_FIELD_NUMBER: _ClassVar[int]
    KEEPS_UPCOMING_FIELD_NUMBER: _ClassVar[int]
    token: str
    received: _containers.RepeatedCompositeFieldContainer[_common_pb2.SeqRange]
    script: bool
    read_ahead: bool
    keeps_upcoming: bool
    def __init__(self, token: _Optional[str] = ..., received: _Optional[_Iterable[_Union[_common_pb2.SeqRange, _Mapping]]] = ..., script: _Optional[bool] = ..., read_ahead: _Optional[bool] = ..., keeps_upcoming: _Optional[bool] = ...) -> None: ...

class OpenResponse(_message.Message):
    __slots__ = ("run_id", "input", "seed", "lease_ttl_ms", "limits", "send_sources", "gateway_url")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_MS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    SEND_SOURCES_FIELD_NUMBER: _ClassVar[int]
    GATEWAY_URL_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    input: bytes
    seed: str
    lease_ttl_ms: int
    limits: Limits
    send_sources: bool
    gateway_url: str
    def __init__(self, run_id: _Optional[str] = ..., input: _Optional[bytes] = ..., seed: _Optional[str] = ..., lease_ttl_ms: _Optional[int] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., send_sources: _Optional[bool] = ..., gateway_url: _Optional[str] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("value_bytes", "nesting", "open_calls")
    VALUE_BYTES_FIELD_NUMBER: _ClassVar[int]
    NESTING_FIELD_NUMBER: _ClassVar[int]
    OPEN_CALLS_FIELD_NUMBER: _ClassVar[int]
    value_bytes: int
    nesting: int
    open_calls: int
    def __init__(self, value_bytes: _Optional[int] = ..., nesting: _Optional[int] = ..., open_calls: _Optional[int] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("number", "parent", "function", "args", "key", "idempotent", "started", "site", "sources", "defaults", "retry")
    class SourcesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _common_pb2.Source
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_common_pb2.Source, _Mapping]] = ...) -> None: ...
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    ARGS_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENT_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    DEFAULTS_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    number: int
    parent: int
    function: str
    args: bytes
    key: str
    idempotent: bool
    started: bool
    site: str
    sources: _containers.MessageMap[str, _common_pb2.Source]
    defaults: bytes
    retry: RetryPolicy
    def __init__(self, number: _Optional[int] = ..., parent: _Optional[int] = ..., function: _Optional[str] = ..., args: _Optional[bytes] = ..., key: _Optional[str] = ..., idempotent: _Optional[bool] = ..., started: _Optional[bool] = ..., site: _Optional[str] = ..., sources: _Optional[_Mapping[str, _common_pb2.Source]] = ..., defaults: _Optional[bytes] = ..., retry: _Optional[_Union[RetryPolicy, _Mapping]] = ...) -> None: ...

class RetryPolicy(_message.Message):
    __slots__ = ("attempts", "backoff_s", "factor", "max_backoff_s", "codes", "errors", "agent_chooses")
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    BACKOFF_S_FIELD_NUMBER: _ClassVar[int]
    FACTOR_FIELD_NUMBER: _ClassVar[int]
    MAX_BACKOFF_S_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    AGENT_CHOOSES_FIELD_NUMBER: _ClassVar[int]
    attempts: int
    backoff_s: float
    factor: float
    max_backoff_s: float
    codes: _containers.RepeatedScalarFieldContainer[int]
    errors: _containers.RepeatedScalarFieldContainer[str]
    agent_chooses: bool
    def __init__(self, attempts: _Optional[int] = ..., backoff_s: _Optional[float] = ..., factor: _Optional[float] = ..., max_backoff_s: _Optional[float] = ..., codes: _Optional[_Iterable[int]] = ..., errors: _Optional[_Iterable[str]] = ..., agent_chooses: _Optional[bool] = ...) -> None: ...

class Completion(_message.Message):
    __slots__ = ("number", "result", "failure", "keeps_result", "attempt", "permanent")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    KEEPS_RESULT_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    PERMANENT_FIELD_NUMBER: _ClassVar[int]
    number: int
    result: bytes
    failure: _common_pb2.Failure
    keeps_result: bool
    attempt: int
    permanent: bool
    def __init__(self, number: _Optional[int] = ..., result: _Optional[bytes] = ..., failure: _Optional[_Union[_common_pb2.Failure, _Mapping]] = ..., keeps_result: _Optional[bool] = ..., attempt: _Optional[int] = ..., permanent: _Optional[bool] = ...) -> None: ...

class Cancel(_message.Message):
    __slots__ = ("number",)
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    number: int
    def __init__(self, number: _Optional[int] = ...) -> None: ...

class Blocked(_message.Message):
    __slots__ = ("received", "idle")
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    IDLE_FIELD_NUMBER: _ClassVar[int]
    received: int
    idle: bool
    def __init__(self, received: _Optional[int] = ..., idle: _Optional[bool] = ...) -> None: ...

class Finish(_message.Message):
    __slots__ = ("output", "failure", "cause_seq")
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    CAUSE_SEQ_FIELD_NUMBER: _ClassVar[int]
    output: bytes
    failure: _common_pb2.Failure
    cause_seq: int
    def __init__(self, output: _Optional[bytes] = ..., failure: _Optional[_Union[_common_pb2.Failure, _Mapping]] = ..., cause_seq: _Optional[int] = ...) -> None: ...

class Release(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Proceed(_message.Message):
    __slots__ = ("number", "idempotency_key", "attempt")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    number: int
    idempotency_key: str
    attempt: int
    def __init__(self, number: _Optional[int] = ..., idempotency_key: _Optional[str] = ..., attempt: _Optional[int] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("number", "seq", "result", "failure", "as_completed", "at_ms", "seed")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    AS_COMPLETED_FIELD_NUMBER: _ClassVar[int]
    AT_MS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    number: int
    seq: int
    result: bytes
    failure: _common_pb2.Failure
    as_completed: bool
    at_ms: int
    seed: str
    def __init__(self, number: _Optional[int] = ..., seq: _Optional[int] = ..., result: _Optional[bytes] = ..., failure: _Optional[_Union[_common_pb2.Failure, _Mapping]] = ..., as_completed: _Optional[bool] = ..., at_ms: _Optional[int] = ..., seed: _Optional[str] = ...) -> None: ...

class CallDelta(_message.Message):
    __slots__ = ("number", "delta")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    number: int
    delta: _common_pb2.Delta
    def __init__(self, number: _Optional[int] = ..., delta: _Optional[_Union[_common_pb2.Delta, _Mapping]] = ...) -> None: ...

class Live(_message.Message):
    __slots__ = ("parent", "ask_first")
    PARENT_FIELD_NUMBER: _ClassVar[int]
    ASK_FIRST_FIELD_NUMBER: _ClassVar[int]
    parent: int
    ask_first: bool
    def __init__(self, parent: _Optional[int] = ..., ask_first: _Optional[bool] = ...) -> None: ...

class Stretch(_message.Message):
    __slots__ = ("after_number", "entries", "was_upcoming")
    AFTER_NUMBER_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    WAS_UPCOMING_FIELD_NUMBER: _ClassVar[int]
    after_number: int
    entries: _containers.RepeatedCompositeFieldContainer[Recorded]
    was_upcoming: bool
    def __init__(self, after_number: _Optional[int] = ..., entries: _Optional[_Iterable[_Union[Recorded, _Mapping]]] = ..., was_upcoming: _Optional[bool] = ...) -> None: ...

class Recorded(_message.Message):
    __slots__ = ("seq", "function", "key", "digest", "result", "at_ms")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    AT_MS_FIELD_NUMBER: _ClassVar[int]
    seq: int
    function: str
    key: str
    digest: str
    result: bytes
    at_ms: int
    def __init__(self, seq: _Optional[int] = ..., function: _Optional[str] = ..., key: _Optional[str] = ..., digest: _Optional[str] = ..., result: _Optional[bytes] = ..., at_ms: _Optional[int] = ...) -> None: ...

class Taken(_message.Message):
    __slots__ = ("count",)
    COUNT_FIELD_NUMBER: _ClassVar[int]
    count: int
    def __init__(self, count: _Optional[int] = ...) -> None: ...

class Closed(_message.Message):
    __slots__ = ("reason", "message", "divergence", "output", "failure", "next_token")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    NEXT_TOKEN_FIELD_NUMBER: _ClassVar[int]
    reason: _common_pb2.Reason
    message: str
    divergence: _common_pb2.Divergence
    output: bytes
    failure: _common_pb2.Failure
    next_token: str
    def __init__(self, reason: _Optional[_Union[_common_pb2.Reason, str]] = ..., message: _Optional[str] = ..., divergence: _Optional[_Union[_common_pb2.Divergence, _Mapping]] = ..., output: _Optional[bytes] = ..., failure: _Optional[_Union[_common_pb2.Failure, _Mapping]] = ..., next_token: _Optional[str] = ...) -> None: ...

class CallRequest(_message.Message):
    __slots__ = ("token", "call", "idle")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    IDLE_FIELD_NUMBER: _ClassVar[int]
    token: str
    call: Call
    idle: bool
    def __init__(self, token: _Optional[str] = ..., call: _Optional[_Union[Call, _Mapping]] = ..., idle: _Optional[bool] = ...) -> None: ...

class CallResponse(_message.Message):
    __slots__ = ("proceed", "outcome")
    PROCEED_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    proceed: Proceed
    outcome: Outcome
    def __init__(self, proceed: _Optional[_Union[Proceed, _Mapping]] = ..., outcome: _Optional[_Union[Outcome, _Mapping]] = ...) -> None: ...

class CompleteRequest(_message.Message):
    __slots__ = ("token", "completion", "idle")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_FIELD_NUMBER: _ClassVar[int]
    IDLE_FIELD_NUMBER: _ClassVar[int]
    token: str
    completion: Completion
    idle: bool
    def __init__(self, token: _Optional[str] = ..., completion: _Optional[_Union[Completion, _Mapping]] = ..., idle: _Optional[bool] = ...) -> None: ...

class CompleteResponse(_message.Message):
    __slots__ = ("outcome", "proceed")
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    PROCEED_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    proceed: Proceed
    def __init__(self, outcome: _Optional[_Union[Outcome, _Mapping]] = ..., proceed: _Optional[_Union[Proceed, _Mapping]] = ...) -> None: ...

class HeartbeatRequest(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, tokens: _Optional[_Iterable[str]] = ...) -> None: ...

class HeartbeatResponse(_message.Message):
    __slots__ = ("lost",)
    LOST_FIELD_NUMBER: _ClassVar[int]
    lost: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, lost: _Optional[_Iterable[str]] = ...) -> None: ...

class FinishRequest(_message.Message):
    __slots__ = ("token", "finish")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    FINISH_FIELD_NUMBER: _ClassVar[int]
    token: str
    finish: Finish
    def __init__(self, token: _Optional[str] = ..., finish: _Optional[_Union[Finish, _Mapping]] = ...) -> None: ...

class FinishResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
