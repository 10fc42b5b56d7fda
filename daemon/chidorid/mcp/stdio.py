"""MCP over a process's standard input and output. The library's own transport would read a line of any length."""

import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TextIO

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import CONNECTION_CLOSED, ErrorData, JSONRPCError, JSONRPCRequest, RequestId, jsonrpc_message_adapter

from chidori_journal.model.values import repair

_EXIT_S = 2
_CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)

_Incoming = SessionMessage | Exception


@asynccontextmanager
async def connect(
    command: Sequence[str], env: Mapping[str, str], folder: str, stderr: TextIO, most_bytes: int
) -> AsyncIterator[tuple[MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]]]:
    """Start a server, and yield the streams of its messages and of those for it."""
    variables = {**get_default_environment(), **env}
    process = await anyio.open_process(command, env=variables, cwd=folder, stderr=stderr, start_new_session=True)
    assert process.stdin and process.stdout
    to_client, from_server = anyio.create_memory_object_stream[_Incoming]()
    to_server, from_client = anyio.create_memory_object_stream[SessionMessage]()
    relay = _Relay(to_client, most_bytes)
    with to_client, from_server, to_server, from_client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(relay.read, process.stdout)
            tasks.start_soon(relay.write, from_client, process.stdin)
            try:
                yield from_server, to_server
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop(process)
                tasks.cancel_scope.cancel()


class _Relay:
    def __init__(self, to_client: MemoryObjectSendStream[_Incoming], most_bytes: int) -> None:
        self._to_client = to_client
        self._most_bytes = most_bytes
        self._unanswered: set[RequestId | None] = set()

    async def read(self, stdout: ByteReceiveStream) -> None:
        line = bytearray()
        with self._to_client, suppress(*_CLOSED):
            async for piece in stdout:
                *ends, rest = piece.split(b"\n")
                for end in ends:
                    line += end
                    await self._to_client.send(self._parsed(line))
                    line.clear()
                line += rest
                if len(line) > self._most_bytes:
                    await self._fail_requests(f"a reply is over the limit of {self._most_bytes:,} bytes")
                    return

    async def write(self, messages: MemoryObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
        try:
            async for each in messages:
                if isinstance(each.message, JSONRPCRequest):
                    self._unanswered.add(each.message.id)
                await stdin.send(f"{each.message.model_dump_json(by_alias=True, exclude_unset=True)}\n".encode())
        except _CLOSED:
            self._to_client.close()  # Requests then fail at once, and do not wait for their timeout.

    def _parsed(self, line: bytearray) -> _Incoming:
        try:
            text = repair(line.decode(errors="replace").encode())
            message = jsonrpc_message_adapter.validate_json(text, by_name=False)
        except ValueError:  # Servers print other things too. The error would quote the line, which may hold a secret.
            return ValueError("the server printed a line that is no message")
        if not hasattr(message, "method"):
            self._unanswered.discard(message.id)
        return SessionMessage(message)

    async def _fail_requests(self, why: str) -> None:
        for request_id in list(self._unanswered):
            error = JSONRPCError(jsonrpc="2.0", id=request_id, error=ErrorData(code=CONNECTION_CLOSED, message=why))
            await self._to_client.send(SessionMessage(error))


async def _stop(process: Process) -> None:
    """Close the server's input, and then signal its process group until it has exited, as the protocol prescribes."""
    assert process.stdin
    with suppress(*_CLOSED), anyio.move_on_after(_EXIT_S):
        await process.stdin.aclose()
        await process.wait()
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.returncode is None:
            with suppress(OSError), anyio.move_on_after(_EXIT_S):
                os.killpg(process.pid, number)
                await process.wait()
    with suppress(*_CLOSED), anyio.move_on_after(_EXIT_S):
        await process.aclose()
