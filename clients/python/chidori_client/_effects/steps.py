"""Runs one of the agent's own functions as a step or a tool, unless its outcome is already recorded."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from chidori_client._codec import annotations, failures, values
from chidori_client._concurrency import threads
from chidori_client._effects import mutations
from chidori_client._effects.blocking import block_on
from chidori_client._effects.caller import Caller
from chidori_client._effects.retry_policies import with_retry
from chidori_client._runtime.draft import Draft
from chidori_client.errors import InvalidCall, InvalidValue
from chidori_client.retries import Retry

# Set while a model calls a tool. No other code holds those arguments, so the tool may change them.
arguments_are_from_model: ContextVar[bool] = ContextVar("chidori_arguments_are_from_model", default=False)


def step_call(caller: Caller, name: str, args: tuple[Any, ...], key: str | None, retry: Retry | None = None) -> Draft:
    data = values.encode({"name": name, "args": args}, "step", caller.session.limits)
    return with_retry(Draft("step", data, "" if key is None else key, caller.site), retry)


async def run_function(
    caller: Caller,
    call: Draft,
    name: str,
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    recorded_args: dict[str, Any] | None = None,
) -> Any:
    """Make the call, and return its recorded result. `function` runs only if the daemon says so.

    For a tool, `recorded_args` has the arguments that are in the call, by name.
    """
    if not callable(function):
        raise InvalidCall(f"{name!r} needs a function, not its result: write step(name, fn, *args)")
    annotation = annotations.of_result(function)  # First, so that a bad annotation fails before the function runs.
    result_name = f"{name}: result"
    if result := caller.session.take_at_once(caller.scope, call):
        return annotations.rebuild_with_details(values.decode(result), annotation, result_name)

    async def run_and_encode() -> bytes:
        if recorded_args is not None and caller.draft("tool", {"name": name, "args": recorded_args}).args != call.args:
            # The policy, and perhaps a person, allowed the call with the arguments that it had then.
            raise InvalidValue(f"{name} did not run, since its arguments changed after it was called; pass a copy")
        arguments = (
            {str(index): value for index, value in enumerate(args, 1)} if recorded_args is None else recorded_args
        )
        arguments = {} if arguments_are_from_model.get() else arguments
        snapshot = mutations.InputSnapshot(name, function, arguments, is_tool=call.function == "tool")
        arguments_are_from_model.set(False)
        try:
            returned = await threads.invoke(function, *args, **kwargs)
        except Exception:
            snapshot.require_unchanged()
            raise
        snapshot.require_unchanged()
        return annotations.encode_result(returned, annotation, result_name, caller.session.limits)

    try:
        return annotations.rebuild_with_details(await caller.send(call, run_and_encode), annotation, result_name)
    except Exception as error:
        if (complete := failures.rebuild_after_imports(error, function)) is None:
            raise
    raise complete


def block_on_function(
    caller: Caller,
    call: Draft,
    name: str,
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    recorded_args: dict[str, Any] | None = None,
) -> Any:
    """Do as `run_function` does, from blocking code. A plain `function` runs on the calling thread."""
    annotation = annotations.of_result(function)
    if callable(function) and (result := caller.take_on_thread(call)):
        return annotations.rebuild_with_details(values.decode(result), annotation, f"{name}: result")
    return block_on(run_function(caller, call, name, function, args, kwargs, recorded_args))
