"""The agent that every system runs, and the loop by which a worker takes jobs from the benchmark.

A worker runs in its system's own environment, so this module uses only the standard library. The worker reads jobs
from stdin and writes events to stdout, with one JSON object on each line.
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

HANG_AT = int(os.environ.get("HANG_AT", -1))  # The index of the step in which the worker waits to be killed.
RESUME = os.environ.get("RESUME", "")  # The id of the run to resume, whose previous worker was killed.

_step_starts: list[float] = []


def report(event: str, **facts: Any) -> None:
    os.write(1, json.dumps({"event": event, "at": time.monotonic(), **facts}).encode() + b"\n")


class Conversation:
    """Makes the argument of each step: in a chat, every message so far, and otherwise 200 bytes of text."""

    def __init__(self, is_chat: bool) -> None:
        self._messages: list[dict[str, str]] | None = [] if is_chat else None
        if RESUME:
            report("replaying")

    def say(self, index: int) -> Any:
        if self._messages is None:
            return text(index, 200)
        self._messages.append({"role": "user", "content": text(index, 1000)})
        return list(self._messages)

    def hear(self, reply: dict[str, str]) -> None:
        if self._messages is not None:
            self._messages.append(reply)


def text(seed: int, size: int) -> str:
    """Return text that is the same on replay, but differs for each seed, so that compression cannot hide its size."""
    return base64.b64encode(hashlib.shake_128(b"%d" % seed).digest(size * 3 // 4)).decode()


def _reply(index: int) -> dict[str, str]:
    _step_starts.append(time.monotonic())
    if index == HANG_AT or (RESUME and len(_step_starts) == 1):
        report("step", index=index)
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


# Runs the agent once, given the run's id, its number of steps, and whether it is a chat.
Run = Callable[[str, int, bool], Awaitable[object]]


def in_threads(run: Callable[[str, int, bool], object]) -> Run:
    threads = ThreadPoolExecutor(64)
    return lambda *job: asyncio.wrap_future(threads.submit(run, *job))


async def serve(run: Run, *, resumes_by_itself: bool = False) -> None:
    report("ready")
    if RESUME and not resumes_by_itself:
        await run(RESUME, int(os.environ["STEPS"]), False)
    while line := await asyncio.to_thread(sys.stdin.readline):
        job, started = json.loads(line), time.monotonic()
        _step_starts.clear()
        await asyncio.gather(*(run(f"{job['name']}-{k}", job["steps"], job["chat"]) for k in range(job["runs"])))
        report("done", seconds=time.monotonic() - started, step_starts=_step_starts)
