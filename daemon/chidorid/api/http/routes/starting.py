"""Starting, forking and deleting runs."""

from typing import Any

from aiohttp import web
from pydantic import Field
from typing_extensions import TypedDict

from chidori_common.views import objects, shapes
from chidori_journal.model.filters import RunFilter
from chidori_proto.v1.common_pb2 import Terms
from chidorid.api.http.decoding import json_bytes
from chidorid.api.http.routing import Headers, Query, Seq, json_response, route
from chidorid.operations.access import Principal
from chidorid.operations.arguments import RunOptions
from chidorid.operations.deleting import DeletingOperations
from chidorid.operations.rules.signalling import NewSignal
from chidorid.operations.starting import NewRun, StartingOperations
from chidorid.scheduling.queues.admission import QueueOptions
from chidorid.validation import Shape

_HUNDRED_YEARS_MS = 100 * 365 * 86_400_000


class FirstSignal(Shape):
    """A signal that is stored together with the new run. If the run exists already, it gets the signal."""

    name: str
    payload: Any = None
    key: str = Field(default="", description="Of several signals with the same key, only the first counts.")


class StartRequest(Shape):
    """A run to start."""

    agent: str = Field(min_length=1, description="The name of a deployed agent, or of one that workers serve.")
    input: Any = Field(default={}, description="Any JSON value.")
    id: str = Field(default="", description="With an id, a start is safe to repeat. If empty, one is generated.")
    labels: dict[str, str] = Field(default={})
    model: str = Field(default="", description="The model for prompts that name none.")
    version: str = Field(default="", description="Queue the run for the workers of this version.")
    queue: str = ""
    key: str = Field(default="", description="Whom the run is for. Keys take turns in a queue.")
    priority: int = Field(default=0, ge=-1000, le=1000)
    delay_ms: int = Field(default=0, ge=0, le=_HUNDRED_YEARS_MS)
    budget_usd: float | None = Field(default=None, ge=0)
    max_calls: Seq | None = None
    signal: FirstSignal | None = None


class StartHeaders(Headers):
    traceparent: str = Field(default="", description="The run's spans are placed under this W3C trace context.")


class StartedRun(objects.RunSummary):
    """`created` is false if the run existed already. `warning` is set if no worker serves it, and so it only waits."""

    created: bool
    warning: str | None


class ForkRequest(Shape):
    """A new run that shares this run's calls before `seq`, and goes on live from there."""

    seq: Seq | None = Field(default=None, description="The first call that is not shared. If null, all are shared.")
    id: str = ""
    model: str = Field(default="", description="The fork's default model, which the call at `seq` uses too.")
    result: Any = Field(default=None, description="If given, the call at `seq` gets this result without running.")
    reuse: bool = Field(default=False, description="A later call that the origin also made takes the origin's result.")
    or_earlier: bool = Field(default=False, description="If an actor is running at `seq`, fork before it was spawned.")


class DeleteQuery(Query):
    force: bool = Field(default=False, description="If the run is unfinished, cancel it first, with no cleanup.")


class Deleted(TypedDict):
    """The ids of the top-level runs that were deleted."""

    deleted: list[str]


class StartingRoutes:
    def __init__(self, starting: StartingOperations, deleting: DeletingOperations) -> None:
        self._starting = starting
        self._deleting = deleting

    @route("POST", "/v1/runs", StartingOperations.start, statuses=(201, 200), returns=StartedRun)
    async def start_run(self, caller: Principal, body: StartRequest, headers: StartHeaders) -> web.Response:
        """Start a run.

        The daemon launches a deployed agent. Any other name is queued for workers, even if none serves it yet.

        If a run has this id, agent and input already, that run is returned, with the status 200.
        """
        signal = body.signal
        new = NewRun(
            id=body.id,
            agent=body.agent,
            input=json_bytes(body.input),
            model=body.model,
            labels=body.labels,
            options=RunOptions(Terms(budget_usd=body.budget_usd, max_calls=body.max_calls)),
            traceparent=headers.traceparent,
            queue=True,
            version=body.version,
            signal=NewSignal(signal.name, json_bytes(signal.payload), signal.key, "", False) if signal else None,
            queueing=QueueOptions(body.queue, body.key, body.priority, body.delay_ms),
        )
        started = await self._starting.start(caller, new)
        shown = StartedRun(**shapes.summary(started.run), created=started.created, warning=started.warning or None)
        return json_response(shown, 201 if started.created else 200)

    @route("POST", "/v1/runs/{run_id}/fork", StartingOperations.fork, statuses=(201,))
    async def fork_run(self, caller: Principal, run_id: str, body: ForkRequest) -> objects.RunSummary:
        """Fork a run from one of its calls, with another result for that call or another model."""
        run = await self._starting.fork(
            caller,
            run_id,
            fork_id=body.id,
            at_seq=body.seq,
            or_earlier=body.or_earlier,
            program=None,
            model=body.model,
            result=json_bytes(body.result) if "result" in body.model_fields_set else None,
            reuse=body.reuse,
            options=RunOptions(),
        )
        return shapes.summary(run)

    @route("DELETE", "/v1/runs/{run_id}", DeletingOperations.delete)
    async def delete_run(self, caller: Principal, run_id: str, query: DeleteQuery) -> Deleted:
        """Delete a run, with its children."""
        done = await self._deleting.delete(caller, run_id, RunFilter(), force=query.force, compact=None, dry_run=False)
        return {"deleted": list(done.deleted)}
