"""Every function that an agent may call."""

from collections.abc import Mapping
from typing import Any

from chidorid.children.effects import actors
from chidorid.children.effects.branch import Branch
from chidorid.children.effects.call_agent import CallAgent
from chidorid.children.effects.signals import PollSignal, WaitSignal
from chidorid.effects import mcp, memory, workspace
from chidorid.effects.agent_functions import Step, Tool
from chidorid.effects.base import Effect
from chidorid.effects.http import Http
from chidorid.effects.models.prompt import Prompt
from chidorid.effects.models.provider_query import ProviderQuery
from chidorid.effects.notes import Log, Mark
from chidorid.effects.question import Input
from chidorid.effects.readings import Now, Uuid
from chidorid.effects.template import Template
from chidorid.effects.timers import Sleep, Timeout
from chidorid.mcp.servers import McpServer
from chidorid.providers.registry import Providers

Effects = Mapping[str, Effect[Any]]


def all_effects(providers: Providers, mcp_servers: dict[str, McpServer]) -> Effects:
    servers = mcp.Servers(mcp_servers)
    effects: list[Effect[Any]] = [
        Step(),
        Tool(),
        Prompt(providers),
        ProviderQuery(providers),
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
        memory.Get(),
        memory.Set(),
        memory.List(),
        memory.Delete(),
        memory.Clear(),
        Template(),
        mcp.ListTools(servers),
        mcp.CallTool(servers),
        WaitSignal(),
        PollSignal(),
        Branch(),
        CallAgent(),
        actors.Spawn(),
        actors.Send(),
        actors.Join(),
        actors.Stop(),
        actors.Status(),
        actors.Lookup(),
    ]
    return {effect.function: effect for effect in effects}
