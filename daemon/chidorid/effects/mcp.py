"""`list_tools` and `call_tool`: the tools of MCP servers, run by the daemon."""

from fnmatch import fnmatchcase
from typing import Any

from pydantic import Field

from chidorid.effects.base import Outcome, Task
from chidorid.effects.context import EffectContext, Progress
from chidorid.mcp.servers import McpServer, ToolError
from chidorid.policy.rules import Subject
from chidorid.validation import Shape


class Servers:
    """The configured MCP servers. A tool's full name is `server.tool`."""

    def __init__(self, by_name: dict[str, McpServer]) -> None:
        self.by_name = by_name

    def split(self, name: str) -> tuple[McpServer | None, str]:
        """Return a tool's server and its own name. The server is None if there are several and `name` has none."""
        server, dot, tool = name.partition(".")
        if dot and server in self.by_name:
            return self.by_name[server], tool
        return next(iter(self.by_name.values())) if len(self.by_name) == 1 else None, name

    async def tools(self, name: str) -> list[dict[str, Any]]:
        """Return the tools of the server with this name, or else the one tool with this name."""
        if name in self.by_name:
            return await self.by_name[name].tools()
        server, tool = self.split(name)
        listed = [each for one in ([server] if server else self.by_name.values()) for each in await one.tools()]
        found = [each for each in listed if each["name"].partition(".")[2] == tool]
        if len(found) != 1:
            known = (
                ", ".join(each["name"] for each in found or listed) or "none; name a server under [mcp] in the config"
            )
            raise ToolError(
                f"{'more than one' if found else 'no'} MCP tool is called {name!r}; there are: {known[:2000]}"
            )
        return found


class ListArgs(Shape):
    """The servers or tools to list. An empty list means all servers."""

    names: list[str] = Field(default_factory=list)


class ListTools(Task[ListArgs]):
    """Gives the names, descriptions and schemas of MCP tools."""

    function = "list_tools"
    shape = ListArgs

    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    def label(self, args: ListArgs) -> str:
        return ", ".join(args.names)

    def excerpt(self, result: Any) -> str:
        return ", ".join(tool["name"] for tool in result)

    async def perform(self, args: ListArgs, progress: Progress) -> Outcome:
        try:
            listed = [tool for name in args.names or self._servers.by_name for tool in await self._servers.tools(name)]
        except ToolError as error:
            return Outcome.failed("ToolError", str(error))
        return Outcome.of(list({tool["name"]: tool for tool in listed}.values()))


class CallArgs(Shape):
    """The name of an MCP tool, with or without its server's, and its arguments."""

    name: str = Field(min_length=1, max_length=256)
    args: dict[str, Any] = Field(default_factory=dict)


class CallTool(Task[CallArgs]):
    """Calls an MCP tool. A crash of the daemon leaves the call in doubt, unless the tool is set as idempotent."""

    function = "call_tool"
    shape = CallArgs

    def __init__(self, servers: Servers) -> None:
        self._servers = servers

    def label(self, args: CallArgs) -> str:
        return args.name

    def subject(self, args: CallArgs, context: EffectContext) -> Subject:
        server, tool = self._servers.split(args.name)
        return Subject(f"tool:{server.name}.{tool}" if server else f"tool:{tool}", args.args, alias=f"tool:{tool}")

    def is_unsafe(self, args: CallArgs, *, idempotent: bool) -> bool:
        """Only the operator can vouch for a tool: neither the agent nor the server's own hints."""
        server, tool = self._servers.split(args.name)
        return not (server and any(fnmatchcase(tool, pattern) for pattern in server.config.idempotent))

    async def perform(self, args: CallArgs, progress: Progress) -> Outcome:
        context, (server, tool) = progress.context, self._servers.split(args.name)
        try:
            if server is None:
                if args.name in self._servers.by_name:
                    raise ToolError(f"{args.name} is a server; name one of its tools, as {args.name}.TOOL")
                full = args.model_copy(update={"name": (await self._servers.tools(args.name))[0]["name"]})
                verdict = context.policy.decide(self.subject(full, context))
                if verdict.decision != "allow" and verdict != context.policy.decide(self.subject(args, context)):
                    return Outcome.failed("Denied", f"policy has a rule for {full.name}; call it by that name")
                return await self.perform(full, progress)
            return Outcome.of(await server.call(tool, args.args))
        except ToolError as error:
            return Outcome.failed("ToolError", str(error))

    async def close(self) -> None:
        for server in self._servers.by_name.values():
            await server.close()
