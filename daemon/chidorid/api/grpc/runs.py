"""`Runs`: starting, inspecting and steering runs."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

import structlog

from chidori_common.redaction.placeholders import unescape_json
from chidori_journal.errors import Conflict, Damaged, Forbidden, Invalid, NotFound, WrongState
from chidori_journal.model import values
from chidori_journal.model.lifecycle import FINISHED, Status
from chidori_journal.model.spend import Spend, total_spend
from chidori_journal.model.state import RunState, Terms
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsServicer
from chidorid.api.grpc.access import Access, Principal
from chidorid.api.grpc.errors import Context, rpc, statuses
from chidorid.api.grpc.recordings import Recordings
from chidorid.operations import workers as serving
from chidorid.operations.starting import NAME_CHARACTERS, owner_of, start_of, workplace_of
from chidorid.operations.views import comparing, unread_signals
from chidorid.operations.views import runs as views
from chidorid.policy.rules import strictest
from chidorid.providers.registry import Providers
from chidorid.runs import commands, forks, ids, programs, settling, terms, wire
from chidorid.runs.replays import Replay, Replays
from chidorid.runs.run import Run
from chidorid.runs.supervisor import Supervisor

log = structlog.get_logger(__name__)

_DEFAULT_PAGE = 100
_MAX_PAGE = 1000
_OUTPUT_PAGE_BYTES = 2**20
_REASON_CHARACTERS = 4096


class RunsService(Recordings, RunsServicer):
    def __init__(self, supervisor: Supervisor, providers: Providers, replays: Replays, access: Access) -> None:
        super().__init__(supervisor, replays)
        self._supervisor = supervisor
        self._providers = providers
        self._access = access

    @rpc
    async def Start(self, request: pb.StartRequest, context: Context) -> pb.StartResponse:
        async with self._engine.uploads.using([file.id for file in request.workspace]):
            return await self._start(request, context)

    async def _start(self, request: pb.StartRequest, context: Context) -> pb.StartResponse:
        caller = self._access.caller(context)
        is_operator = caller.is_operator
        if namesake := self._engine.get(request.id):
            caller.require_access(namesake)  # First, since a conflict would tell whether its input was guessed.
        start = start_of(request, self._engine.store, by_operator=is_operator)
        run = commands.existing(self._engine, start)
        created = run is None
        if run is None:
            if start.model:
                self._providers.resolve(start.model, start.caller_variables)
            if start.launch and start.source:
                self._engine.runners.check(start.source, start.launch)
            if start.launched:
                self._require_launchable(start.terms)
            run = commands.create(self._engine, start)
            log.info("run started", run=run.id, agent=start.agent)
        token = ""
        retrying = request.retry_failed and run.state.status is Status.FAILED
        if request.HasField("attach") and (retrying or not run.is_finished):
            owner = owner_of(request.attach)
            token = commands.attach(self._supervisor, run, owner, start.source, lax=request.lax, retry_failed=retrying)
            run.state.caller_variables = start.caller_variables
            _note_holder(run, request.attach, caller)
            if is_operator:  # A worker must not be able to loosen what its run was started with.
                terms.adopt(run, terms.amended(run.state.terms, request.terms))
        self._engine.environments.remember(run.state, request.env)
        return pb.StartResponse(run=await views.once_committed(run), created=created, token=token)

    @rpc
    async def Acquire(self, request: pb.AcquireRequest, context: Context) -> pb.AcquireResponse:
        run, caller = self._engine.find(request.run_id), self._access.caller(context)
        caller.require_access(run)
        if request.replay:
            await run.journal.synced()
            if run.state.status not in (Status.COMPLETED, Status.FAILED):
                raise WrongState(f"run {run.id} is {run.state.status}; only a completed or failed run can be replayed")
            replay = replace(Replay.of(run, {}), lax=request.lax, exact=request.exact)
            token = self._replays.issue(replace(replay, ended=lambda _: self._replays.revoke(token)))
        else:
            owner = owner_of(request.owner)
            token = commands.attach(self._supervisor, run, owner, None, lax=request.lax, retry_failed=False)
            _note_holder(run, request.owner, caller)
        await run.journal.synced()
        return pb.AcquireResponse(token=token)

    @rpc
    async def Get(self, request: pb.GetRequest, context: Context) -> pb.GetResponse:
        run = self._engine.find(request.run_id)
        self._access.caller(context).require_access(run)
        state, store = await self._engine.visible_state(run), self._engine.store
        return pb.GetResponse(
            run=views.run_view(self._engine, state, whole_details=True),
            input=unescape_json(store.blob(state.input)),
            output=unescape_json(store.blob(state.output)) if state.output else b"",
            warnings=views.warnings(run),
            unread_signals=unread_signals.views(run),
            leases=[
                pb.LeaseGrant(epoch=e.epoch, at_ms=e.at_ms, after_crash=e.after_crash)
                for e in run.journal.ledger.leases[-_MAX_PAGE:]
            ],
            next_position=run.journal.committed_position + 1,
        )

    @rpc
    async def CompleteId(self, request: pb.CompleteIdRequest, context: Context) -> pb.CompleteIdResponse:
        is_exact = self._engine.get(request.prefix) or self._engine.named(request.prefix)
        run_id = request.prefix if is_exact else ids.complete(self._engine.store, request.prefix)
        return pb.CompleteIdResponse(run_id=run_id)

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
            views.run_view(self._engine, state, with_waits=waiting, with_children=False)
            for state in self._states(numbers)
            if (not wanted or state.status in wanted) and (_is_in_inbox(state) if waiting else not state.parent)
        ]
        return pb.ListResponse(runs=runs, next_page_token=numbers[-1] if len(numbers) == size else 0)

    @rpc
    async def Resume(self, request: pb.ResumeRequest, context: Context) -> pb.ResumeResponse:
        run = self._engine.find(request.run_id)
        new_terms = terms.amended(run.state.terms, request.terms)
        if new_terms != run.state.terms and run.state.launch:
            self._require_launchable(new_terms)
        commands.resume(
            self._supervisor,
            run,
            wire.source_in(request.source) if request.HasField("source") else None,
            new_terms,
            allow_source_change=request.allow_source_change,
            retry_failed=request.retry_failed,
            lax=request.lax,
        )
        run.state.caller_variables = tuple(request.caller_variables)
        self._engine.environments.remember(run.state, request.env)
        return pb.ResumeResponse(run=await views.once_committed(run))

    @rpc
    async def Answer(self, request: pb.AnswerRequest, context: Context) -> pb.AnswerResponse:
        run = self._engine.find(request.run_id)
        run, seq = settling.answer(run, request, request.answer)
        return pb.AnswerResponse(run=await views.once_committed(run), seq=seq)

    @rpc
    async def Resolve(self, request: pb.ResolveRequest, context: Context) -> pb.ResolveResponse:
        run = self._engine.find(request.run_id)
        if request.HasField("result"):
            run, seq = settling.resolve_with_result(run, request, request.result)
        elif request.HasField("fail"):
            run, seq = settling.resolve_with_failure(run, request, request.fail)
        elif request.retry:
            run, seq = settling.resolve_with_retry(run, request)
        else:
            raise Invalid("give one of result, retry and fail")
        return pb.ResolveResponse(run=await views.once_committed(run), seq=seq)

    @rpc
    async def Approve(self, request: pb.ApproveRequest, context: Context) -> pb.ApproveResponse:
        run = self._engine.find(request.run_id)
        by = self._access.caller(context).name or request.by[:NAME_CHARACTERS] or "the operator"
        if request.deny:
            run, seq = settling.deny(run, request, by, request.reason[:_REASON_CHARACTERS])
        else:
            run, seq = settling.approve(run, request, by, always=request.always)
        return pb.ApproveResponse(run=await views.once_committed(run), seq=seq)

    @rpc
    async def Signal(self, request: pb.SignalRequest, context: Context) -> pb.SignalResponse:
        run, payload = self._engine.find(request.run_id), values.mend(request.payload)
        if not 0 < len(request.name) <= NAME_CHARACTERS or len(request.key) > NAME_CHARACTERS:
            raise Invalid(f"a signal's name has 1 to {NAME_CHARACTERS} characters, and its key no more")
        values.parse(payload, "the payload", self._engine.limits)
        sender = self._access.caller(context).name or request.sender[:NAME_CHARACTERS] or "the operator"
        is_new = run.signals.deliver(request.name, run.vault.conceal(payload), sender, request.key)
        return pb.SignalResponse(run=await views.once_committed(run), duplicate=not is_new)

    async def Serve(
        self, request_iterator: AsyncIterator[pb.ServeRequest], context: Context
    ) -> AsyncIterator[pb.ServeResponse]:
        async with statuses(context):
            async for lease in serving.serve(self._engine, request_iterator, partial(self._access.caller, context)):
                yield lease

    @rpc
    async def Fork(self, request: pb.ForkRequest, context: Context) -> pb.ForkResponse:
        origin, run_id = self._engine.find(request.run_id), request.id
        await origin.journal.synced()
        if self._engine.get(origin.id) is not origin:
            raise NotFound(f"run {origin.id} has just been deleted")
        if run_id:
            commands.check_id(run_id)
        if self._engine.get(run_id):
            raise Conflict(f"run {run_id} exists already; choose another id")
        if request.model:
            self._providers.resolve(request.model, request.caller_variables)
        program = (
            programs.given(request.source, request.launch, self._engine.runners) if request.HasField("source") else None
        )
        result = request.result if request.HasField("result") else None
        seq = origin.journal.ledger.last_seq + 1 if request.at_end else request.at_seq
        self._require_launchable(terms.amended(origin.state.terms, request.terms))
        run = forks.create(
            origin,
            forks.Plan(run_id, seq, program, request.model, result, request.reuse, request.or_earlier, request.env),
        )
        run.state.terms = terms.amended(run.state.terms, request.terms)
        run.state.caller_variables = tuple(request.caller_variables)
        return pb.ForkResponse(run=await views.once_committed(run))

    @rpc
    async def Cancel(self, request: pb.CancelRequest, context: Context) -> pb.CancelResponse:
        run = self._engine.find(request.run_id)
        commands.cancel(run)
        return pb.CancelResponse(run=await views.once_committed(run))

    @rpc
    async def ReadOutput(self, request: pb.ReadOutputRequest, context: Context) -> pb.ReadOutputResponse:
        state = self._engine.find(request.run_id).state
        if state.has_main:
            self._launcher.output(state.number).merge()
        data, size = self._launcher.output(state.number).read(request.offset, _OUTPUT_PAGE_BYTES, state.id)
        return pb.ReadOutputResponse(data=data, size=size)

    @rpc
    async def Stats(self, request: pb.StatsRequest, context: Context) -> pb.StatsResponse:
        runs: Counter[str] = Counter()
        calls, before = 0, self._engine.next_number()
        spend: dict[str, Spend] = {}
        while numbers := self._engine.store.run_numbers(before=before, limit=_DEFAULT_PAGE):
            for state in self._states(numbers):
                if not state.parent:
                    runs[state.status.value] += 1
                calls += 0 if state.parent and state.parent.attempt == 1 else state.own_calls
                spend = total_spend(spend, state.spend)
            before = numbers[-1]
            await asyncio.sleep(0)
        return pb.StatsResponse(runs=runs, calls=calls, spend=views.spend_views(spend))

    @rpc
    async def Upload(self, request: pb.UploadRequest, context: Context) -> pb.UploadResponse:
        conceal = self._engine.environments.vault_for(request.env).concealer().replacer.replace
        contents = await asyncio.to_thread(list, map(conceal, request.contents))
        ids = await asyncio.to_thread(list, map(values.digest, contents))
        await self._engine.uploads.store(ids, contents)
        return pb.UploadResponse(ids=ids)

    async def CheckPolicy(
        self, request: pb.CheckPolicyRequest, context: Context
    ) -> AsyncIterator[pb.CheckPolicyResponse]:
        async with statuses(context):
            policies = (terms.policy_of(terms.amended(terms.LAUNCHED, request.terms)), self._engine.ceiling)
            for run, record in comparing.records_of(self._engine.find(request.run_id)) if request.run_id else ():
                with suppress(KeyError, Invalid):  # An imported record may be of any shape.
                    effect, args = run.calls.args_of(record.begin.function, record.begin_position)
                    if subject := effect.subject(args, run):
                        verdict = asdict(strictest(policies, subject))
                        yield pb.CheckPolicyResponse(
                            seq=record.seq, target=subject.target, label=effect.label(args)[:200], **verdict
                        )

    def _require_launchable(self, wanted: Terms) -> None:
        if refusal := self._launcher.refusal(wanted):
            raise Forbidden(refusal)

    def _states(self, numbers: list[int]) -> Iterator[RunState]:
        for number in numbers:
            try:
                yield self._engine.visible(self._engine.store.run_by_number(number))
            except NotFound:  # It has just been deleted.
                continue
            except Damaged as error:  # One damaged run must not hide the others.
                log.error("cannot list a run", number=number, error=str(error))


def _note_holder(run: Run, owner: pb.Owner, caller: Principal) -> None:
    """Only an operator's process may have its children launched from its folder, or outside the sandbox."""
    run.state.workplace = workplace_of(owner) if caller.is_operator else None
    run.state.must_isolate |= not caller.is_operator


def _is_in_inbox(state: RunState) -> bool:
    """An actor that waits for its next message is merely idle."""
    kinds = {wait.kind for wait in state.waits if wait.awaited == "person"}
    return state.needs_resume or bool(kinds - {"signal"} if state.actor else kinds)
