"""Tells from a suspended task's frames what the task waits for."""

import asyncio
import gc
from types import FrameType
from typing import Any

from chidori_client._concurrency.task_order import StableTask

# Where a task is suspended, as a module and a function.
Place = tuple[str, str]

IN_WAIT: Place = ("asyncio.tasks", "_wait")
IN_ACQUIRE: Place = ("asyncio.locks", "acquire")
IN_QUEUE_OR_EVENT = (("asyncio.locks", "wait"), ("asyncio.queues", "get"), ("asyncio.queues", "put"))
IN_TASK_GROUP = (("asyncio.taskgroups", "__aexit__"), ("asyncio.taskgroups", "_aexit"))


def frames_of(task: "asyncio.Task[Any]") -> list[FrameType]:
    """Return the frames of a suspended task, the innermost last."""
    frames: list[FrameType] = []
    awaited: object = task.get_coro()
    while True:
        if type(awaited).__name__ == "async_generator_asend":  # This object has no attribute for its generator.
            awaited = gc.get_referents(awaited)[0]
        if frame := getattr(awaited, "cr_frame", None):
            awaited = getattr(awaited, "cr_await", None)
        elif frame := getattr(awaited, "ag_frame", None):
            awaited = getattr(awaited, "ag_await", None)
        else:
            return frames
        frames.append(frame)


def place_of(frame: FrameType) -> Place:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_name


def host_tasks_are_blocked(loop: asyncio.AbstractEventLoop) -> bool:
    """Return whether every task of the host program, outside any run, waits for the SDK or for another task."""
    tasks = asyncio.all_tasks(loop)
    return all(_is_blocked(task) for task in tasks if not (isinstance(task, StableTask) and task.scope))


def _is_blocked(task: "asyncio.Task[Any]") -> bool:
    places = [place_of(frame) for frame in frames_of(task)]
    packages = [module.partition(".")[0] for module, _ in places]
    # gRPC has tasks of its own, and the frames of its compiled ones name no module.
    if not packages or packages[0] in ("grpc", "") or "chidori_client" in packages:
        return True
    waiter = getattr(task, "_fut_waiter", None)
    if waiter is None or waiter.done():
        return False
    # Only the future of `gather` has children.
    is_joining = isinstance(waiter, asyncio.Task) or hasattr(waiter, "_children")
    return is_joining or places[-1] in (IN_WAIT, IN_ACQUIRE, *IN_QUEUE_OR_EVENT, *IN_TASK_GROUP)
