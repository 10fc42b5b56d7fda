"""The agent that every system runs, and a worker's side of the talk with the benchmark.

A worker runs in its system's own environment, so this needs only the standard library. It reads jobs from stdin
and writes events to stdout, a JSON object a line.
"""

import asyncio
import base64
import hashlib
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

HANG_AT = int(os.environ.get("HANG_AT", -1))  # the step in which the worker waits to be killed
RESUME = os.environ.get("RESUME", "")  # the run that the last worker was killed in

_step_starts: list[float] = []


def tell(event: str, **facts: Any) -> None:
    os.write(1, json.dumps({"event": event, "at": time.monotonic(), **facts}).encode() + b"\n")


class Conversation:
    """In a chat, each step is sent every message so far. Otherwise it is sent 200 bytes."""

    def __init__(self, is_chat: bool) -> None:
        self._messages: list[dict[str, str]] | None = [] if is_chat else None
        if RESUME:
            tell("replaying")

    def say(self, index: int) -> Any:
        if self._messages is None:
            return text(index, 200)
        self._messages.append({"role": "user", "content": text(index, 1000)})
        return list(self._messages)

    def hear(self, reply: dict[str, str]) -> None:
        if self._messages is not None:
            self._messages.append(reply)


def text(seed: int, size: int) -> str:
    """The same on replay, and never repeated, so that compression cannot hide it."""
    return base64.b64encode(hashlib.shake_128(b"%d" % seed).digest(size * 3 // 4)).decode()


def _reply(index: int) -> dict[str, str]:
    _step_starts.append(time.monotonic())
    if index == HANG_AT or (RESUME and len(_step_starts) == 1):
        tell("step", index=index)
    return {"role": "assistant", "content": base64.b64encode(os.urandom(750)).decode()}


def step(index: int, said: Any) -> dict[str, str]:
    reply = _reply(index)
    if index == HANG_AT:
        time.sleep(3600)
    return reply


async def async_step(index: int, said: Any) -> dict[str, str]:
    reply = _reply(index)
    if index == HANG_AT:
        await asyncio.sleep(3600)
    return reply


Run = Callable[[str, int, bool], Awaitable[object]]  # of an id, a number of steps, and whether it is a chat


def in_threads(run: Callable[[str, int, bool], object]) -> Run:
    threads = ThreadPoolExecutor(64)
    return lambda *job: asyncio.wrap_future(threads.submit(run, *job))


async def serve(run: Run, *, resumes_by_itself: bool = False) -> None:
    tell("ready")
    if RESUME and not resumes_by_itself:
        await run(RESUME, int(os.environ["STEPS"]), False)
    while line := await asyncio.to_thread(sys.stdin.readline):
        job, started = json.loads(line), time.monotonic()
        _step_starts.clear()
        await asyncio.gather(*(run(f"{job['name']}-{k}", job["steps"], job["chat"]) for k in range(job["runs"])))
        tell("done", seconds=time.monotonic() - started, step_starts=_step_starts)
