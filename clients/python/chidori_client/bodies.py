"""Steps and tools: the agent's own functions, run once and recorded."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any

from chidori_client import annotations, threads, values
from chidori_client.calls import Caller, block_on
from chidori_client.draft import Draft
from chidori_client.errors import InvalidCall

if TYPE_CHECKING:
    from pydantic import BaseModel

_TOOL_ATTRIBUTE = "_chidori_tool"


def step_call(caller: Caller, name: str, args: tuple[Any, ...], key: str | None) -> Draft:
    return caller.message("step", {"name": name, "args": args}, key)


async def run_body(
    caller: Caller, call: Draft, name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    if not callable(function):
        raise InvalidCall(f"{name!r} needs a function, not its result: write step(name, fn, *args)")
    annotation = annotations.of_result(function)  # Before the body runs, so that a bad one costs nothing.
    result_name = f"{name}: result"

    async def body() -> bytes:
        result = await threads.invoke(function, *args, **kwargs)
        data = values.encode(result, result_name, caller.scope.session.limits)
        annotations.require_same(result, data, annotation, result_name)
        return data

    return annotations.rebuild(await caller.send(call, body), annotation, result_name)


def block_on_body(
    caller: Caller, call: Draft, name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    annotation = annotations.of_result(function)
    if callable(function) and (result := caller.take_on_thread(call)):
        return annotations.rebuild(values.decode(result), annotation, f"{name}: result")
    return block_on(run_body(caller, call, name, function, args, kwargs))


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
            return block_on_body(caller, self._message(caller, args, kwargs), self.name, self.function, args, kwargs)

        wrapper: Callable[..., Any] = call_async if inspect.iscoroutinefunction(self.function) else call_plain
        setattr(wrapper, _TOOL_ATTRIBUTE, self)
        return wrapper

    async def call(self, caller: Caller, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return await run_body(caller, self._message(caller, args, kwargs), self.name, self.function, args, kwargs)

    def _message(self, caller: Caller, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Draft:
        named = self._signature.bind(*args, **kwargs).arguments
        recorded = {name: value for name, value in named.items() if name not in ("self", "cls", *self._skip)}
        call = caller.message("tool", {"name": self.name, "args": recorded})
        call.idempotent = self._idempotent
        if not call.site and (code := getattr(self.function, "__code__", None)):
            call.site = caller.scope.session.sites.describe(code.co_filename, code.co_firstlineno)
        return call

    async def use(self, caller: Caller, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For a model. A decorator above `@tool` may be a guard, so it is not skipped."""
        return await (threads.invoke(self._outer, *args, **kwargs) if self._outer else self.call(caller, args, kwargs))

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
        checked = self._parameters.model_validate(given)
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
