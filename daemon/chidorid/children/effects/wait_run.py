"""`wait_run`: wait for the end of any run, with no process held meanwhile."""

import orjson

from chidori_journal.model.facts import Awaited
from chidori_journal.replay.ledger import Record
from chidorid.children.actors import Actors
from chidorid.children.effects.signals import Name
from chidorid.children.factory import ChildFactory
from chidorid.effects.base import Outcome, Waiting
from chidorid.effects.context import EffectContext
from chidorid.effects.timers import Seconds
from chidorid.policy.rules import Subject
from chidorid.runs.calls import records
from chidorid.runs.lookup import RelatedRuns
from chidorid.runs.policies import may_read_outcome
from chidorid.validation import Shape


class WaitRunArgs(Shape):
    """The exact id of a run, and how long to wait for its end."""

    id: Name
    timeout: Seconds | None = None


class WaitRun(Waiting[WaitRunArgs]):
    """Ends with a run's status, and its output or error, once that run has finished."""

    function = "wait_run"
    shape = WaitRunArgs
    kind = "run"
    reusable = False

    def __init__(self, runs: RelatedRuns, factory: ChildFactory, actors: Actors) -> None:
        self._runs = runs
        self._factory = factory
        self._actors = actors

    def label(self, args: WaitRunArgs) -> str:
        return args.id

    def subject(self, args: WaitRunArgs, context: EffectContext) -> Subject:
        other = self._runs.related(args.id)
        return Subject("run:wait", {"id": args.id} | ({"agent": other.state.identity.agent} if other else {}))

    def seconds(self, args: WaitRunArgs) -> float | None:
        return args.timeout

    def expire(self, args: WaitRunArgs) -> Outcome:
        return Outcome.failed("Timeout", f"run {args.id} had not finished after {args.timeout:g} s")

    def start(self, args: WaitRunArgs, context: EffectContext, record: Record) -> Outcome | None:
        run, other = self._factory.caller(context), self._runs.related(args.id)
        if other is None:
            return Outcome.failed("NotFound", f"there is no run {args.id!r}; start it before you wait for it")
        if not may_read_outcome(run, other):
            return Outcome.failed(
                "Denied",
                f"run {args.id} is neither attached nor queued, so a run that a worker's or a back end's token has "
                "started or held cannot read its outcome",
            )
        if other is run or (other in run.ancestors() and args.timeout is None):
            return Outcome.failed("Stranded", f"run {args.id} cannot finish before this run does")
        if not other.is_finished:
            self._actors.observe(run, other)
        return None

    def poll(self, context: EffectContext, record: Record) -> Outcome | None:
        run, run_id = self._factory.caller(context), self.recorded(context, record).id
        other = self._runs.related(run_id)
        if other is None:
            return Outcome.failed("NotFound", f"run {run_id} was deleted before it finished")
        if not other.is_finished:
            return None
        run.journal.link(other.journal)  # The other run's end may not be on disk yet.
        progress = other.state.progress
        outcome = Outcome.of(
            {
                "id": other.id,
                "status": other.status.value,
                "output": orjson.Fragment(other.journal.blob(progress.output) or b"null") if progress.output else None,
                "error": other.why_it_failed() if progress.failure else None,
            }
        )
        outcome.soft_failure = progress.failure is not None
        return records.usable(run, outcome)

    def depends_on(self, context: EffectContext, record: Record) -> str:
        return self.recorded(context, record).id

    def awaited(self, context: EffectContext, record: Record) -> Awaited:
        # Like a timer, this wait ends without a person, and the run needs no process until then.
        return "timer"
