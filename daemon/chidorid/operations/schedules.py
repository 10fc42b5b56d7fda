"""Operations on schedules, and the way in which a schedule starts and cancels its runs."""

from collections.abc import Callable

import orjson

from chidori_journal.errors import Invalid
from chidori_proto.v1 import schedules_pb2 as pb
from chidori_proto.v1.runs_pb2 import Run, StartRequest
from chidorid.clock import now_ms
from chidorid.operations.access import OPERATORS, READERS, Guard, Operations, Principal, operation
from chidorid.operations.arguments import MAX_NAME_CHARACTERS
from chidorid.operations.starting import NewRun, StartingOperations
from chidorid.operations.steering import SteeringOperations
from chidorid.runs import ids
from chidorid.runs.resources.environments import Environments
from chidorid.schedules.scheduler import Scheduler
from chidorid.schedules.storage import NAME_LABEL
from chidorid.schedules.ticks import Ticks

_MAX_NAME_CHARACTERS = 64

DecodeStart = Callable[[StartRequest], NewRun]


class ScheduledRuns:
    """Starts and cancels runs for schedules. Only an operator can add a schedule, so it acts as one."""

    def __init__(self, starting: StartingOperations, steering: SteeringOperations, decode: DecodeStart) -> None:
        self._starting = starting
        self._steering = steering
        self._decode = decode

    async def start(self, request: StartRequest) -> Run:
        return (await self._starting.start(Principal("operator"), self._decode(request))).run

    async def cancel(self, run_id: str) -> None:
        await self._steering.cancel(Principal("operator"), run_id)


class ScheduleOperations(Operations):
    """Lets an operator manage schedules, and a reader list them."""

    def __init__(
        self,
        guard: Guard,
        scheduler: Scheduler,
        starting: StartingOperations,
        environments: Environments,
        decode: DecodeStart,
    ) -> None:
        super().__init__(guard)
        self._scheduler = scheduler
        self._starting = starting
        self._environments = environments
        self._decode = decode

    @operation(OPERATORS, needs_writable_store=True)
    async def add(self, caller: Principal, spec: pb.ScheduleSpec, start: StartRequest, *, replace: bool) -> pb.Schedule:
        """Add a schedule, unless its runs could not start. That is better learned now than at three in the morning."""
        _normalize(spec)
        if start.id or start.HasField("attach") or start.workspace or start.HasField("host_folder"):
            raise Invalid("the start of a schedule may have no id, no attach and no workspace")
        start.labels[NAME_LABEL] = spec.name
        agent = await self._starting.check(caller, self._decode(start))
        if spec.tick_key and not isinstance(orjson.loads(start.input or b"null"), dict):
            raise Invalid("the tick can be put only into an input that is an object")
        if needs := await self._starting.needs_of(caller, self._decode(start)):
            start.launch.needs[:] = needs
        env = dict(start.env)
        start.ClearField("env")
        start.ClearField("traceparent")
        given = (start.input, *(text.encode() for text in (*start.arguments, *start.labels.values(), start.key)))
        vault = self._environments.vault_for(env)
        if any(vault.conceal(each) != each for each in given):
            raise Invalid("the schedule's input or arguments hold a secret, which it would store; pass it with --env")
        return await self._scheduler.add(spec, agent, start, env, replace=replace)

    @operation(READERS)
    async def list_schedules(
        self, caller: Principal, *, after: str = "", limit: int | None = None
    ) -> list[pb.Schedule]:
        """List the schedules by name, beginning with the first whose name sorts after `after`."""
        return self._scheduler.views(after=after, limit=limit)

    @operation(OPERATORS, needs_writable_store=True)
    async def set_paused(self, caller: Principal, name: str, *, paused: bool) -> pb.Schedule:
        return await self._scheduler.set_paused(name, paused=paused)

    @operation(OPERATORS, needs_writable_store=True)
    async def run_now(self, caller: Principal, name: str) -> Run:
        return await self._scheduler.run_now(name)

    @operation(OPERATORS, needs_writable_store=True)
    async def remove(self, caller: Principal, name: str) -> None:
        await self._scheduler.remove(name)


def _normalize(spec: pb.ScheduleSpec) -> None:
    """Fill in a spec's defaults, and raise `Invalid` unless it is valid."""
    if len(spec.name) > _MAX_NAME_CHARACTERS:
        raise Invalid(f"a schedule's name has up to {_MAX_NAME_CHARACTERS} characters")
    try:
        ids.check(spec.name)
    except Invalid as error:
        raise Invalid(f"a schedule's name begins the ids of its runs, and {error}") from None
    if spec.overlap not in pb.Overlap.values() or spec.missed not in pb.Missed.values():
        raise Invalid("overlap or missed has a value that this daemon does not know")
    if len(spec.tick_key) > MAX_NAME_CHARACTERS:
        raise Invalid(f"the tick's key is over the limit of {MAX_NAME_CHARACTERS} characters")
    spec.time_zone = spec.time_zone or "UTC"
    spec.overlap, spec.missed = spec.overlap or pb.OVERLAP_WAIT, spec.missed or pb.MISSED_LATEST
    if Ticks(spec.cron, spec.time_zone).first_after(now_ms()) is None:
        raise Invalid(f"the cron expression {spec.cron!r} names no time in the years to come")
