from chidori_proto.v1 import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATUS_UNSPECIFIED: _ClassVar[Status]
    STATUS_PENDING: _ClassVar[Status]
    STATUS_RUNNING: _ClassVar[Status]
    STATUS_SLEEPING: _ClassVar[Status]
    STATUS_PAUSED: _ClassVar[Status]
    STATUS_INTERRUPTED: _ClassVar[Status]
    STATUS_DIVERGED: _ClassVar[Status]
    STATUS_COMPLETED: _ClassVar[Status]
    STATUS_FAILED: _ClassVar[Status]
    STATUS_CANCELLED: _ClassVar[Status]
STATUS_UNSPECIFIED: Status
STATUS_PENDING: Status
STATUS_RUNNING: Status
STATUS_SLEEPING: Status
STATUS_PAUSED: Status
STATUS_INTERRUPTED: Status
STATUS_DIVERGED: Status
STATUS_COMPLETED: Status
STATUS_FAILED: Status
STATUS_CANCELLED: Status

class Run(_message.Message):
    __slots__ = ("id", "agent", "status", "reason", "created_at_ms", "updated_at_ms", "model", "launched", "launch", "source_commit", "calls", "replayed_calls", "live_calls", "epoch", "owner", "spend", "waits", "failure", "divergence", "parent", "running_ms", "origin", "terms", "isolation", "served", "queue_name", "key", "priority", "pause_requested", "held_by", "version", "restarts", "restart_reason", "rerun", "labels", "cancelling", "stuck")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CREATED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    UPDATED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    LAUNCHED_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_FIELD_NUMBER: _ClassVar[int]
    SOURCE_COMMIT_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    REPLAYED_CALLS_FIELD_NUMBER: _ClassVar[int]
    LIVE_CALLS_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    SPEND_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    RUNNING_MS_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    ISOLATION_FIELD_NUMBER: _ClassVar[int]
    SERVED_FIELD_NUMBER: _ClassVar[int]
    QUEUE_NAME_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    PAUSE_REQUESTED_FIELD_NUMBER: _ClassVar[int]
    HELD_BY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    RESTARTS_FIELD_NUMBER: _ClassVar[int]
    RESTART_REASON_FIELD_NUMBER: _ClassVar[int]
    RERUN_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    CANCELLING_FIELD_NUMBER: _ClassVar[int]
    STUCK_FIELD_NUMBER: _ClassVar[int]
    id: str
    agent: str
    status: Status
    reason: str
    created_at_ms: int
    updated_at_ms: int
    model: str
    launched: bool
    launch: Launch
    source_commit: str
    calls: int
    replayed_calls: int
    live_calls: int
    epoch: int
    owner: Owner
    spend: _containers.RepeatedCompositeFieldContainer[Spend]
    waits: _containers.RepeatedCompositeFieldContainer[Wait]
    failure: _common_pb2.Failure
    divergence: _common_pb2.Divergence
    parent: Parent
    running_ms: int
    origin: Origin
    terms: _common_pb2.Terms
    isolation: _containers.RepeatedScalarFieldContainer[str]
    served: bool
    queue_name: str
    key: str
    priority: int
    pause_requested: bool
    held_by: str
    version: str
    restarts: int
    restart_reason: str
    rerun: Rerun
    labels: _containers.ScalarMap[str, str]
    cancelling: bool
    stuck: Stuck
    def __init__(self, id: _Optional[str] = ..., agent: _Optional[str] = ..., status: _Optional[_Union[Status, str]] = ..., reason: _Optional[str] = ..., created_at_ms: _Optional[int] = ..., updated_at_ms: _Optional[int] = ..., model: _Optional[str] = ..., launched: _Optional[bool] = ..., launch: _Optional[_Union[Launch, _Mapping]] = ..., source_commit: _Optional[str] = ..., calls: _Optional[int] = ..., replayed_calls: _Optional[int] = ..., live_calls: _Optional[int] = ..., epoch: _Optional[int] = ..., owner: _Optional[_Union[Owner, _Mapping]] = ..., spend: _Optional[_Iterable[_Union[Spend, _Mapping]]] = ..., waits: _Optional[_Iterable[_Union[Wait, _Mapping]]] = ..., failure: _Optional[_Union[_common_pb2.Failure, _Mapping]] = ..., divergence: _Optional[_Union[_common_pb2.Divergence, _Mapping]] = ..., parent: _Optional[_Union[Parent, _Mapping]] = ..., running_ms: _Optional[int] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., terms: _Optional[_Union[_common_pb2.Terms, _Mapping]] = ..., isolation: _Optional[_Iterable[str]] = ..., served: _Optional[bool] = ..., queue_name: _Optional[str] = ..., key: _Optional[str] = ..., priority: _Optional[int] = ..., pause_requested: _Optional[bool] = ..., held_by: _Optional[str] = ..., version: _Optional[str] = ..., restarts: _Optional[int] = ..., restart_reason: _Optional[str] = ..., rerun: _Optional[_Union[Rerun, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ..., cancelling: _Optional[bool] = ..., stuck: _Optional[_Union[Stuck, _Mapping]] = ...) -> None: ...

class Rerun(_message.Message):
    __slots__ = ("turn", "turns")
    TURN_FIELD_NUMBER: _ClassVar[int]
    TURNS_FIELD_NUMBER: _ClassVar[int]
    turn: int
    turns: int
    def __init__(self, turn: _Optional[int] = ..., turns: _Optional[int] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("run_id", "seq", "shared_calls")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    SHARED_CALLS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    seq: int
    shared_calls: int
    def __init__(self, run_id: _Optional[str] = ..., seq: _Optional[int] = ..., shared_calls: _Optional[int] = ...) -> None: ...

class Parent(_message.Message):
    __slots__ = ("run_id", "seq", "kind", "label")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    seq: int
    kind: str
    label: str
    def __init__(self, run_id: _Optional[str] = ..., seq: _Optional[int] = ..., kind: _Optional[str] = ..., label: _Optional[str] = ...) -> None: ...

class Spend(_message.Message):
    __slots__ = ("model", "requests", "usage", "cost_usd", "unpriced_requests")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    UNPRICED_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    model: str
    requests: int
    usage: _common_pb2.TokenUsage
    cost_usd: float
    unpriced_requests: int
    def __init__(self, model: _Optional[str] = ..., requests: _Optional[int] = ..., usage: _Optional[_Union[_common_pb2.TokenUsage, _Mapping]] = ..., cost_usd: _Optional[float] = ..., unpriced_requests: _Optional[int] = ...) -> None: ...

class Wait(_message.Message):
    __slots__ = ("seq", "kind", "prompt", "choices", "default_answer", "details", "deadline_at_ms", "since_at_ms", "site", "target", "run_id", "sender", "idempotency_key", "occurrence")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_ANSWER_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_AT_MS_FIELD_NUMBER: _ClassVar[int]
    SINCE_AT_MS_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    IDEMPOTENCY_KEY_FIELD_NUMBER: _ClassVar[int]
    OCCURRENCE_FIELD_NUMBER: _ClassVar[int]
    seq: int
    kind: str
    prompt: str
    choices: _containers.RepeatedScalarFieldContainer[str]
    default_answer: str
    details: str
    deadline_at_ms: int
    since_at_ms: int
    site: str
    target: str
    run_id: str
    sender: str
    idempotency_key: str
    occurrence: int
    def __init__(self, seq: _Optional[int] = ..., kind: _Optional[str] = ..., prompt: _Optional[str] = ..., choices: _Optional[_Iterable[str]] = ..., default_answer: _Optional[str] = ..., details: _Optional[str] = ..., deadline_at_ms: _Optional[int] = ..., since_at_ms: _Optional[int] = ..., site: _Optional[str] = ..., target: _Optional[str] = ..., run_id: _Optional[str] = ..., sender: _Optional[str] = ..., idempotency_key: _Optional[str] = ..., occurrence: _Optional[int] = ...) -> None: ...

class Launch(_message.Message):
    __slots__ = ("source_root", "working_folder", "python", "env_names", "entry", "ignore_rules", "search_path", "deployment", "needs")
    SOURCE_ROOT_FIELD_NUMBER: _ClassVar[int]
    WORKING_FOLDER_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    ENV_NAMES_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    IGNORE_RULES_FIELD_NUMBER: _ClassVar[int]
    SEARCH_PATH_FIELD_NUMBER: _ClassVar[int]
    DEPLOYMENT_FIELD_NUMBER: _ClassVar[int]
    NEEDS_FIELD_NUMBER: _ClassVar[int]
    source_root: str
    working_folder: str
    python: str
    env_names: _containers.RepeatedScalarFieldContainer[str]
    entry: str
    ignore_rules: str
    search_path: _containers.RepeatedScalarFieldContainer[str]
    deployment: str
    needs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, source_root: _Optional[str] = ..., working_folder: _Optional[str] = ..., python: _Optional[str] = ..., env_names: _Optional[_Iterable[str]] = ..., entry: _Optional[str] = ..., ignore_rules: _Optional[str] = ..., search_path: _Optional[_Iterable[str]] = ..., deployment: _Optional[str] = ..., needs: _Optional[_Iterable[str]] = ...) -> None: ...

class Owner(_message.Message):
    __slots__ = ("host", "pid", "working_folder", "python")
    HOST_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    WORKING_FOLDER_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    host: str
    pid: int
    working_folder: str
    python: str
    def __init__(self, host: _Optional[str] = ..., pid: _Optional[int] = ..., working_folder: _Optional[str] = ..., python: _Optional[str] = ...) -> None: ...

class StartRequest(_message.Message):
    __slots__ = ("id", "agent", "input", "model", "source", "launch", "env", "attach", "caller_variables", "lax", "retry_failed", "workspace", "terms", "queue", "version", "queue_name", "key", "priority", "delay_ms", "arguments", "traceparent", "host_folder", "real_clock", "id_is_generated", "lease_secret", "signal", "ask", "labels")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    ATTACH_FIELD_NUMBER: _ClassVar[int]
    CALLER_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    LAX_FIELD_NUMBER: _ClassVar[int]
    RETRY_FAILED_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    QUEUE_NAME_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    DELAY_MS_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    HOST_FOLDER_FIELD_NUMBER: _ClassVar[int]
    REAL_CLOCK_FIELD_NUMBER: _ClassVar[int]
    ID_IS_GENERATED_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECRET_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    ASK_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    id: str
    agent: str
    input: bytes
    model: str
    source: _common_pb2.Source
    launch: Launch
    env: _containers.ScalarMap[str, str]
    attach: Owner
    caller_variables: _containers.RepeatedScalarFieldContainer[str]
    lax: bool
    retry_failed: bool
    workspace: _containers.RepeatedCompositeFieldContainer[_common_pb2.File]
    terms: _common_pb2.Terms
    queue: bool
    version: str
    queue_name: str
    key: str
    priority: int
    delay_ms: int
    arguments: _containers.RepeatedScalarFieldContainer[str]
    traceparent: str
    host_folder: _common_pb2.HostFolder
    real_clock: bool
    id_is_generated: bool
    lease_secret: str
    signal: SignalRequest
    ask: AskRequest
    labels: _containers.ScalarMap[str, str]
    def __init__(self, id: _Optional[str] = ..., agent: _Optional[str] = ..., input: _Optional[bytes] = ..., model: _Optional[str] = ..., source: _Optional[_Union[_common_pb2.Source, _Mapping]] = ..., launch: _Optional[_Union[Launch, _Mapping]] = ..., env: _Optional[_Mapping[str, str]] = ..., attach: _Optional[_Union[Owner, _Mapping]] = ..., caller_variables: _Optional[_Iterable[str]] = ..., lax: _Optional[bool] = ..., retry_failed: _Optional[bool] = ..., workspace: _Optional[_Iterable[_Union[_common_pb2.File, _Mapping]]] = ..., terms: _Optional[_Union[_common_pb2.Terms, _Mapping]] = ..., queue: _Optional[bool] = ..., version: _Optional[str] = ..., queue_name: _Optional[str] = ..., key: _Optional[str] = ..., priority: _Optional[int] = ..., delay_ms: _Optional[int] = ..., arguments: _Optional[_Iterable[str]] = ..., traceparent: _Optional[str] = ..., host_folder: _Optional[_Union[_common_pb2.HostFolder, _Mapping]] = ..., real_clock: _Optional[bool] = ..., id_is_generated: _Optional[bool] = ..., lease_secret: _Optional[str] = ..., signal: _Optional[_Union[SignalRequest, _Mapping]] = ..., ask: _Optional[_Union[AskRequest, _Mapping]] = ..., labels: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Stuck(_message.Message):
    __slots__ = ("kind", "reason")
    KIND_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    kind: str
    reason: str
    def __init__(self, kind: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class StartResponse(_message.Message):
    __slots__ = ("run", "created", "token", "duplicate_signal", "warning")
    RUN_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_SIGNAL_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    run: Run
    created: bool
    token: str
    duplicate_signal: bool
    warning: str
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., created: _Optional[bool] = ..., token: _Optional[str] = ..., duplicate_signal: _Optional[bool] = ..., warning: _Optional[str] = ...) -> None: ...

class AcquireRequest(_message.Message):
    __slots__ = ("run_id", "owner", "replay", "lax", "exact")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    LAX_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    owner: Owner
    replay: bool
    lax: bool
    exact: bool
    def __init__(self, run_id: _Optional[str] = ..., owner: _Optional[_Union[Owner, _Mapping]] = ..., replay: _Optional[bool] = ..., lax: _Optional[bool] = ..., exact: _Optional[bool] = ...) -> None: ...

class AcquireResponse(_message.Message):
    __slots__ = ("token",)
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    token: str
    def __init__(self, token: _Optional[str] = ...) -> None: ...

class GetRequest(_message.Message):
    __slots__ = ("run_id",)
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    def __init__(self, run_id: _Optional[str] = ...) -> None: ...

class GetResponse(_message.Message):
    __slots__ = ("run", "input", "output", "warnings", "next_position", "leases", "unread_signals", "changed_files", "differed_turns", "failed_seq", "reworded_calls")
    RUN_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    NEXT_POSITION_FIELD_NUMBER: _ClassVar[int]
    LEASES_FIELD_NUMBER: _ClassVar[int]
    UNREAD_SIGNALS_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FILES_FIELD_NUMBER: _ClassVar[int]
    DIFFERED_TURNS_FIELD_NUMBER: _ClassVar[int]
    FAILED_SEQ_FIELD_NUMBER: _ClassVar[int]
    REWORDED_CALLS_FIELD_NUMBER: _ClassVar[int]
    run: Run
    input: bytes
    output: bytes
    warnings: _containers.RepeatedCompositeFieldContainer[RunWarning]
    next_position: int
    leases: _containers.RepeatedCompositeFieldContainer[LeaseGrant]
    unread_signals: _containers.RepeatedCompositeFieldContainer[UnreadSignal]
    changed_files: ChangedFiles
    differed_turns: int
    failed_seq: int
    reworded_calls: int
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., input: _Optional[bytes] = ..., output: _Optional[bytes] = ..., warnings: _Optional[_Iterable[_Union[RunWarning, _Mapping]]] = ..., next_position: _Optional[int] = ..., leases: _Optional[_Iterable[_Union[LeaseGrant, _Mapping]]] = ..., unread_signals: _Optional[_Iterable[_Union[UnreadSignal, _Mapping]]] = ..., changed_files: _Optional[_Union[ChangedFiles, _Mapping]] = ..., differed_turns: _Optional[int] = ..., failed_seq: _Optional[int] = ..., reworded_calls: _Optional[int] = ...) -> None: ...

class ChangedFiles(_message.Message):
    __slots__ = ("count", "paths")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    PATHS_FIELD_NUMBER: _ClassVar[int]
    count: int
    paths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, count: _Optional[int] = ..., paths: _Optional[_Iterable[str]] = ...) -> None: ...

class UnreadSignal(_message.Message):
    __slots__ = ("name", "payload", "sender", "at_ms")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    AT_MS_FIELD_NUMBER: _ClassVar[int]
    name: str
    payload: bytes
    sender: str
    at_ms: int
    def __init__(self, name: _Optional[str] = ..., payload: _Optional[bytes] = ..., sender: _Optional[str] = ..., at_ms: _Optional[int] = ...) -> None: ...

class CompleteIdRequest(_message.Message):
    __slots__ = ("prefix",)
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    prefix: str
    def __init__(self, prefix: _Optional[str] = ...) -> None: ...

class CompleteIdResponse(_message.Message):
    __slots__ = ("run_id",)
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    def __init__(self, run_id: _Optional[str] = ...) -> None: ...

class LeaseGrant(_message.Message):
    __slots__ = ("epoch", "at_ms", "after_crash")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    AT_MS_FIELD_NUMBER: _ClassVar[int]
    AFTER_CRASH_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    at_ms: int
    after_crash: bool
    def __init__(self, epoch: _Optional[int] = ..., at_ms: _Optional[int] = ..., after_crash: _Optional[bool] = ...) -> None: ...

class RunWarning(_message.Message):
    __slots__ = ("seq", "message", "site")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    seq: int
    message: str
    site: str
    def __init__(self, seq: _Optional[int] = ..., message: _Optional[str] = ..., site: _Optional[str] = ...) -> None: ...

class RunFilter(_message.Message):
    __slots__ = ("labels", "agent", "created_since_ms", "statuses")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    LABELS_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    CREATED_SINCE_MS_FIELD_NUMBER: _ClassVar[int]
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.ScalarMap[str, str]
    agent: str
    created_since_ms: int
    statuses: _containers.RepeatedScalarFieldContainer[Status]
    def __init__(self, labels: _Optional[_Mapping[str, str]] = ..., agent: _Optional[str] = ..., created_since_ms: _Optional[int] = ..., statuses: _Optional[_Iterable[_Union[Status, str]]] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("statuses", "page_size", "page_token", "waiting_for_person", "filter", "with_children")
    STATUSES_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_PERSON_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    WITH_CHILDREN_FIELD_NUMBER: _ClassVar[int]
    statuses: _containers.RepeatedScalarFieldContainer[Status]
    page_size: int
    page_token: int
    waiting_for_person: bool
    filter: RunFilter
    with_children: bool
    def __init__(self, statuses: _Optional[_Iterable[_Union[Status, str]]] = ..., page_size: _Optional[int] = ..., page_token: _Optional[int] = ..., waiting_for_person: _Optional[bool] = ..., filter: _Optional[_Union[RunFilter, _Mapping]] = ..., with_children: _Optional[bool] = ...) -> None: ...

class ListResponse(_message.Message):
    __slots__ = ("runs", "next_page_token")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedCompositeFieldContainer[Run]
    next_page_token: int
    def __init__(self, runs: _Optional[_Iterable[_Union[Run, _Mapping]]] = ..., next_page_token: _Optional[int] = ...) -> None: ...

class ResumeRequest(_message.Message):
    __slots__ = ("run_id", "source", "allow_source_change", "retry_failed", "lax", "env", "caller_variables", "terms", "python", "ignore_rules")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    ALLOW_SOURCE_CHANGE_FIELD_NUMBER: _ClassVar[int]
    RETRY_FAILED_FIELD_NUMBER: _ClassVar[int]
    LAX_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    CALLER_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    PYTHON_FIELD_NUMBER: _ClassVar[int]
    IGNORE_RULES_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    source: _common_pb2.Source
    allow_source_change: bool
    retry_failed: bool
    lax: bool
    env: _containers.ScalarMap[str, str]
    caller_variables: _containers.RepeatedScalarFieldContainer[str]
    terms: _common_pb2.Terms
    python: str
    ignore_rules: str
    def __init__(self, run_id: _Optional[str] = ..., source: _Optional[_Union[_common_pb2.Source, _Mapping]] = ..., allow_source_change: _Optional[bool] = ..., retry_failed: _Optional[bool] = ..., lax: _Optional[bool] = ..., env: _Optional[_Mapping[str, str]] = ..., caller_variables: _Optional[_Iterable[str]] = ..., terms: _Optional[_Union[_common_pb2.Terms, _Mapping]] = ..., python: _Optional[str] = ..., ignore_rules: _Optional[str] = ...) -> None: ...

class ResumeResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: Run
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ...) -> None: ...

class AnswerRequest(_message.Message):
    __slots__ = ("run_id", "seq", "answer", "occurrence", "since_at_ms")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    OCCURRENCE_FIELD_NUMBER: _ClassVar[int]
    SINCE_AT_MS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    seq: int
    answer: str
    occurrence: int
    since_at_ms: int
    def __init__(self, run_id: _Optional[str] = ..., seq: _Optional[int] = ..., answer: _Optional[str] = ..., occurrence: _Optional[int] = ..., since_at_ms: _Optional[int] = ...) -> None: ...

class AnswerResponse(_message.Message):
    __slots__ = ("run", "seq")
    RUN_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    run: Run
    seq: int
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., seq: _Optional[int] = ...) -> None: ...

class ResolveRequest(_message.Message):
    __slots__ = ("run_id", "seq", "result", "retry", "fail", "occurrence", "since_at_ms")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    FAIL_FIELD_NUMBER: _ClassVar[int]
    OCCURRENCE_FIELD_NUMBER: _ClassVar[int]
    SINCE_AT_MS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    seq: int
    result: bytes
    retry: bool
    fail: str
    occurrence: int
    since_at_ms: int
    def __init__(self, run_id: _Optional[str] = ..., seq: _Optional[int] = ..., result: _Optional[bytes] = ..., retry: _Optional[bool] = ..., fail: _Optional[str] = ..., occurrence: _Optional[int] = ..., since_at_ms: _Optional[int] = ...) -> None: ...

class ResolveResponse(_message.Message):
    __slots__ = ("run", "seq")
    RUN_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    run: Run
    seq: int
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., seq: _Optional[int] = ...) -> None: ...

class ApproveRequest(_message.Message):
    __slots__ = ("run_id", "seq", "deny", "reason", "always", "by", "occurrence", "since_at_ms")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    DENY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ALWAYS_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    OCCURRENCE_FIELD_NUMBER: _ClassVar[int]
    SINCE_AT_MS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    seq: int
    deny: bool
    reason: str
    always: bool
    by: str
    occurrence: int
    since_at_ms: int
    def __init__(self, run_id: _Optional[str] = ..., seq: _Optional[int] = ..., deny: _Optional[bool] = ..., reason: _Optional[str] = ..., always: _Optional[bool] = ..., by: _Optional[str] = ..., occurrence: _Optional[int] = ..., since_at_ms: _Optional[int] = ...) -> None: ...

class ApproveResponse(_message.Message):
    __slots__ = ("run", "seq")
    RUN_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    run: Run
    seq: int
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., seq: _Optional[int] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("run_id", "force")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    force: bool
    def __init__(self, run_id: _Optional[str] = ..., force: _Optional[bool] = ...) -> None: ...

class CancelResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: Run
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ...) -> None: ...

class PauseRequest(_message.Message):
    __slots__ = ("run_id",)
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    def __init__(self, run_id: _Optional[str] = ...) -> None: ...

class PauseResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: Run
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ...) -> None: ...

class DeleteRequest(_message.Message):
    __slots__ = ("run_id", "filter", "force", "dry_run", "compact")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    FILTER_FIELD_NUMBER: _ClassVar[int]
    FORCE_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    COMPACT_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    filter: RunFilter
    force: bool
    dry_run: bool
    compact: bool
    def __init__(self, run_id: _Optional[str] = ..., filter: _Optional[_Union[RunFilter, _Mapping]] = ..., force: _Optional[bool] = ..., dry_run: _Optional[bool] = ..., compact: _Optional[bool] = ...) -> None: ...

class DeleteResponse(_message.Message):
    __slots__ = ("deleted", "kept", "cancelled", "memory", "shared_memory", "problems", "schedules")
    class KeptEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    DELETED_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    SHARED_MEMORY_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    SCHEDULES_FIELD_NUMBER: _ClassVar[int]
    deleted: _containers.RepeatedScalarFieldContainer[str]
    kept: _containers.ScalarMap[str, str]
    cancelled: _containers.RepeatedScalarFieldContainer[str]
    memory: _containers.RepeatedCompositeFieldContainer[MemoryKey]
    shared_memory: _containers.RepeatedCompositeFieldContainer[MemoryKey]
    problems: _containers.RepeatedScalarFieldContainer[str]
    schedules: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, deleted: _Optional[_Iterable[str]] = ..., kept: _Optional[_Mapping[str, str]] = ..., cancelled: _Optional[_Iterable[str]] = ..., memory: _Optional[_Iterable[_Union[MemoryKey, _Mapping]]] = ..., shared_memory: _Optional[_Iterable[_Union[MemoryKey, _Mapping]]] = ..., problems: _Optional[_Iterable[str]] = ..., schedules: _Optional[_Iterable[str]] = ...) -> None: ...

class MemoryKey(_message.Message):
    __slots__ = ("namespace", "key")
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    key: str
    def __init__(self, namespace: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...

class ReadOutputRequest(_message.Message):
    __slots__ = ("run_id", "offset", "stdout")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    offset: int
    stdout: bool
    def __init__(self, run_id: _Optional[str] = ..., offset: _Optional[int] = ..., stdout: _Optional[bool] = ...) -> None: ...

class ReadOutputResponse(_message.Message):
    __slots__ = ("data", "size")
    DATA_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    size: int
    def __init__(self, data: _Optional[bytes] = ..., size: _Optional[int] = ...) -> None: ...

class UploadRequest(_message.Message):
    __slots__ = ("contents", "env")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    contents: _containers.RepeatedScalarFieldContainer[bytes]
    env: _containers.ScalarMap[str, str]
    def __init__(self, contents: _Optional[_Iterable[bytes]] = ..., env: _Optional[_Mapping[str, str]] = ...) -> None: ...

class UploadResponse(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class StatsRequest(_message.Message):
    __slots__ = ("filter",)
    FILTER_FIELD_NUMBER: _ClassVar[int]
    filter: RunFilter
    def __init__(self, filter: _Optional[_Union[RunFilter, _Mapping]] = ...) -> None: ...

class StatsResponse(_message.Message):
    __slots__ = ("runs", "calls", "spend")
    class RunsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    RUNS_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    SPEND_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.ScalarMap[str, int]
    calls: int
    spend: _containers.RepeatedCompositeFieldContainer[Spend]
    def __init__(self, runs: _Optional[_Mapping[str, int]] = ..., calls: _Optional[int] = ..., spend: _Optional[_Iterable[_Union[Spend, _Mapping]]] = ...) -> None: ...

class ForkRequest(_message.Message):
    __slots__ = ("run_id", "at_seq", "id", "source", "launch", "model", "result", "reuse", "env", "caller_variables", "at_end", "terms", "or_earlier")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    AT_SEQ_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    REUSE_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    CALLER_VARIABLES_FIELD_NUMBER: _ClassVar[int]
    AT_END_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    OR_EARLIER_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    at_seq: int
    id: str
    source: _common_pb2.Source
    launch: Launch
    model: str
    result: bytes
    reuse: bool
    env: _containers.ScalarMap[str, str]
    caller_variables: _containers.RepeatedScalarFieldContainer[str]
    at_end: bool
    terms: _common_pb2.Terms
    or_earlier: bool
    def __init__(self, run_id: _Optional[str] = ..., at_seq: _Optional[int] = ..., id: _Optional[str] = ..., source: _Optional[_Union[_common_pb2.Source, _Mapping]] = ..., launch: _Optional[_Union[Launch, _Mapping]] = ..., model: _Optional[str] = ..., result: _Optional[bytes] = ..., reuse: _Optional[bool] = ..., env: _Optional[_Mapping[str, str]] = ..., caller_variables: _Optional[_Iterable[str]] = ..., at_end: _Optional[bool] = ..., terms: _Optional[_Union[_common_pb2.Terms, _Mapping]] = ..., or_earlier: _Optional[bool] = ...) -> None: ...

class ForkResponse(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: Run
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ...) -> None: ...

class ReplayRequest(_message.Message):
    __slots__ = ("run_id", "source", "launch", "env", "lax", "exact", "no_isolate", "calls_only", "host_folder", "has_workspace", "workspace", "arguments")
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
    ENV_FIELD_NUMBER: _ClassVar[int]
    LAX_FIELD_NUMBER: _ClassVar[int]
    EXACT_FIELD_NUMBER: _ClassVar[int]
    NO_ISOLATE_FIELD_NUMBER: _ClassVar[int]
    CALLS_ONLY_FIELD_NUMBER: _ClassVar[int]
    HOST_FOLDER_FIELD_NUMBER: _ClassVar[int]
    HAS_WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    source: _common_pb2.Source
    launch: Launch
    env: _containers.ScalarMap[str, str]
    lax: bool
    exact: bool
    no_isolate: bool
    calls_only: bool
    host_folder: _common_pb2.HostFolder
    has_workspace: bool
    workspace: _containers.RepeatedCompositeFieldContainer[_common_pb2.File]
    arguments: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, run_id: _Optional[str] = ..., source: _Optional[_Union[_common_pb2.Source, _Mapping]] = ..., launch: _Optional[_Union[Launch, _Mapping]] = ..., env: _Optional[_Mapping[str, str]] = ..., lax: _Optional[bool] = ..., exact: _Optional[bool] = ..., no_isolate: _Optional[bool] = ..., calls_only: _Optional[bool] = ..., host_folder: _Optional[_Union[_common_pb2.HostFolder, _Mapping]] = ..., has_workspace: _Optional[bool] = ..., workspace: _Optional[_Iterable[_Union[_common_pb2.File, _Mapping]]] = ..., arguments: _Optional[_Iterable[str]] = ...) -> None: ...

class ReplayResponse(_message.Message):
    __slots__ = ("divergence", "error", "printed", "marks")
    class MarksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    DIVERGENCE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PRINTED_FIELD_NUMBER: _ClassVar[int]
    MARKS_FIELD_NUMBER: _ClassVar[int]
    divergence: _common_pb2.Divergence
    error: str
    printed: str
    marks: _containers.ScalarMap[str, int]
    def __init__(self, divergence: _Optional[_Union[_common_pb2.Divergence, _Mapping]] = ..., error: _Optional[str] = ..., printed: _Optional[str] = ..., marks: _Optional[_Mapping[str, int]] = ...) -> None: ...

class FilePiece(_message.Message):
    __slots__ = ("name", "data")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class ExportRequest(_message.Message):
    __slots__ = ("run_id", "env", "verbatim", "git_commit", "git_paths")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class GitPathsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    VERBATIM_FIELD_NUMBER: _ClassVar[int]
    GIT_COMMIT_FIELD_NUMBER: _ClassVar[int]
    GIT_PATHS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    env: _containers.ScalarMap[str, str]
    verbatim: bool
    git_commit: str
    git_paths: _containers.ScalarMap[str, str]
    def __init__(self, run_id: _Optional[str] = ..., env: _Optional[_Mapping[str, str]] = ..., verbatim: _Optional[bool] = ..., git_commit: _Optional[str] = ..., git_paths: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ExportResponse(_message.Message):
    __slots__ = ("piece", "replaced")
    PIECE_FIELD_NUMBER: _ClassVar[int]
    REPLACED_FIELD_NUMBER: _ClassVar[int]
    piece: FilePiece
    replaced: _containers.RepeatedCompositeFieldContainer[ReplacedSecret]
    def __init__(self, piece: _Optional[_Union[FilePiece, _Mapping]] = ..., replaced: _Optional[_Iterable[_Union[ReplacedSecret, _Mapping]]] = ...) -> None: ...

class ReplacedSecret(_message.Message):
    __slots__ = ("name", "kind", "where")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: str
    where: str
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[str] = ..., where: _Optional[str] = ...) -> None: ...

class ImportRequest(_message.Message):
    __slots__ = ("piece", "id", "for_backtest")
    PIECE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    FOR_BACKTEST_FIELD_NUMBER: _ClassVar[int]
    piece: FilePiece
    id: str
    for_backtest: bool
    def __init__(self, piece: _Optional[_Union[FilePiece, _Mapping]] = ..., id: _Optional[str] = ..., for_backtest: _Optional[bool] = ...) -> None: ...

class ImportResponse(_message.Message):
    __slots__ = ("run", "entry", "source", "child_source", "workspace_path", "working_folder", "source_root")
    class SourceEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ChildSourceEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    RUN_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CHILD_SOURCE_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_PATH_FIELD_NUMBER: _ClassVar[int]
    WORKING_FOLDER_FIELD_NUMBER: _ClassVar[int]
    SOURCE_ROOT_FIELD_NUMBER: _ClassVar[int]
    run: Run
    entry: str
    source: _containers.ScalarMap[str, str]
    child_source: _containers.ScalarMap[str, str]
    workspace_path: str
    working_folder: str
    source_root: str
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., entry: _Optional[str] = ..., source: _Optional[_Mapping[str, str]] = ..., child_source: _Optional[_Mapping[str, str]] = ..., workspace_path: _Optional[str] = ..., working_folder: _Optional[str] = ..., source_root: _Optional[str] = ...) -> None: ...

class CheckPolicyRequest(_message.Message):
    __slots__ = ("terms", "run_id")
    TERMS_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    terms: _common_pb2.Terms
    run_id: str
    def __init__(self, terms: _Optional[_Union[_common_pb2.Terms, _Mapping]] = ..., run_id: _Optional[str] = ...) -> None: ...

class CheckPolicyResponse(_message.Message):
    __slots__ = ("seq", "target", "label", "decision", "reason", "rule")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    DECISION_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    seq: int
    target: str
    label: str
    decision: str
    reason: str
    rule: str
    def __init__(self, seq: _Optional[int] = ..., target: _Optional[str] = ..., label: _Optional[str] = ..., decision: _Optional[str] = ..., reason: _Optional[str] = ..., rule: _Optional[str] = ...) -> None: ...

class SignalRequest(_message.Message):
    __slots__ = ("run_id", "name", "payload", "key", "sender")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    name: str
    payload: bytes
    key: str
    sender: str
    def __init__(self, run_id: _Optional[str] = ..., name: _Optional[str] = ..., payload: _Optional[bytes] = ..., key: _Optional[str] = ..., sender: _Optional[str] = ...) -> None: ...

class SignalResponse(_message.Message):
    __slots__ = ("run", "duplicate")
    RUN_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    run: Run
    duplicate: bool
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., duplicate: _Optional[bool] = ...) -> None: ...

class AskRequest(_message.Message):
    __slots__ = ("run_id", "name", "payload", "key", "sender", "timeout_ms")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    name: str
    payload: bytes
    key: str
    sender: str
    timeout_ms: int
    def __init__(self, run_id: _Optional[str] = ..., name: _Optional[str] = ..., payload: _Optional[bytes] = ..., key: _Optional[str] = ..., sender: _Optional[str] = ..., timeout_ms: _Optional[int] = ...) -> None: ...

class AskResponse(_message.Message):
    __slots__ = ("run", "reply", "duplicate")
    RUN_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    DUPLICATE_FIELD_NUMBER: _ClassVar[int]
    run: Run
    reply: bytes
    duplicate: bool
    def __init__(self, run: _Optional[_Union[Run, _Mapping]] = ..., reply: _Optional[bytes] = ..., duplicate: _Optional[bool] = ...) -> None: ...

class ServeRequest(_message.Message):
    __slots__ = ("agents", "version", "owner", "room")
    AGENTS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    ROOM_FIELD_NUMBER: _ClassVar[int]
    agents: _containers.RepeatedScalarFieldContainer[str]
    version: str
    owner: Owner
    room: int
    def __init__(self, agents: _Optional[_Iterable[str]] = ..., version: _Optional[str] = ..., owner: _Optional[_Union[Owner, _Mapping]] = ..., room: _Optional[int] = ...) -> None: ...

class ServeResponse(_message.Message):
    __slots__ = ("run_id", "agent", "token")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    agent: str
    token: str
    def __init__(self, run_id: _Optional[str] = ..., agent: _Optional[str] = ..., token: _Optional[str] = ...) -> None: ...
