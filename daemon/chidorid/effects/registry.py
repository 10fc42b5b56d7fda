"""Every function that an agent may call."""

from collections.abc import Mapping
from typing import Any

from chidorid.effects import workspace
from chidorid.effects.base import Effect
from chidorid.effects.bodies import Step, Tool
from chidorid.effects.branch import Branch
from chidorid.effects.http import Http
from chidorid.effects.notes import Log, Mark
from chidorid.effects.prompt import Prompt
from chidorid.effects.question import Input
from chidorid.effects.readings import Now, Uuid
from chidorid.effects.timers import Sleep, Timeout
from chidorid.providers.registry import Providers

Effects = Mapping[str, Effect[Any]]


def all_effects(providers: Providers) -> Effects:
    effects: list[Effect[Any]] = [
        Step(),
        Tool(),
        Prompt(providers),
        Http(),
        Input(),
        Sleep(),
        Timeout(),
        Now(),
        Uuid(),
        Log(),
        Mark(),
        workspace.Read(),
        workspace.Write(),
        workspace.List(),
        workspace.Delete(),
        Branch(),
    ]
    return {effect.function: effect for effect in effects}
