"""Connections to the MCP servers that the config names."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import structlog

from chidori_common.no_proxy import LOOPBACK_PATTERNS
from chidorid.config import Config, McpConfig
from chidorid.mcp.stderr import StderrTail

if TYPE_CHECKING:
    from mcp import Client

log = structlog.get_logger(__name__)

T = TypeVar("T")

_START_S = 60
_CONNECTION_CLOSED = -32000  # the JSON-RPC error code that the MCP client uses for this


class ToolError(Exception):
    """A tool has failed, or its server could not be reached. The message is for the agent."""


@dataclass(frozen=True, slots=True)
class _Connection:
    client: "asyncio.Future[Client]"
    should_close: asyncio.Event


class McpServer:
    """One MCP server.

    It is started or connected on first use, and again after it has died or timed out. A tool call is never sent twice.
    """

    def __init__(self, name: str, config: McpConfig, folder: str, environ: Mapping[str, str], reply_bytes: int) -> None:
        self.name = name
        self._reply_bytes = reply_bytes
        self.config = config
        self._folder = folder
        self._env = {key: value.get_secret_value() for key, value in config.env.items()}
        self._env |= {key: environ[key] for key in config.env_names if key in environ}
        self._headers = {key: value.get_secret_value() for key, value in config.headers.items()}
        self._stderr = StderrTail(config.command or (), self._env)
        self._connection: _Connection | None = None
        self._calls: set[asyncio.Future[Any]] = set()
        self._connection_tasks: set[asyncio.Task[None]] = set()

    @property
    def settings(self) -> dict[str, str]:
        """The variables and headers that the server is given. Some of them are secrets."""
        return self._env | self._headers

    async def tools(self) -> list[dict[str, Any]]:
        """Return the server's tools, each named `server.tool`."""

        async def listed(client: "Client") -> list[dict[str, Any]]:
            found, cursor = [], None
            while True:
                page = await client.list_tools(cursor=cursor)
                found += [
                    {
                        "name": f"{self.name}.{tool.name}",
                        "description": tool.description or "",
                        "input_schema": tool.input_schema,
                    }
                    for tool in page.tools
                ]
                if not (cursor := page.next_cursor):
                    return found

        return await self._ask(listed)

    async def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        """Run a tool. Return its structured content, or else its text, or else a list of its content blocks."""
        result = await self._ask(lambda client: client.call_tool(tool, arguments))
        blocks = [block.model_dump(mode="json", exclude_none=True) for block in result.content]
        text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        if result.is_error:
            raise ToolError(text or f"{self.name}.{tool} failed")
        if isinstance(value := result.structured_content, dict) and value.keys() == {"result"}:
            return value["result"]  # Structured content must be an object, so servers wrap other values like this.
        if value is not None:
            return value
        return text if all(block["type"] == "text" for block in blocks) else blocks

    async def close(self) -> None:
        self._drop(self._connection)
        if self._connection_tasks:
            await asyncio.wait(self._connection_tasks, timeout=5)

    async def _ask(self, request: Callable[["Client"], Awaitable[T]]) -> T:
        connection = self._connection = self._connection or self._connect()
        try:
            client = await asyncio.wait_for(asyncio.shield(connection.client), _START_S)
        except Exception as error:
            self._drop(connection)
            printed = f"; its stderr ends with:\n{tail}" if (tail := self._stderr.text()) else ""
            raise ToolError(f"the MCP server {self.name} did not start: {_cause(error)}{printed}") from None
        call = asyncio.ensure_future(asyncio.wait_for(request(client), self.config.timeout_s))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        try:
            return await call
        except TimeoutError:
            problem = f"gave no answer in {self.config.timeout_s:g} s"
        except Exception as error:
            if getattr(error, "code", _CONNECTION_CLOSED) != _CONNECTION_CLOSED and self.config.command:
                raise ToolError(f"the MCP server {self.name} refused: {_cause(error)}") from None
            problem = f"failed ({_cause(error)})"
        self._drop(connection)
        raise ToolError(f"the MCP server {self.name} {problem}; the call may have had its effect all the same")

    def _drop(self, connection: _Connection | None) -> None:
        """Have `connection` closed once its calls have ended, and use a new one for later calls."""
        if connection:
            connection.should_close.set()
        if self._connection is connection:
            self._connection = None

    def _connect(self) -> _Connection:
        connection = _Connection(asyncio.get_running_loop().create_future(), asyncio.Event())

        async def hold() -> None:
            # One task owns the connection, since the client's contexts must be left by the task that entered them.
            try:
                await asyncio.to_thread(importlib.import_module, "mcp")  # The import takes about a second.
                async with AsyncExitStack() as stack:
                    async with asyncio.timeout(_START_S):
                        connection.client.set_result(await self._open(stack))
                    await connection.should_close.wait()
                    if self._calls:  # One call that hangs is no reason to cut the others short.
                        await asyncio.wait(self._calls)
            except Exception as error:
                log.warning("MCP server lost", server=self.name, error=type(error).__name__)
                if not connection.client.done():
                    connection.client.set_exception(error)
            self._drop(connection)

        task = asyncio.create_task(hold())
        self._connection_tasks.add(task)
        task.add_done_callback(self._connection_tasks.discard)
        return connection

    async def _open(self, stack: AsyncExitStack) -> "Client":
        import httpx2
        from mcp import Client
        from mcp.client.streamable_http import streamable_http_client

        from chidorid import bounded_replies
        from chidorid.mcp import stdio

        if command := self.config.command:
            stderr = stack.enter_context(self._stderr.pipe())
            transport: Any = stdio.connect(command, self._env, self._folder, stderr, self._reply_bytes)
        else:
            unproxied, hooks = dict.fromkeys(LOOPBACK_PATTERNS), {"response": [bounded_replies.hook(self._reply_bytes)]}
            client = httpx2.AsyncClient(headers=self._headers, timeout=None, mounts=unproxied, event_hooks=hooks)
            http = await stack.enter_async_context(client)
            transport = streamable_http_client(self.config.url, http_client=http, max_sse_event_size=self._reply_bytes)
        return await stack.enter_async_context(Client(transport))


def servers_of(config: Config, environ: Mapping[str, str]) -> dict[str, McpServer]:
    folder, reply_bytes = str(config.beside("")), config.limits.reply_bytes
    return {name: McpServer(name, each, folder, environ, reply_bytes) for name, each in config.mcp.items()}


def _cause(error: BaseException) -> str:
    """Return the message of the first error inside any exception groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
