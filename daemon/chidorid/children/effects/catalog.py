"""The list of the effects that involve other runs."""

from typing import Any

from chidorid.children.actors import Actors
from chidorid.children.branches import Branches
from chidorid.children.effects import actors as on_actors
from chidorid.children.effects.adopt import Adopt
from chidorid.children.effects.branch import Branch
from chidorid.children.effects.call_agent import CallAgent
from chidorid.children.effects.signals import PollSignal, Reply, WaitSignal
from chidorid.children.effects.wait_run import WaitRun
from chidorid.children.factory import ChildFactory
from chidorid.children.sub_agents import SubAgents
from chidorid.effects.base import Effect
from chidorid.runs.asks import Asks
from chidorid.runs.lookup import RelatedRuns
from chidorid.settings import Settings


def child_effects(
    runs: RelatedRuns,
    factory: ChildFactory,
    branches: Branches,
    sub_agents: SubAgents,
    actors: Actors,
    asks: Asks,
    settings: Settings,
) -> list[Effect[Any]]:
    return [
        WaitSignal(factory, actors),
        PollSignal(factory),
        Reply(factory, asks),
        WaitRun(runs, factory, actors),
        Branch(factory, branches, settings),
        Adopt(factory, branches),
        CallAgent(factory, sub_agents),
        on_actors.Spawn(factory, actors),
        on_actors.Send(factory, actors),
        on_actors.Join(factory, actors),
        on_actors.Stop(factory, actors),
        on_actors.Status(factory, actors),
        on_actors.Lookup(factory, actors),
    ]
