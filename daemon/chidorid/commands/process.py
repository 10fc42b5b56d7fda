"""One command's process: its input, its output, and its end."""

import asyncio
import codecs
import os
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from chidori_common.redaction.replacer import Replacer, StreamReplacer
from chidorid.launching.processes import kill_group
from chidorid.sandbox.commands import Invocation
from chidorid.sandbox.sizes import size_of

_KEPT_CHARACTERS = 512 * 1024  # Of a longer output, this much of the start and this much of the end are kept.
_READ_BYTES = 2**16
_SIZE_POLL_S = 0.25
_DRAIN_S = 2.0  # Without a sandbox, a process that has left the group may keep the pipes open.


class OverDiskLimit(Exception):
    """The command has made its private copy larger than it may be."""


@dataclass(frozen=True, slots=True)
class Exit:
    """How a command has ended. `code` is 128 plus the signal's number if a signal ended it."""

    code: int
    stdout: str
    stderr: str
    truncated: bool


class Output:
    """Collects one output stream as text, and passes its start on as it comes. No cut falls inside a secret."""

    def __init__(self, secrets: Replacer, stream: Callable[[str], None]) -> None:
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.left_out = 0
        self._secrets = StreamReplacer(secrets)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._stream = stream
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._head_size = self._tail_size = 0

    @property
    def text(self) -> str:
        gap = f"\n[chidorid] {self.left_out:,} characters are left out here\n" if self.left_out else ""
        return "".join((*self._head, gap, *self._tail))

    def feed(self, data: bytes) -> None:
        self._add(self._decoder.decode(self._secrets.feed(data)))

    def end(self) -> None:
        self._add(self._decoder.decode(self._secrets.finish(), final=True))
        self.ended.set_result(None)

    def _add(self, text: str) -> None:
        if self._head_size < _KEPT_CHARACTERS:
            self._head.append(text)
            self._head_size += len(text)
            self._stream(text)
            return
        self._tail.append(text)
        self._tail_size += len(text)
        while self._tail_size - len(self._tail[0]) >= _KEPT_CHARACTERS:
            dropped = len(self._tail.popleft())
            self._tail_size -= dropped
            self.left_out += dropped


async def run(
    invocation: Invocation, stdin: bytes, stdout: Output, stderr: Output, *, folder: Path, limit_bytes: int
) -> Exit:
    """Run a command to its end. However this returns, even if it is cancelled, the command's processes are killed."""
    with ExitStack() as stack:
        given = stack.enter_context(tempfile.TemporaryFile(dir=folder))
        given.write(stdin)
        given.seek(0)
        writers = [_pipe_to(output, stack) for output in (stdout, stderr)]
        process = subprocess.Popen(
            invocation.argv,
            cwd=invocation.cwd,
            env=invocation.env,
            pass_fds=[invocation.spec.fileno()] if invocation.spec else [],
            stdin=given,
            stdout=writers[0],
            stderr=writers[1],
            start_new_session=True,
        )
        for writer in writers:
            writer.close()
        exited = _wait_without_reaping(process.pid)
        try:
            await _watch_size(exited, folder, limit_bytes)
        finally:
            kill_group(process.pid)  # The process has not been reaped, so its id cannot be another's yet.
            exited.add_done_callback(lambda _: process.wait())
        await asyncio.wait([stdout.ended, stderr.ended], timeout=_DRAIN_S)
        code = process.wait()
        return Exit(128 - code if code < 0 else code, stdout.text, stderr.text, bool(stdout.left_out + stderr.left_out))


async def _watch_size(exited: "asyncio.Future[None]", folder: Path, limit_bytes: int) -> None:
    """Wait for the exit, and raise `OverDiskLimit` if the folder passes the limit first."""
    pause_s = _SIZE_POLL_S
    while not (await asyncio.wait([exited], timeout=pause_s))[0]:
        started = time.monotonic()
        if await asyncio.to_thread(size_of, bytes(folder)) > limit_bytes:
            raise OverDiskLimit
        pause_s = max(_SIZE_POLL_S, 5 * (time.monotonic() - started))  # A large folder is measured less often.


def _pipe_to(output: Output, stack: ExitStack) -> IO[bytes]:
    """Return the writing end of a pipe that feeds `output` until `stack` closes.

    uvloop's `connect_read_pipe` closes a descriptor twice, and by the second time another thread may own its number.
    """
    loop, (reader, writer) = asyncio.get_running_loop(), os.pipe()

    def read() -> None:
        if data := os.read(reader, _READ_BYTES):
            output.feed(data)
        else:
            loop.remove_reader(reader)
            output.end()

    stack.callback(os.close, reader)
    loop.add_reader(reader, read)
    stack.callback(loop.remove_reader, reader)
    return stack.enter_context(open(writer, "wb", buffering=0))


def _wait_without_reaping(pid: int) -> "asyncio.Future[None]":
    """Wait on a thread of its own, since a command may run for longer than a shared thread can be spared."""
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[None] = loop.create_future()

    def wait() -> None:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with suppress(RuntimeError):  # The daemon is stopping.
            loop.call_soon_threadsafe(exited.set_result, None)

    threading.Thread(target=wait, name=f"command {pid}", daemon=True).start()
    return exited
