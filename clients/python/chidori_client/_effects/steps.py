"""Steps and tools: the agent's own functions, run once and recorded."""

import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from copy import deepcopy
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any

from chidori_client._codec import annotations, failures, values
from chidori_client._concurrency import threads
from chidori_client._effects import mutations
from chidori_client._effects.caller import Caller, block_on
from chidori_client._effects.tool_defaults import encode_defaults
from chidori_client._runtime.draft import Draft
from chidori_client.errors import InvalidCall, InvalidValue

if TYPE_CHECKING:
    from pydantic import BaseModel

_TOOL_ATTRIBUTE = "_chidori_tool"

# No other code holds the arguments that a model gave, so a tool may change them.
_has_models_arguments: ContextVar[bool] = ContextVar("chidori_has_models_arguments", default=False)


def step_call(caller: Caller, name: str, args: tuple[Any, ...], key: str | None) -> Draft:
    return caller.message("step", {"name": name, "args": args}, key)


async def run_body(
    caller: Caller,
    call: Draft,
    name: str,
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    recorded: dict[str, Any] | None = None,
) -> Any:
    """For a tool, `recorded` has the arguments that are on record, by name."""
    if not callable(function):
        raise InvalidCall(f"{name!r} needs a function, not its result: write step(name, fn, *args)")
    annotation = annotations.of_result(function)  # Before the body runs, so that a bad one costs nothing.
    result_name = f"{name}: result"

    async def body() -> bytes:
        if recorded is not None and caller.message("tool", {"name": name, "args": recorded}).args != call.args:
            # Policy, and perhaps a person, allowed the arguments as they were.
            raise InvalidValue(f"{name} did not run, since its arguments changed after it was called; pass a copy")
        arguments = {str(index): value for index, value in enumerate(args, 1)} if recorded is None else recorded
        arguments = {} if _has_models_arguments.get() else arguments
        watch = mutations.Watch(name, function, arguments, is_tool=call.function == "tool")
        _has_models_arguments.set(False)
        try:
            result = await threads.invoke(function, *args, **kwargs)
        except Exception:
            watch.require_unchanged()
            raise
        watch.require_unchanged()
        return annotations.encode_result(result, annotation, result_name, caller.scope.session.limits)

    try:
        return annotations.rebuild_with_details(await caller.send(call, body), annotation, result_name)
    except Exception as error:
        if (complete := failures.after_imports(error, function)) is None:
            raise
    raise complete


def block_on_body(
    caller: Caller,
    call: Draft,
    name: str,
    function: Callable[..., Any],
    args: Any,
    kwargs: dict[str, Any],
    recorded: dict[str, Any] | None = None,
) -> Any:
    annotation = annotations.of_result(function)
    if callable(function) and (result := caller.take_on_thread(call)):
        return annotations.rebuild_with_details(values.decode(result), annotation, f"{name}: result")
    return block_on(run_body(caller, call, name, function, args, kwargs, recorded))


class Tool:
    def __init__(
        self, function: Callable[..., Any], name: str | None, idempotent: bool, skip: Sequence[str] = ()
    ) -> None:
        self._skip = skip
        self.function = function
        self.name: str = name or function.__name__
        self._idempotent = idempotent
        self._signature = inspect.signature(function)
        self._outer: Callable[..., Any] | None = None  # with the decorators above `@tool`

    @staticmethod
    def of(function: Callable[..., Any]) -> "Tool":
        """The tool behind a decorated function. Any other function is taken as unsafe to repeat."""
        tool: Tool | None = getattr(function, _TOOL_ATTRIBUTE, None)
        if tool is None:
            return Tool(function, None, idempotent=False)
        inner = tool.function.__get__(function.__self__) if inspect.ismethod(function) else tool.function
        found = Tool(inner, tool.name, tool._idempotent, tool._skip)
        if getattr(getattr(function, "__func__", function), "__wrapped__", None) is not tool.function:
            found._outer = function
        return found

    def wrapper(self) -> Callable[..., Any]:
        @wraps(self.function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await self.call(Caller.here(), args, kwargs)

        @wraps(self.function)
        def call_plain(*args: Any, **kwargs: Any) -> Any:
            caller = Caller.here()
            if threads.running_loop() is caller.scope.session.loop:
                return self.call(caller, args, kwargs)
            recorded = self._recorded(args, kwargs)
            call = self._message(caller, recorded)
            return block_on_body(caller, call, self.name, self.function, args, kwargs, recorded)

        wrapper: Callable[..., Any] = call_async if inspect.iscoroutinefunction(self.function) else call_plain
        setattr(wrapper, _TOOL_ATTRIBUTE, self)
        return wrapper

    async def call(self, caller: Caller, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorded = self._recorded(args, kwargs)
        return await run_body(caller, self._message(caller, recorded), self.name, self.function, args, kwargs, recorded)

    def _recorded(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = self._signature.bind(*args, **kwargs).arguments
        return {name: value for name, value in named.items() if name not in ("self", "cls", *self._skip)}

    def _message(self, caller: Caller, recorded: dict[str, Any]) -> Draft:
        call = caller.message("tool", {"name": self.name, "args": recorded})
        call.idempotent = self._idempotent
        call.defaults = encode_defaults(self._signature, recorded, self._skip)
        if not call.site and (code := getattr(self.function, "__code__", None)):
            call.site = caller.scope.session.sites.describe(code.co_filename, code.co_firstlineno)
        return call

    async def use(self, caller: Caller, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For a model. A decorator above `@tool` may be a guard, so it is not skipped."""
        token = _has_models_arguments.set(True)
        try:
            if self._outer:
                return await threads.invoke(self._outer, *args, **kwargs)
            return await self.call(caller, args, kwargs)
        finally:
            _has_models_arguments.reset(token)

    def describe(self) -> dict[str, Any]:
        """For a model."""
        description = inspect.getdoc(self.function) or ""
        return {
            "name": self.name,
            "description": description,
            "input_schema": self._parameters.model_json_schema(),
        }

    def arguments(self, given: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A model's arguments, checked and converted. Raises pydantic's `ValidationError`, a `ValueError`."""
        # A copy, since the tool may change its arguments, and `given` is part of the next turn.
        checked = self._parameters.model_validate(deepcopy(given))
        fields = self._parameters.model_fields.items()
        named = {f.alias: getattr(checked, name) for name, f in fields if name in checked.model_fields_set}
        bound = inspect.BoundArguments(self._signature, named)  # type: ignore[arg-type]
        return bound.args, bound.kwargs

    @cached_property
    def _parameters(self) -> "type[BaseModel]":
        from pydantic import ConfigDict, Field, create_model

        fields: dict[str, Any] = {}
        for index, (name, parameter) in enumerate(self._signature.parameters.items()):
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                default = ... if parameter.default is parameter.empty else parameter.default
                # Under an alias, since a parameter may have a name that pydantic keeps for itself.
                fields[f"p{index}"] = annotations.annotation_of(self.function, name), Field(default, alias=name)
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
