"""Operations that store agents by name, so that a back end can start them."""

from dataclasses import replace

from chidori_journal.errors import Invalid
from chidori_proto.v1 import deploys_pb2 as pb
from chidori_proto.v1.runs_pb2 import StartRequest
from chidorid.clock import now_ms
from chidorid.operations.access import OPERATORS, READERS, Guard, Operations, Principal, operation
from chidorid.operations.rules import policy_changes
from chidorid.operations.schedules import DecodeStart
from chidorid.operations.starting import StartingOperations
from chidorid.operations.views.runs import policy_view
from chidorid.persistence.committer import Committer
from chidorid.runs import ids
from chidorid.scheduling.deploys.deployments import Deployments
from chidorid.scheduling.workers import Workers

_STORED_FIELDS = frozenset({"source", "launch", "terms", "model", "queue_name", "real_clock"})
_UNSTORED_FIELDS = frozenset({"env", "caller_variables"})


class DeploymentOperations(Operations):
    """Lets an operator deploy and remove agents, and a reader list them."""

    def __init__(
        self,
        guard: Guard,
        *,
        deployments: Deployments,
        committer: Committer,
        starting: StartingOperations,
        workers: Workers,
        decode: DecodeStart,
    ) -> None:
        super().__init__(guard)
        self._deployments = deployments
        self._committer = committer
        self._starting = starting
        self._workers = workers
        self._decode = decode

    @operation(OPERATORS, needs_writable_store=True)
    async def deploy(self, caller: Principal, name: str, start: StartRequest) -> pb.DeployResponse:
        """Store an agent, unless its runs could not start."""
        try:
            ids.check(name)
        except Invalid as error:
            raise Invalid(f"a deployed agent is named as a run is, and {error}") from None
        if others := {field.name for field, _ in start.ListFields()} - _STORED_FIELDS - _UNSTORED_FIELDS:
            raise Invalid(f"a deployment cannot have {', '.join(sorted(others))}; give that with each start")
        new = self._decode(start)
        if not (new.source and new.launch):
            raise Invalid("a deployment needs a source and a launch")
        await self._starting.check(caller, replace(new, agent=name, input=b"{}"))
        start.launch.needs[:] = await self._starting.needs_of(caller, new)
        summary = pb.Deployment(
            name=name,
            entry=new.launch.entry,
            source_id=new.source.id,
            deployed_at_ms=now_ms(),
            terms=policy_view(policy_changes.amended(policy_changes.DEFAULT_FOR_LAUNCHED, start.terms)),
            model=start.model,
            queue_name=start.queue_name,
            env_names=new.launch.env_names,
        )
        env = dict(start.env)
        start.ClearField("env")
        start.ClearField("caller_variables")
        view, is_changed = self._deployments.put(summary, start, env)
        await self._committer.synced()
        return pb.DeployResponse(deployment=view, changed=is_changed, workers=len(self._workers.serving(name, "")))

    @operation(READERS)
    async def list_deployments(self, caller: Principal) -> list[pb.Deployment]:
        return self._deployments.views()

    @operation(OPERATORS, needs_writable_store=True)
    async def remove(self, caller: Principal, name: str) -> None:
        self._deployments.remove(name)
        await self._committer.synced()
