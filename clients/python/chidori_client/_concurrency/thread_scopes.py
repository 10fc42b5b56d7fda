"""Gives a new thread, or a job in a thread pool, the scope of the code that started it.

Python starts a thread with an empty context. Without this module, the calls that a pool makes inside a step would be
recorded under the run, and a replay, which skips the step, would never make them. Other context variables are left
alone.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any

from chidori_client._concurrency import threads
from chidori_client._concurrency.activity import Activity, current_activity
from chidori_client._concurrency.idleness import pool_threads
from chidori_client._concurrency.scope import Scope, current_scope

# A pool starts its threads inside `submit`. They outlive that job, so they must not inherit its scope.
_is_submitting: ContextVar[bool] = ContextVar("chidori_is_submitting", default=False)


@cache
def install() -> None:
    """Patch `Thread.start` and `ThreadPoolExecutor.submit`, once for the process."""
    plain_start = threading.Thread.start
    plain_submit: Callable[..., Future[Any]] = ThreadPoolExecutor.submit

    @wraps(plain_start)
    def start(thread: threading.Thread) -> None:
        scope, activity = current_scope.get(None), current_activity.get()
        if _is_submitting.get():
            pool_threads.add(thread)
        elif scope and not thread.name.startswith("chidori"):
            _inherit(thread, scope, activity)
        plain_start(thread)

    @wraps(plain_submit)
    def submit(pool: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        scope, activity = current_scope.get(None), current_activity.get()
        if scope is None or not _runs_agents_jobs(pool):
            return plain_submit(pool, function, *args, **kwargs)
        token = _is_submitting.set(True)
        try:
            job = plain_submit(pool, _run_in, scope, activity, partial(function, *args, **kwargs))
        finally:
            _is_submitting.reset(token)
        if activity:
            activity.local_work.add_job(job)
        return job

    threading.Thread.start = start  # type: ignore[assignment, method-assign]
    ThreadPoolExecutor.submit = submit  # type: ignore[assignment, method-assign]


def _runs_agents_jobs(pool: ThreadPoolExecutor) -> bool:
    # The SDK's own pool accounts for its jobs itself, and a pool of interpreters has to pickle its jobs.
    return pool is not threads.pool() and type(pool).__name__ != "InterpreterPoolExecutor"


def _inherit(thread: threading.Thread, scope: Scope, activity: Activity | None) -> None:
    plain_run = thread.run

    def run() -> None:
        del vars(thread)["run"]  # This breaks a reference cycle, so that the thread is freed promptly.
        _run_in(scope, activity, plain_run)

    vars(thread)["run"] = run
    if activity:
        activity.local_work.add_thread(thread)


def _run_in(scope: Scope, activity: Activity | None, work: Callable[[], Any]) -> Any:
    scope_token, activity_token = current_scope.set(scope), current_activity.set(activity)
    try:
        return work()
    finally:
        current_activity.reset(activity_token)
        current_scope.reset(scope_token)
