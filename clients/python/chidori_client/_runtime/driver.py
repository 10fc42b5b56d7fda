"""Runs an agent's `main` in a session, from the daemon's first message to its last."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from chidori_client import errors
from chidori_client._codec import annotations, failures, values
from chidori_client._concurrency import threads
from chidori_client._concurrency.activity import current_activity
from chidori_client._concurrency.scope import current_scope
from chidori_client._runtime.session import Session
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import host_call_pb2 as pb

Main = Callable[..., Any]

_CANCEL_TIMEOUT_S = 5


async def drive(session: Session, main: Main, *, on_close: Callable[[], None] = lambda: None) -> pb.Closed:
    """Run `main`, and return once the run's end is on disk. Raises `RunStopped` if the session closes otherwise.

    It also returns if an attached run has called `continue_with`. The result then has a `next_token`.
    `on_close` is called when the session has closed, before the agent's tasks are cancelled.
    """
    try:
        first_messages: list[asyncio.Future[Any]] = [session.opened, session.closed]
        await asyncio.wait(first_messages, return_when=asyncio.FIRST_COMPLETED)
        if not session.closed.done():
            context = copy_context()
            context.run(current_scope.set, session.root)
            context.run(current_activity.set, session.activity)
            session.loop.create_task(_run_main(session, main, session.opened.result().input), context=context)
        closed = await asyncio.shield(session.closed)
        on_close()
    finally:
        session.release()
        if tasks := session.cancel_agent():
            await asyncio.wait(tasks, timeout=_CANCEL_TIMEOUT_S)
    if isinstance(closed, pb.Closed) and (closed.reason == common_pb2.REASON_FINISHED or closed.next_token):
        return closed
    raise session.why_stopped()


def output_of(main: Main, output: bytes, failure: common_pb2.Failure | None) -> Any:
    """Return a finished run's output as the type that `main` is annotated with, or raise the run's error."""
    if failure:
        raise failures.to_exception(failure)
    return annotations.rebuild(values.decode(output), annotations.annotation_of(main), "the output")


async def _run_main(session: Session, main: Main, input_data: bytes) -> None:
    finish = pb.Finish()
    try:
        arguments = [
            annotations.rebuild_with_details(values.decode(input_data), annotation, "the input")
            for annotation in annotations.of_input(main)
        ]
        finish.output = values.encode(await threads.invoke(main, *arguments), "output", session.limits)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        if session.closed.done():
            return
        if not (isinstance(error, SystemExit) and not error.code):
            finish.failure.CopyFrom(failures.to_failure(error, session.sites))
            finish.cause_seq = failures.cause_seq(error)
        if isinstance(error, errors.RunCancelled):  # `gather` raises at once, while its other tasks still clean up.
            await session.until_no_call_is_open()
    await session.finish(finish)
