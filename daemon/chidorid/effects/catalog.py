"""The list of the effects that involve only the calling run. To add an effect, write its module and list it here."""

from typing import Any

from chidorid.effects import mcp, memory, workspace
from chidorid.effects.agent_functions import Step, Tool
from chidorid.effects.base import Effect
from chidorid.effects.http import Http
from chidorid.effects.labels import Label
from chidorid.effects.models.prompt import Prompt
from chidorid.effects.models.provider_query import ProviderQuery
from chidorid.effects.notes import Log, Mark
from chidorid.effects.patches import Patched
from chidorid.effects.question import Input
from chidorid.effects.readings import Now, Uuid
from chidorid.effects.template import Template
from chidorid.effects.timers import Sleep, Timeout
from chidorid.mcp.servers import McpServer
from chidorid.providers.registry import Providers
from chidorid.settings import Settings


def own_effects(providers: Providers, mcp_servers: dict[str, McpServer], settings: Settings) -> list[Effect[Any]]:
    servers = mcp.Servers(mcp_servers)
    return [
        Step(),
        Tool(),
        Prompt(providers),
        ProviderQuery(providers),
        Http(settings),
        Input(),
        Sleep(),
        Timeout(),
        Now(),
        Uuid(),
        Log(),
        Mark(),
        Label(),
        Patched(),
        workspace.Read(),
        workspace.Write(),
        workspace.List(),
        workspace.Delete(),
        memory.Get(),
        memory.Set(),
        memory.GetVersioned(),
        memory.CompareAndSet(),
        memory.List(),
        memory.Delete(),
        memory.Clear(),
        Template(),
        mcp.ListTools(servers),
        mcp.CallTool(servers),
    ]
