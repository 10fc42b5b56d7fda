"""`Runs`: starting, inspecting and steering runs."""

import asyncio
from collections import Counter
from collections.abc import Iterator

import structlog

from chidori_journal import values
from chidori_journal.errors import Damaged, Invalid
from chidori_journal.leases import Owner
from chidori_journal.ledger import Spend
from chidori_journal.lifecycle import FINISHED, Status
from chidori_journal.sources import Tree
from chidori_journal.state import Launch, RunState
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsServicer
from chidorid.providers.registry import Providers
from chidorid.runs import commands, processes
from chidorid.runs.replays import Replays
from chidorid.runs.run import Run
from chidorid.runs.supervisor import Supervisor
from chidorid.services import views
from chidorid.services.errors import Context, rpc

log = structlog.get_logger(__name__)

_DEFAULT_PAGE = 100
_MAX_PAGE = 1000
_OUTPUT_PAGE_BYTES = 2**20
_NAME_CHARACTERS = 256


class RunsService(RunsServicer):
    def __init__(self, supervisor: Supervisor, providers: Providers, replays: Replays) -> None:
        self._supervisor = supervisor
        self._engine = supervisor.engine
        self._launcher = supervisor.launcher
        self._providers = providers
        self._replays = replays

    @rpc
    async def Start(self, request: pb.StartRequest, context: Context) -> pb.StartResponse:
        start = _start_of(request)
        run = commands.existing(self._engine, start)
        created = run is None
        if run is None:
            if start.model:
                self._providers.resolve(start.model, start.caller_variables)
            if start.launch:
                self._launcher.check(start.launch)
            run = commands.create(self._engine, start)
            log.info("run started", run=run.id, agent=start.agent)
        token = ""
        retrying = request.retry_failed and run.state.status is Status.FAILED
        if request.HasField("attach") and (retrying or not run.is_finished):
            owner = _owner_of(request.attach)
            token = commands.attach(self._supervisor, run, owner, start.source, lax=request.lax, retry_failed=retrying)
            run.state.caller_variables = start.caller_variables
        self._launcher.remember_env(run.state, request.env)
        return pb.StartResponse(run=await self._once_committed(run), created=created, token=token)

    @rpc
    async def Acquire(self, request: pb.AcquireRequest, context: Context) -> pb.AcquireResponse:
        run = self._engine.find(request.run_id)
        if request.replay:
            token = self._replays.issue(run, lax=request.lax)
        else:
            owner = _owner_of(request.owner)
            token = commands.attach(self._supervisor, run, owner, None, lax=request.lax, retry_failed=False)
        await run.journal.synced()
        return pb.AcquireResponse(token=token)

    @rpc
    async def Get(self, request: pb.GetRequest, context: Context) -> pb.GetResponse:
        run = self._engine.find(request.run_id)
        state, store = await self._engine.visible_state(run), self._engine.store
        return pb.GetResponse(
            run=views.run_view(self._engine, state),
            input=store.blob(state.input),
            output=store.blob(state.output) if state.output else b"",
            warnings=views.warnings(run),
            next_position=run.journal.committed_position + 1,
        )

    @rpc
    async def List(self, request: pb.ListRequest, context: Context) -> pb.ListResponse:
        if any(status not in pb.Status.values() or not status for status in request.statuses):
            raise Invalid("statuses has a value that is no status")
        wanted = {Status[pb.Status.Name(status).removeprefix("STATUS_")] for status in request.statuses}
        waiting = request.waiting_for_person
        size = min(request.page_size or _DEFAULT_PAGE, _MAX_PAGE)
        numbers = self._engine.store.run_numbers(
            before=request.page_token or self._engine.next_number(),
            limit=size,
            unfinished=waiting or bool(wanted and not wanted & FINISHED),
        )
        runs = [
            views.run_view(self._engine, state, with_waits=waiting)
            for state in self._states(numbers)
            if (not wanted or state.status in wanted) and (not waiting or state.waits_for_person or state.needs_resume)
        ]
        return pb.ListResponse(runs=runs, next_page_token=numbers[-1] if len(numbers) == size else 0)

    @rpc
    async def Resume(self, request: pb.ResumeRequest, context: Context) -> pb.ResumeResponse:
        run = self._engine.find(request.run_id)
        commands.resume(
            self._supervisor,
            run,
            _source_of(request.source) if request.HasField("source") else None,
            allow_source_change=request.allow_source_change,
            retry_failed=request.retry_failed,
            lax=request.lax,
        )
        run.state.caller_variables = tuple(request.caller_variables)
        self._launcher.remember_env(run.state, request.env)
        return pb.ResumeResponse(run=await self._once_committed(run))

    @rpc
    async def Answer(self, request: pb.AnswerRequest, context: Context) -> pb.AnswerResponse:
        run = self._engine.find(request.run_id)
        seq = commands.answer(run, request.seq, request.answer)
        return pb.AnswerResponse(run=await self._once_committed(run), seq=seq)

    @rpc
    async def Resolve(self, request: pb.ResolveRequest, context: Context) -> pb.ResolveResponse:
        run = self._engine.find(request.run_id)
        if request.HasField("result"):
            seq = commands.resolve_with_result(run, request.seq, request.result)
        elif request.HasField("fail"):
            seq = commands.resolve_with_failure(run, request.seq, request.fail)
        elif request.retry:
            seq = commands.resolve_with_retry(run, request.seq)
        else:
            raise Invalid("give one of result, retry and fail")
        return pb.ResolveResponse(run=await self._once_committed(run), seq=seq)

    @rpc
    async def Cancel(self, request: pb.CancelRequest, context: Context) -> pb.CancelResponse:
        run = self._engine.find(request.run_id)
        commands.cancel(run)
        return pb.CancelResponse(run=await self._once_committed(run))

    @rpc
    async def ReadOutput(self, request: pb.ReadOutputRequest, context: Context) -> pb.ReadOutputResponse:
        path = self._launcher.output_path(self._engine.find(request.run_id).state)
        if not path.exists():
            return pb.ReadOutputResponse()
        with path.open("rb") as output:
            size = output.seek(0, 2)
            output.seek(min(request.offset, size))
            return pb.ReadOutputResponse(data=output.read(_OUTPUT_PAGE_BYTES), size=size)

    @rpc
    async def Stats(self, request: pb.StatsRequest, context: Context) -> pb.StatsResponse:
        runs: Counter[str] = Counter()
        calls, before = 0, self._engine.next_number()
        spend: dict[str, Spend] = {}
        while numbers := self._engine.store.run_numbers(before=before, limit=_DEFAULT_PAGE):
            for state in self._states(numbers):
                runs[state.status.value] += 1
                calls += state.calls
                for model, each in state.spend.items():
                    spend[model] = spend.get(model, Spend()) + each
            before = numbers[-1]
            await asyncio.sleep(0)
        return pb.StatsResponse(runs=runs, calls=calls, spend=views.spend_views(spend))

    def _states(self, numbers: list[int]) -> Iterator[RunState]:
        for number in numbers:
            try:
                yield self._engine.visible(self._engine.store.run_by_number(number))
            except Damaged as error:  # One damaged run must not hide the others.
                log.error("cannot list a run", number=number, error=str(error))

    async def _once_committed(self, run: Run) -> pb.Run:
        await run.journal.synced()
        return views.run_view(self._engine, await self._engine.visible_state(run))


def _start_of(request: pb.StartRequest) -> commands.Start:
    source = _source_of(request.source) if request.HasField("source") else None
    launch = None
    if request.HasField("launch") and source:
        given = request.launch
        launch = Launch(source.tree.entry, given.source_root, given.working_folder, given.python, (*given.env_names,))
    elif not request.HasField("attach"):
        raise Invalid("give a source and a launch for the daemon to start, or attach to run the agent yourself")
    if len(request.model) > _NAME_CHARACTERS:
        raise Invalid(f"the model's name is over the limit of {_NAME_CHARACTERS} characters")
    return commands.Start(
        id=request.id,
        agent=(request.agent or request.source.entry)[:_NAME_CHARACTERS],
        input=values.mend(request.input),
        model=request.model,
        source=source,
        launch=launch,
        launched=not request.HasField("attach"),
        caller_variables=tuple(request.caller_variables),
    )


def _source_of(source: common_pb2.Source) -> commands.Source:
    contents = dict(source.files)
    return commands.Source(Tree.of(source.entry, contents), contents)


def _owner_of(owner: pb.Owner) -> Owner:
    return processes.owner_of(owner.pid, owner.host[:_NAME_CHARACTERS] or "an unnamed host")
