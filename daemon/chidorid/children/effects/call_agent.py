"""`call_agent`, and what it has in common with spawning an actor."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import orjson
from pydantic import AfterValidator, Field, PrivateAttr

from chidori_journal.errors import Invalid
from chidori_journal.model.files import normal_path
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import Awaited, Narrowing, Parentage
from chidori_journal.replay.ledger import Record
from chidori_proto.v1.common_pb2 import Source
from chidorid.effects.base import Ending, Waiting
from chidorid.policy.rules import Subject
from chidorid.validation import Shape

if TYPE_CHECKING:
    from chidorid.launching.programs import Program
    from chidorid.runs.run import Run


class ChildArgs(Shape):
    source: str = Field(min_length=1)
    input: Any = Field(default_factory=dict)
    model: str | None = Field(default=None, min_length=1, max_length=256)
    tools: list[str] | None = Field(default=None, max_length=1000)
    workspace: Annotated[str, AfterValidator(normal_path)] | None = None
    _program: "Program | None" = PrivateAttr(default=None)

    def program(self, run: "Run", sent: Mapping[str, Source]) -> "Program":
        if len(list(run.family.ancestors())) >= (limit := run.engine.config.limits.depth):
            raise Invalid(f"children nest {limit} deep at most (limits.depth)")
        self._program = self._program or run.family.find_program(self.source, sent)
        return self._program

    def narrow(self, child: "Run") -> None:
        narrowing = Narrowing(self.model, None if self.tools is None else tuple(self.tools), self.workspace or None)
        child.state.narrowings += (narrowing,) * (narrowing != Narrowing())
        child.state.model = self.model or child.state.model


class CallAgent(Waiting[ChildArgs]):
    function = "call_agent"
    shape = ChildArgs
    kind = "children"
    reusable = False  # in a body. By itself, `can_reuse` decides.

    def label(self, args: ChildArgs) -> str:
        return args.source

    def subject(self, args: ChildArgs, run: "Run") -> Subject:
        return Subject("child:agent", dict(args))

    def prepare(self, args: ChildArgs, run: "Run", sent: Mapping[str, Source]) -> None:
        args.program(run, sent)

    def can_reuse(self, args: ChildArgs, run: "Run", origin: "Run", record: Record) -> bool:
        child, effects = _child(origin, record), run.engine.effects
        if child is None or args._program is None or child.versions.first_tree() != args._program.source.id:
            return False
        functions = {each.begin.function for each in child.journal.ledger.records.values()}
        return all(function in effects and effects[function].reusable for function in functions)

    def start(self, args: ChildArgs, run: "Run", record: Record) -> None:
        if child := _child(run, record):  # The call is being retried.
            if child.state.status in (Status.FAILED, Status.CANCELLED):
                child.reopen(retry_failed_calls=child.state.status is Status.FAILED)
            return
        program, parentage = (
            args.program(run, {}),
            Parentage("agent", run.id, run.state.number, record.seq, label=args.source[-128:]),
        )
        child = run.family.add_child(_id(run, record), parentage, program, orjson.dumps(args.input), b"")
        child.versions.pin(child.versions.keep(program.source), "run_start", after="")
        args.narrow(child)

    def poll(self, run: "Run", record: Record) -> Ending | None:
        child = _child(run, record)
        if child is None or not child.is_finished:
            return None
        if child.state.status is Status.CANCELLED:
            return Ending.failed("Stranded", f"the sub-agent {child.id} was cancelled")
        return (
            Ending(failure=child.state.failure)
            if child.state.failure
            else Ending(child.journal.blob(child.state.output))
        )

    def stop(self, run: "Run", record: Record) -> None:
        if (child := _child(run, record)) and not child.is_finished:
            child.cancel()

    def depends_on(self, run: "Run", record: Record) -> "Run | None":
        return _child(run, record)

    def awaited(self, run: "Run", record: Record) -> Awaited:
        return run.family.awaited_of([child] if (child := _child(run, record)) else [])


def _id(run: "Run", record: Record) -> str:
    return f"{run.id}-op{record.seq}-agent"


def _child(run: "Run", record: Record) -> "Run | None":
    return run.engine.get(_id(run, record))
