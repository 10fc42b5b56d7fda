"""`call_agent`: run another agent as a child, and wait for its output."""

from collections.abc import Mapping

import orjson

from chidori_journal.model.facts import Awaited
from chidori_journal.replay.ledger import Record
from chidori_proto.v1.common_pb2 import Source
from chidorid.children.effects.child_args import ChildArgs
from chidorid.children.factory import ChildFactory
from chidorid.children.sub_agents import SubAgents
from chidorid.effects.base import Outcome, Waiting
from chidorid.effects.context import EffectContext
from chidorid.policy.rules import Subject
from chidorid.runs.family import awaited_by_waiting_for


class CallAgent(Waiting[ChildArgs]):
    """Ends with the sub-agent's output or error. Cancelling the call cancels the sub-agent."""

    function = "call_agent"
    shape = ChildArgs
    kind = "children"
    reusable = False  # This holds inside a step or tool. For a call at the top level, `can_reuse` decides.

    def __init__(self, factory: ChildFactory, sub_agents: SubAgents) -> None:
        self._factory = factory
        self._sub_agents = sub_agents

    def label(self, args: ChildArgs) -> str:
        return args.source

    def subject(self, args: ChildArgs, context: EffectContext) -> Subject:
        return Subject("child:agent", dict(args))

    def prepare(self, args: ChildArgs, context: EffectContext, sent: Mapping[str, Source]) -> None:
        args.program(self._factory, context, sent)

    def can_reuse(self, args: ChildArgs, context: EffectContext, origin_id: str, record: Record) -> bool:
        child, program = self._sub_agents.of(origin_id, record), args.prepared_program
        return child is not None and program is not None and self._sub_agents.can_stand_in_for(child, program)

    def start(self, args: ChildArgs, context: EffectContext, record: Record) -> None:
        if child := self._sub_agents.of(context.run_id, record):
            self._sub_agents.retry(child)
            return
        parent, program = self._factory.caller(context), args.program(self._factory, context, {})
        self._sub_agents.start(parent, record, args.source, program, orjson.dumps(args.input), args.restriction)

    def poll(self, context: EffectContext, record: Record) -> Outcome | None:
        child = self._sub_agents.of(context.run_id, record)
        return self._sub_agents.outcome(child) if child else None

    def stop(self, context: EffectContext, record: Record) -> None:
        if child := self._sub_agents.of(context.run_id, record):
            self._sub_agents.cancel(child)

    def depends_on(self, context: EffectContext, record: Record) -> str:
        child = self._sub_agents.of(context.run_id, record)
        return child.id if child else ""

    def awaited(self, context: EffectContext, record: Record) -> Awaited:
        child = self._sub_agents.of(context.run_id, record)
        return awaited_by_waiting_for([child] if child else [])
