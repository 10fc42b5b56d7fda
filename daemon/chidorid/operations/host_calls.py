"""What a running agent asks of the daemon. Its only credential is the token of its run's lease."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import orjson

from chidori_journal.errors import Unauthenticated, WrongState
from chidori_journal.model import values
from chidori_proto.release import VERSION
from chidori_proto.v1 import branch_pb2, common_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.operations.access import Guard, Operations, lease_holder_operation, open_operation
from chidorid.operations.releases import require_served
from chidorid.operations.unary import UnarySession
from chidorid.scheduling.leases import LeaseTracker
from chidorid.sessions.core import Session
from chidorid.sessions.messages.outbox import Deliver
from chidorid.sessions.sessions import Sessions
from chidorid.settings import Settings


@dataclass(frozen=True, slots=True)
class Variant:
    """One branch of a fan-out."""

    label: str
    path: str  # Of the branch's code, from the run's working folder.
    input: bytes
    files: common_pb2.Source | None  # The code itself, if the daemon should not read it from `path`.


class HostCallOperations(Operations):
    """Serves agents. SDKs use `open_session`; the other methods are for clients that send one request at a time."""

    def __init__(self, guard: Guard, *, sessions: Sessions, settings: Settings, leases: LeaseTracker) -> None:
        super().__init__(guard)
        self._sessions = sessions
        self._settings = settings
        self._unary_by_token: dict[str, UnarySession] = {}
        self._leases = leases

    @open_operation
    def hello(self, client_release: str) -> str:
        """Return the daemon's release, if it can serve a client of this one."""
        require_served(client_release)
        return VERSION

    @lease_holder_operation
    def open_session(self, token: str, deliver: Deliver, received: Container[int], script: bool) -> Session:
        """Open a session whose messages go to `deliver`. `received` has the seqs of outcomes that the agent has."""
        return self._sessions.open(token, deliver, received, script)

    @lease_holder_operation
    async def heartbeat(self, tokens: Sequence[str]) -> list[str]:
        """Keep these leases alive, and return the tokens that are no longer a lease."""
        if not any(tokens):
            raise Unauthenticated("the request has no token")
        return [token for token in tokens if not self._leases.heartbeat(token)]

    @lease_holder_operation
    async def open(self, token: str) -> pb.OpenResponse:
        return await self._open_unary(token, ()).opened()

    @lease_holder_operation
    async def call(self, token: str, call: pb.Call, *, idle: bool) -> pb.CallResponse:
        return await self._unary(token).call(call, idle=idle)

    @lease_holder_operation
    async def complete(self, token: str, completion: pb.Completion, *, idle: bool) -> pb.CompleteResponse:
        return await self._unary(token).complete(completion, idle=idle)

    @lease_holder_operation
    async def finish(self, token: str, finish: pb.Finish) -> None:
        await self._unary(token).finish(finish)

    @lease_holder_operation
    async def fan_out(
        self, token: str, variants: Sequence[Variant], *, concurrency: int, number: int, parent: int
    ) -> branch_pb2.FanOutResponse:
        """Make the host call `branch` from typed arguments, and return its result in typed form."""
        unary = self._unary(token)
        variant_args = [
            {
                "label": variant.label or f"branch-{index}",
                "source": variant.path,
                "input": values.parse(values.repair(variant.input or b"{}"), "input", self._settings.value_limits),
            }
            for index, variant in enumerate(variants)
        ]
        call = pb.Call(
            number=number,
            parent=parent,
            function="branch",
            args=orjson.dumps({"variants": variant_args, "concurrency": concurrency or 1}),
            sources={variant.path: variant.files for variant in variants if variant.files is not None},
        )
        outcome = (await unary.call(call, idle=False)).outcome
        if outcome.HasField("failure"):
            return branch_pb2.FanOutResponse(seq=outcome.seq, failure=outcome.failure)
        branches = (each | {"output": orjson.dumps(each["output"])} for each in orjson.loads(outcome.result))
        return branch_pb2.FanOutResponse(
            seq=outcome.seq, outcomes=(branch_pb2.BranchOutcome(**each) for each in branches)
        )

    def _unary(self, token: str) -> UnarySession:
        unary = self._unary_by_token.get(token)
        if unary and not unary.is_closed:
            return unary
        run = self._sessions.leased_run(token)
        records = run.ledger.records.values()
        if not any(record.begin.epoch == run.epoch and not record.is_note for record in records):
            raise WrongState("the run is not open; call Open, and make the run's calls from the first")
        # The client has made live calls under this lease, so it had opened the run before the daemon restarted.
        # It was past replay, and therefore has the outcome of every call that has ended.
        return self._open_unary(token, {record.seq for record in records if not record.is_open})

    def _open_unary(self, token: str, received: Container[int]) -> UnarySession:
        def forget(unary: UnarySession) -> None:
            if self._unary_by_token.get(token) is unary:
                del self._unary_by_token[token]

        unary = self._unary_by_token[token] = UnarySession(self._sessions, token, received, on_closed=forget)
        return unary
