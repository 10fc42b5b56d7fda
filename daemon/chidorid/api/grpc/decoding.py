"""Turning parts of requests into the arguments of operations."""

from collections.abc import Iterable
from typing import Literal

from chidori_journal.errors import Invalid
from chidori_journal.model import labels
from chidori_journal.model.facts import HostFolder
from chidori_journal.model.files import File, Kind
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.sources import Source
from chidori_proto.v1 import branch_pb2, common_pb2
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.backtests_pb2 import StartBacktestRequest
from chidori_proto.v1.deploys_pb2 import UpgradeRequest
from chidorid import wire
from chidorid.backtests.plan import DEFAULT_JOBS, DEFAULT_TIMEOUT_S, Plan
from chidorid.launching.programs import Program
from chidorid.operations.arguments import CallerProcess, RunOptions, WaitRef
from chidorid.operations.rules.signalling import NewSignal
from chidorid.operations.starting import NewRun
from chidorid.scheduling.queues.admission import QueueOptions

_KINDS: dict[int, Kind] = {
    common_pb2.FILE_KIND_UNSPECIFIED: "file",
    common_pb2.FILE_KIND_LINK: "link",
    common_pb2.FILE_KIND_FOLDER: "folder",
}


def new_run(request: pb.StartRequest) -> NewRun:
    source = optional_source(request)
    return NewRun(
        id=request.id,
        id_is_generated=request.id_is_generated,
        agent=request.agent,
        input=request.input,
        model=request.model,
        source=source,
        launch=wire.launch_in(request.launch, source) if source and request.HasField("launch") else None,
        arguments=tuple(request.arguments),
        workspace=workspace(request),
        host_folder=host_folder(request),
        options=options(request),
        traceparent=request.traceparent,
        real_clock=request.real_clock,
        labels=dict(request.labels),
        attach=process(request.attach) if request.HasField("attach") else None,
        lease_secret=request.lease_secret,
        lax=request.lax,
        retry_failed=request.retry_failed,
        queue=request.queue,
        version=request.version,
        signal=signal(getattr(request, kind)) if (kind := request.WhichOneof("first_message")) else None,
        queueing=QueueOptions(request.queue_name, request.key, request.priority, request.delay_ms),
    )


def signal(request: pb.SignalRequest | pb.AskRequest) -> NewSignal:
    expects_reply = isinstance(request, pb.AskRequest)
    return NewSignal(request.name, request.payload, request.key, request.sender, expects_reply)


def workspace(request: pb.StartRequest | pb.ReplayRequest) -> list[tuple[str, File]]:
    return [(file.path, _entry(file)) for file in request.workspace]


def optional_source(request: pb.StartRequest | pb.ResumeRequest | branch_pb2.RerunRequest) -> Source | None:
    return wire.source_in(request.source) if request.HasField("source") else None


def program(request: pb.ForkRequest | pb.ReplayRequest | UpgradeRequest) -> Program:
    source = wire.source_in(request.source)
    return Program(source, wire.launch_in(request.launch, source))


def backtest_plan(request: StartBacktestRequest) -> Plan:
    def optional(name: Literal["baseline_code", "scorer", "stubs"]) -> Program | None:
        return program(getattr(request, name)) if request.HasField(name) else None

    code = request.code
    return Plan(
        program=program(code),
        files=workspace(code) if code.has_workspace else None,
        checkout=host_folder(code),
        isolate=not code.no_isolate,
        model=request.model,
        rerun_steps=tuple(request.rerun_steps),
        caller_variables=tuple(request.caller_variables),
        budget_usd=request.budget_usd if request.HasField("budget_usd") else None,
        has_baseline=request.baseline,
        baseline=optional("baseline_code"),
        scorer=optional("scorer"),
        stubs=optional("stubs"),
        jobs=request.jobs or DEFAULT_JOBS,
        timeout_s=request.timeout_s or DEFAULT_TIMEOUT_S,
    )


def options(message: pb.StartRequest | pb.ResumeRequest | pb.ForkRequest | branch_pb2.Conditions) -> RunOptions:
    return RunOptions(message.terms, message.env, tuple(message.caller_variables))


def process(owner: pb.Owner) -> CallerProcess:
    return CallerProcess(owner.host, owner.pid, owner.working_folder, owner.python)


def wait(request: pb.AnswerRequest | pb.ResolveRequest | pb.ApproveRequest | branch_pb2.ResumeBranchRequest) -> WaitRef:
    since_ms = 0 if isinstance(request, branch_pb2.ResumeBranchRequest) else request.since_at_ms
    return WaitRef(request.seq, request.occurrence, since_ms)


def run_filter(message: pb.RunFilter, *, with_children: bool = False) -> RunFilter:
    labels.check(message.labels)
    return RunFilter(
        labels=dict(message.labels),
        agent=message.agent,
        statuses=frozenset(statuses(message.statuses)),
        created_since_ms=message.created_since_ms,
        with_children=with_children,
    )


def statuses(numbers: Iterable[int]) -> set[Status]:
    found = set()
    for number in numbers:
        if number == pb.STATUS_UNSPECIFIED or number not in pb.Status.values():
            raise Invalid("statuses has a value that is no status")
        found.add(Status[pb.Status.Name(number).removeprefix("STATUS_")])
    return found


def _entry(file: common_pb2.File) -> File:
    if file.kind not in _KINDS:
        raise Invalid(f"the kind of {file.path[:200]!r} is not a file, a link or a folder")
    mode = file.mode if file.HasField("mode") else None
    return File(file.id, file.size, mode=mode, modified_ns=file.modified_at_ns, kind=_KINDS[file.kind])


def host_folder(request: pb.StartRequest | pb.ReplayRequest) -> HostFolder | None:
    if not request.HasField("host_folder"):
        return None
    folder = request.host_folder
    return HostFolder(folder.path, tuple(folder.ignored_folders), folder.git_objects)
