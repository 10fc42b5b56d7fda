from chidori_proto.v1 import common_pb2 as _common_pb2
from chidori_proto.v1 import runs_pb2 as _runs_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Record(_message.Message):
    __slots__ = ("seq", "parent_seq", "function", "key", "args", "result", "failure", "state", "began_at_ms", "duration_ms", "usage", "cost_usd", "model", "site", "earlier_attempts", "may_have_happened", "partial_text", "warning", "copy_of", "set_aside", "label", "result_excerpt", "child_id", "child_label", "approved_by", "reused_seq", "changed_files", "differed_path", "differed_diff", "tool_calls", "inherited", "rewordings")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    PARENT_SEQ_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ARGS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    BEGAN_AT_MS_FIELD_NUMBER: _ClassVar[int]
    DURATION_MS_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    COST_USD_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    EARLIER_ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    MAY_HAVE_HAPPENED_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_TEXT_FIELD_NUMBER: _ClassVar[int]
    WARNING_FIELD_NUMBER: _ClassVar[int]
    COPY_OF_FIELD_NUMBER: _ClassVar[int]
    SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    RESULT_EXCERPT_FIELD_NUMBER: _ClassVar[int]
    CHILD_ID_FIELD_NUMBER: _ClassVar[int]
    CHILD_LABEL_FIELD_NUMBER: _ClassVar[int]
    APPROVED_BY_FIELD_NUMBER: _ClassVar[int]
    REUSED_SEQ_FIELD_NUMBER: _ClassVar[int]
    CHANGED_FILES_FIELD_NUMBER: _ClassVar[int]
    DIFFERED_PATH_FIELD_NUMBER: _ClassVar[int]
    DIFFERED_DIFF_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALLS_FIELD_NUMBER: _ClassVar[int]
    INHERITED_FIELD_NUMBER: _ClassVar[int]
    REWORDINGS_FIELD_NUMBER: _ClassVar[int]
    seq: int
    parent_seq: int
    function: str
    key: str
    args: bytes
    result: bytes
    failure: _common_pb2.Failure
    state: str
    began_at_ms: int
    duration_ms: int
    usage: _common_pb2.TokenUsage
    cost_usd: float
    model: str
    site: str
    earlier_attempts: _containers.RepeatedCompositeFieldContainer[Attempt]
    may_have_happened: bool
    partial_text: str
    warning: str
    copy_of: int
    set_aside: bool
    label: str
    result_excerpt: str
    child_id: str
    child_label: str
    approved_by: str
    reused_seq: int
    changed_files: _runs_pb2.ChangedFiles
    differed_path: str
    differed_diff: str
    tool_calls: _containers.RepeatedCompositeFieldContainer[ToolCall]
    inherited: bool
    rewordings: _containers.RepeatedCompositeFieldContainer[_common_pb2.Rewording]
    def __init__(self, seq: _Optional[int] = ..., parent_seq: _Optional[int] = ..., function: _Optional[str] = ..., key: _Optional[str] = ..., args: _Optional[bytes] = ..., result: _Optional[bytes] = ..., failure: _Optional[_Union[_common_pb2.Failure, _Mapping]] = ..., state: _Optional[str] = ..., began_at_ms: _Optional[int] = ..., duration_ms: _Optional[int] = ..., usage: _Optional[_Union[_common_pb2.TokenUsage, _Mapping]] = ..., cost_usd: _Optional[float] = ..., model: _Optional[str] = ..., site: _Optional[str] = ..., earlier_attempts: _Optional[_Iterable[_Union[Attempt, _Mapping]]] = ..., may_have_happened: _Optional[bool] = ..., partial_text: _Optional[str] = ..., warning: _Optional[str] = ..., copy_of: _Optional[int] = ..., set_aside: _Optional[bool] = ..., label: _Optional[str] = ..., result_excerpt: _Optional[str] = ..., child_id: _Optional[str] = ..., child_label: _Optional[str] = ..., approved_by: _Optional[str] = ..., reused_seq: _Optional[int] = ..., changed_files: _Optional[_Union[_runs_pb2.ChangedFiles, _Mapping]] = ..., differed_path: _Optional[str] = ..., differed_diff: _Optional[str] = ..., tool_calls: _Optional[_Iterable[_Union[ToolCall, _Mapping]]] = ..., inherited: _Optional[bool] = ..., rewordings: _Optional[_Iterable[_Union[_common_pb2.Rewording, _Mapping]]] = ...) -> None: ...

class ToolCall(_message.Message):
    __slots__ = ("name", "arguments")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    arguments: str
    def __init__(self, name: _Optional[str] = ..., arguments: _Optional[str] = ...) -> None: ...

class Attempt(_message.Message):
    __slots__ = ("began_at_ms", "error", "partial_text")
    BEGAN_AT_MS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_TEXT_FIELD_NUMBER: _ClassVar[int]
    began_at_ms: int
    error: str
    partial_text: str
    def __init__(self, began_at_ms: _Optional[int] = ..., error: _Optional[str] = ..., partial_text: _Optional[str] = ...) -> None: ...

class RecordsRequest(_message.Message):
    __slots__ = ("run_id", "after_seq", "page_size", "brief", "functions")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_SEQ_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    after_seq: int
    page_size: int
    brief: bool
    functions: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, run_id: _Optional[str] = ..., after_seq: _Optional[int] = ..., page_size: _Optional[int] = ..., brief: _Optional[bool] = ..., functions: _Optional[_Iterable[str]] = ...) -> None: ...

class RecordsResponse(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("run_id", "from_position", "brief", "functions", "all_deltas")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    FROM_POSITION_FIELD_NUMBER: _ClassVar[int]
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    ALL_DELTAS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    from_position: int
    brief: bool
    functions: _containers.RepeatedScalarFieldContainer[str]
    all_deltas: bool
    def __init__(self, run_id: _Optional[str] = ..., from_position: _Optional[int] = ..., brief: _Optional[bool] = ..., functions: _Optional[_Iterable[str]] = ..., all_deltas: _Optional[bool] = ...) -> None: ...

class WatchResponse(_message.Message):
    __slots__ = ("run", "records", "deltas", "next_position")
    RUN_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    DELTAS_FIELD_NUMBER: _ClassVar[int]
    NEXT_POSITION_FIELD_NUMBER: _ClassVar[int]
    run: _runs_pb2.Run
    records: _containers.RepeatedCompositeFieldContainer[Record]
    deltas: _containers.RepeatedCompositeFieldContainer[StreamDelta]
    next_position: int
    def __init__(self, run: _Optional[_Union[_runs_pb2.Run, _Mapping]] = ..., records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ..., deltas: _Optional[_Iterable[_Union[StreamDelta, _Mapping]]] = ..., next_position: _Optional[int] = ...) -> None: ...

class StreamDelta(_message.Message):
    __slots__ = ("seq", "delta")
    SEQ_FIELD_NUMBER: _ClassVar[int]
    DELTA_FIELD_NUMBER: _ClassVar[int]
    seq: int
    delta: _common_pb2.Delta
    def __init__(self, seq: _Optional[int] = ..., delta: _Optional[_Union[_common_pb2.Delta, _Mapping]] = ...) -> None: ...

class CompareRequest(_message.Message):
    __slots__ = ("run_id", "other_run_id")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    OTHER_RUN_ID_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    other_run_id: str
    def __init__(self, run_id: _Optional[str] = ..., other_run_id: _Optional[str] = ...) -> None: ...

class CompareResponse(_message.Message):
    __slots__ = ("same_calls", "record", "other_record", "path", "diff")
    SAME_CALLS_FIELD_NUMBER: _ClassVar[int]
    RECORD_FIELD_NUMBER: _ClassVar[int]
    OTHER_RECORD_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    DIFF_FIELD_NUMBER: _ClassVar[int]
    same_calls: int
    record: Record
    other_record: Record
    path: str
    diff: str
    def __init__(self, same_calls: _Optional[int] = ..., record: _Optional[_Union[Record, _Mapping]] = ..., other_record: _Optional[_Union[Record, _Mapping]] = ..., path: _Optional[str] = ..., diff: _Optional[str] = ...) -> None: ...

class Commit(_message.Message):
    __slots__ = ("id", "tree", "parents", "event", "records_before", "entry", "changes", "records", "first_seq", "last_seq", "pinned_at_ms", "run_id")
    ID_FIELD_NUMBER: _ClassVar[int]
    TREE_FIELD_NUMBER: _ClassVar[int]
    PARENTS_FIELD_NUMBER: _ClassVar[int]
    EVENT_FIELD_NUMBER: _ClassVar[int]
    RECORDS_BEFORE_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    FIRST_SEQ_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQ_FIELD_NUMBER: _ClassVar[int]
    PINNED_AT_MS_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    tree: str
    parents: _containers.RepeatedScalarFieldContainer[str]
    event: str
    records_before: int
    entry: str
    changes: _containers.RepeatedCompositeFieldContainer[Change]
    records: int
    first_seq: int
    last_seq: int
    pinned_at_ms: int
    run_id: str
    def __init__(self, id: _Optional[str] = ..., tree: _Optional[str] = ..., parents: _Optional[_Iterable[str]] = ..., event: _Optional[str] = ..., records_before: _Optional[int] = ..., entry: _Optional[str] = ..., changes: _Optional[_Iterable[_Union[Change, _Mapping]]] = ..., records: _Optional[int] = ..., first_seq: _Optional[int] = ..., last_seq: _Optional[int] = ..., pinned_at_ms: _Optional[int] = ..., run_id: _Optional[str] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("path", "kind", "diff")
    PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    DIFF_FIELD_NUMBER: _ClassVar[int]
    path: str
    kind: str
    diff: str
    def __init__(self, path: _Optional[str] = ..., kind: _Optional[str] = ..., diff: _Optional[str] = ...) -> None: ...

class Chain(_message.Message):
    __slots__ = ("id", "parent", "commits")
    ID_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    COMMITS_FIELD_NUMBER: _ClassVar[int]
    id: str
    parent: _runs_pb2.Parent
    commits: _containers.RepeatedCompositeFieldContainer[Commit]
    def __init__(self, id: _Optional[str] = ..., parent: _Optional[_Union[_runs_pb2.Parent, _Mapping]] = ..., commits: _Optional[_Iterable[_Union[Commit, _Mapping]]] = ...) -> None: ...

class CommitsRequest(_message.Message):
    __slots__ = ("run_id", "path")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    path: str
    def __init__(self, run_id: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class CommitsResponse(_message.Message):
    __slots__ = ("chains",)
    CHAINS_FIELD_NUMBER: _ClassVar[int]
    chains: _containers.RepeatedCompositeFieldContainer[Chain]
    def __init__(self, chains: _Optional[_Iterable[_Union[Chain, _Mapping]]] = ...) -> None: ...

class ShowRequest(_message.Message):
    __slots__ = ("run_id", "commit", "path")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    commit: str
    path: str
    def __init__(self, run_id: _Optional[str] = ..., commit: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class ShowResponse(_message.Message):
    __slots__ = ("commit", "source")
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    commit: Commit
    source: _common_pb2.Source
    def __init__(self, commit: _Optional[_Union[Commit, _Mapping]] = ..., source: _Optional[_Union[_common_pb2.Source, _Mapping]] = ...) -> None: ...

class DiffRequest(_message.Message):
    __slots__ = ("run_id", "before", "after", "path")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    before: str
    after: str
    path: str
    def __init__(self, run_id: _Optional[str] = ..., before: _Optional[str] = ..., after: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class DiffResponse(_message.Message):
    __slots__ = ("before", "after", "changes")
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    before: str
    after: str
    changes: _containers.RepeatedCompositeFieldContainer[Change]
    def __init__(self, before: _Optional[str] = ..., after: _Optional[str] = ..., changes: _Optional[_Iterable[_Union[Change, _Mapping]]] = ...) -> None: ...

class BlameRequest(_message.Message):
    __slots__ = ("run_id", "seq")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    seq: int
    def __init__(self, run_id: _Optional[str] = ..., seq: _Optional[int] = ...) -> None: ...

class BlameResponse(_message.Message):
    __slots__ = ("record", "commit", "path", "line", "code")
    RECORD_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    record: Record
    commit: Commit
    path: str
    line: int
    code: str
    def __init__(self, record: _Optional[_Union[Record, _Mapping]] = ..., commit: _Optional[_Union[Commit, _Mapping]] = ..., path: _Optional[str] = ..., line: _Optional[int] = ..., code: _Optional[str] = ...) -> None: ...

class FilesRequest(_message.Message):
    __slots__ = ("run_id", "path", "at_seq", "all_kinds", "with_git")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    AT_SEQ_FIELD_NUMBER: _ClassVar[int]
    ALL_KINDS_FIELD_NUMBER: _ClassVar[int]
    WITH_GIT_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    path: str
    at_seq: int
    all_kinds: bool
    with_git: bool
    def __init__(self, run_id: _Optional[str] = ..., path: _Optional[str] = ..., at_seq: _Optional[int] = ..., all_kinds: _Optional[bool] = ..., with_git: _Optional[bool] = ...) -> None: ...

class FilesResponse(_message.Message):
    __slots__ = ("files",)
    FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[_common_pb2.File]
    def __init__(self, files: _Optional[_Iterable[_Union[_common_pb2.File, _Mapping]]] = ...) -> None: ...

class ReadFileRequest(_message.Message):
    __slots__ = ("run_id", "path")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    path: str
    def __init__(self, run_id: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class ReadFileResponse(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class ChangesRequest(_message.Message):
    __slots__ = ("run_id", "seq")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    SEQ_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    seq: int
    def __init__(self, run_id: _Optional[str] = ..., seq: _Optional[int] = ...) -> None: ...

class ChangesResponse(_message.Message):
    __slots__ = ("changes", "added_folders", "removed_folders", "host_path")
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    ADDED_FOLDERS_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FOLDERS_FIELD_NUMBER: _ClassVar[int]
    HOST_PATH_FIELD_NUMBER: _ClassVar[int]
    changes: _containers.RepeatedCompositeFieldContainer[FileChange]
    added_folders: _containers.RepeatedCompositeFieldContainer[_common_pb2.File]
    removed_folders: _containers.RepeatedScalarFieldContainer[str]
    host_path: str
    def __init__(self, changes: _Optional[_Iterable[_Union[FileChange, _Mapping]]] = ..., added_folders: _Optional[_Iterable[_Union[_common_pb2.File, _Mapping]]] = ..., removed_folders: _Optional[_Iterable[str]] = ..., host_path: _Optional[str] = ...) -> None: ...

class FileChange(_message.Message):
    __slots__ = ("before", "after")
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    before: _common_pb2.File
    after: _common_pb2.File
    def __init__(self, before: _Optional[_Union[_common_pb2.File, _Mapping]] = ..., after: _Optional[_Union[_common_pb2.File, _Mapping]] = ...) -> None: ...

class ReadContentsRequest(_message.Message):
    __slots__ = ("run_id", "ids")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, run_id: _Optional[str] = ..., ids: _Optional[_Iterable[str]] = ...) -> None: ...

class ReadContentsResponse(_message.Message):
    __slots__ = ("pieces",)
    PIECES_FIELD_NUMBER: _ClassVar[int]
    pieces: _containers.RepeatedCompositeFieldContainer[ContentPiece]
    def __init__(self, pieces: _Optional[_Iterable[_Union[ContentPiece, _Mapping]]] = ...) -> None: ...

class ContentPiece(_message.Message):
    __slots__ = ("id", "data")
    ID_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    id: str
    data: bytes
    def __init__(self, id: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...
