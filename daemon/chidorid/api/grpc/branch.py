"""`Branch`: the fan-out for bare stubs, and what people do with branches afterwards."""

from dataclasses import replace

import orjson

from chidori_journal.errors import Forbidden, LeaseHeld, WrongState
from chidori_journal.model import values
from chidori_journal.model.sources import Source
from chidori_proto.v1 import branch_pb2 as pb
from chidori_proto.v1 import common_pb2, host_call_pb2
from chidori_proto.v1.branch_pb2_grpc import BranchServicer
from chidorid.api.grpc.errors import Context, rpc
from chidorid.api.grpc.host_call import HostCallService
from chidorid.operations.views import runs as views
from chidorid.providers.registry import Providers
from chidorid.runs import settling, terms, wire
from chidorid.runs.programs import Program
from chidorid.runs.run import Run
from chidorid.runs.supervisor import Supervisor


class BranchService(BranchServicer):
    def __init__(self, supervisor: Supervisor, providers: Providers, host_call: HostCallService) -> None:
        self._engine = supervisor.engine
        self._launcher = supervisor.launcher
        self._providers = providers
        self._host_call = host_call

    @rpc
    async def FanOut(self, request: pb.FanOutRequest, context: Context) -> pb.FanOutResponse:
        unary = self._host_call.unary_of(request.token)
        variants = [
            {
                "label": variant.label or f"branch-{index}",
                "source": variant.source,
                "input": values.parse(values.mend(variant.input or b"{}"), "input", self._engine.limits),
            }
            for index, variant in enumerate(request.variants)
        ]
        call = host_call_pb2.Call(
            number=request.number,
            parent=request.parent,
            function="branch",
            args=orjson.dumps({"variants": variants, "concurrency": request.concurrency or 1}),
            sources={variant.source: variant.files for variant in request.variants if variant.HasField("files")},
        )
        outcome = (await unary.call(call, idle=False)).outcome
        if outcome.HasField("failure"):
            return pb.FanOutResponse(seq=outcome.seq, failure=outcome.failure)
        outcomes = (each | {"output": orjson.dumps(each["output"])} for each in orjson.loads(outcome.result))
        return pb.FanOutResponse(seq=outcome.seq, outcomes=(pb.BranchOutcome(**each) for each in outcomes))

    @rpc
    async def ListBranches(self, request: pb.ListBranchesRequest, context: Context) -> pb.ListBranchesResponse:
        response = pb.ListBranchesResponse()
        for attempts in self._engine.find(request.run_id).branches.all():
            seqs = attempts[0].state.seqs
            assert seqs
            response.branches.add(
                branch_id=attempts[0].id,
                seqs=common_pb2.SeqRange(start=seqs.start, stop=seqs.stop),
                attempts=[views.run_view(self._engine, await self._engine.visible_state(run)) for run in attempts],
                edited=bool(attempts[-1].state.draft),
            )
        return response

    @rpc
    async def GetSource(self, request: pb.GetSourceRequest, context: Context) -> pb.GetSourceResponse:
        branches = self._engine.find(request.run_id).branches
        run = branches.to_resume(request.branch) if request.to_resume else branches.find(request.branch)[-1]
        return pb.GetSourceResponse(source=wire.source_out(_own_copy(run)), run=await views.once_committed(run))

    @rpc
    async def PutSource(self, request: pb.PutSourceRequest, context: Context) -> pb.PutSourceResponse:
        run = self._engine.find(request.run_id).branches.find(request.branch)[-1]
        source = self._program(run, wire.source_in(request.source)).source
        run.state.draft = "" if source.id == run.versions.head_tree() else run.versions.keep(source)
        run.journal.save_state()
        await run.journal.synced()
        return pb.PutSourceResponse()

    @rpc
    async def ResumeBranch(self, request: pb.ResumeBranchRequest, context: Context) -> pb.ResumeBranchResponse:
        run = self._engine.find(request.run_id).branches.to_resume(request.branch)
        state = run.state
        if run.is_finished:
            raise WrongState(f"branch {run.id} is {state.status}; `chidorictl branch-rerun` runs it afresh")
        if state.lease and not run.only_waits:
            raise LeaseHeld(f"branch {run.id} is running; `chidorictl wait {run.id}` follows it")
        self._check(request.conditions, run)
        if request.HasField("value"):
            settling.answer(run, request, request.value)
        if state.lease:
            run.end_lease(wire.lease_lost(run.id, "the branch was resumed"))
        state.candidate, state.is_restored = state.draft, False
        self._apply(request.conditions, run)
        run.unblock()
        return pb.ResumeBranchResponse(run=await views.once_committed(run))

    @rpc
    async def Rerun(self, request: pb.RerunRequest, context: Context) -> pb.RerunResponse:
        parent = self._engine.find(request.run_id)
        attempts = parent.branches.find(request.branch)
        last = attempts[-1]
        if request.HasField("source"):
            program = self._program(last, wire.source_in(request.source), request.source_root)
        else:
            program = self._program(last, _own_copy(last))
        self._check(request.conditions, parent)
        rerun = parent.branches.rerun(attempts, program)
        self._apply(request.conditions, rerun)
        return pb.RerunResponse(run=await views.once_committed(rerun))

    def _program(self, branch: Run, source: Source, root: str = "") -> Program:
        launch = branch.state.launch
        assert launch
        launch = replace(launch, entry=source.tree.entry, source_root=root or launch.source_root)
        self._engine.runners.check(source, launch)
        return Program(source, launch)

    def _check(self, conditions: pb.Conditions, run: Run) -> None:
        if refusal := self._launcher.refusal(terms.amended(run.state.terms, conditions.terms)):
            raise Forbidden(refusal)
        if conditions.model:
            self._providers.resolve(conditions.model, conditions.caller_variables)

    def _apply(self, conditions: pb.Conditions, run: Run) -> None:
        run.state.model = conditions.model or run.state.model
        terms.adopt(run, terms.amended(run.state.terms, conditions.terms))
        run.state.caller_variables = tuple(conditions.caller_variables)
        self._engine.environments.remember(run.state, conditions.env)


def _own_copy(branch: Run) -> Source:
    return branch.versions.source(branch.state.draft or branch.versions.head_tree())
