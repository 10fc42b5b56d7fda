"""Moving a run on: ending its waits, and cancelling, pausing and resuming it."""

from typing import Any, Self

from pydantic import AwareDatetime, Field, model_validator

from chidori_common.views import objects, shapes
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.common_pb2 import Terms
from chidorid.api.http.decoding import json_bytes
from chidorid.api.http.routes.filters import epoch_ms
from chidorid.api.http.routing import Seq, route
from chidorid.operations.access import Principal
from chidorid.operations.arguments import RunOptions, WaitRef
from chidorid.operations.steering import SteeringOperations
from chidorid.validation import Shape

_BY = "The person for whom a back end acts. It is recorded beside the token's name."


class _Decision(Shape):
    seq: int = Field(ge=1, lt=2**63, description="The `seq` of the wait.")
    occurrence: int = Field(default=1, ge=1, lt=2**32, description="The `occurrence` of the wait.")
    since: AwareDatetime | None = Field(
        default=None,
        strict=False,
        description="The `since` of the wait. With it, this cannot decide a later run that has the same id.",
    )

    @property
    def wait(self) -> WaitRef:
        return WaitRef(self.seq, self.occurrence, max(1, epoch_ms(self.since)) if self.since else 0)


class AnswerRequest(_Decision):
    """If the question has choices, the answer must be one of them."""

    answer: str


class ApproveRequest(_Decision):
    """An approval of a call that policy holds."""

    always: bool = Field(default=False, description="Also approve this run's other calls of the same target.")
    by: str = Field(default="", description=_BY)


class DenyRequest(_Decision):
    """A denial of a call that policy holds."""

    reason: str = Field(default="", description="The agent is told this.")
    by: str = Field(default="", description=_BY)


class ResolveRequest(_Decision):
    """Give exactly one of `result`, `retry` and `fail`."""

    result: Any = Field(default=None, description="The call did have its effect, and this is its result.")
    retry: bool = Field(default=False, description="Run the call again.")
    fail: str | None = Field(default=None, description="Fail the call with this message.")

    @property
    def has_result(self) -> bool:
        return "result" in self.model_fields_set

    @model_validator(mode="after")
    def _has_one_resolution(self) -> Self:
        if sum((self.has_result, self.retry, self.fail is not None)) != 1:
            raise ValueError("give exactly one of result, retry and fail")
        return self


class CancelRequest(Shape):
    """A cancellation."""

    force: bool = Field(default=False, description="End the run at once, with no time to clean up.")


class ResumeRequest(Shape):
    """Only an operator may change the limits."""

    retry_failed: bool = Field(default=False, description="Reopen a failed run, at the call that made it fail.")
    budget_usd: float | None = Field(default=None, ge=0)
    max_calls: Seq | None = None


class Decided(objects.RunSummary):
    """The run that was waiting, which may be a child of the one in the path, and the seq of its call."""

    seq: int


class SteeringRoutes:
    def __init__(self, steering: SteeringOperations) -> None:
        self._steering = steering

    @route("POST", "/v1/runs/{run_id}/answer", SteeringOperations.answer)
    async def answer(self, caller: Principal, run_id: str, body: AnswerRequest) -> Decided:
        """Answer a question."""
        return _decided(*await self._steering.answer(caller, run_id, body.wait, body.answer))

    @route("POST", "/v1/runs/{run_id}/approve", SteeringOperations.approve)
    async def approve(self, caller: Principal, run_id: str, body: ApproveRequest) -> Decided:
        """Let a held call run."""
        return _decided(*await self._steering.approve(caller, run_id, body.wait, by=body.by, always=body.always))

    @route("POST", "/v1/runs/{run_id}/deny", SteeringOperations.deny)
    async def deny(self, caller: Principal, run_id: str, body: DenyRequest) -> Decided:
        """Fail a held call."""
        return _decided(*await self._steering.deny(caller, run_id, body.wait, by=body.by, reason=body.reason))

    @route("POST", "/v1/runs/{run_id}/resolve", SteeringOperations.resolve)
    async def resolve(self, caller: Principal, run_id: str, body: ResolveRequest) -> Decided:
        """Decide a call that was interrupted, and may or may not have had its effect."""
        result = json_bytes(body.result) if body.has_result else None
        return _decided(
            *await self._steering.resolve(caller, run_id, body.wait, result=result, failure=body.fail, retry=body.retry)
        )

    @route("POST", "/v1/runs/{run_id}/cancel", SteeringOperations.cancel)
    async def cancel(self, caller: Principal, run_id: str, body: CancelRequest) -> objects.RunSummary:
        """Cancel a run and its children. The run may still be cleaning up when this returns."""
        return shapes.summary(await self._steering.cancel(caller, run_id, force=body.force))

    @route("POST", "/v1/runs/{run_id}/pause", SteeringOperations.pause)
    async def pause(self, caller: Principal, run_id: str) -> objects.RunSummary:
        """Hold a run and its children before their next calls, until it is resumed."""
        return shapes.summary(await self._steering.pause(caller, run_id))

    @route("POST", "/v1/runs/{run_id}/resume", SteeringOperations.resume)
    async def resume(self, caller: Principal, run_id: str, body: ResumeRequest) -> objects.RunSummary:
        """Have a stopped run go on, with the code that it has."""
        run = await self._steering.resume(
            caller,
            run_id,
            None,
            RunOptions(Terms(budget_usd=body.budget_usd, max_calls=body.max_calls)),
            allow_source_change=False,
            retry_failed=body.retry_failed,
            lax=False,
            python="",
            ignore_rules=None,
        )
        return shapes.summary(run)


def _decided(run: pb.Run, seq: int) -> Decided:
    return Decided(**shapes.summary(run), seq=seq)
