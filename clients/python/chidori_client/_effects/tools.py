"""Tools: functions that have an effect, called by the agent or by a model."""

import inspect
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any

from chidori_client._codec import annotations
from chidori_client._concurrency import threads
from chidori_client._effects.caller import Caller
from chidori_client._effects.retry_policies import with_retry
from chidori_client._effects.steps import arguments_are_from_model, block_on_function, run_function
from chidori_client._effects.tool_defaults import encode_defaults
from chidori_client._runtime.draft import Draft
from chidori_client.retries import Retry

if TYPE_CHECKING:
    from pydantic import BaseModel

_TOOL_ATTRIBUTE = "_chidori_tool"


class Tool:
    """A function together with what `@chidori.tool` said about it."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        idempotent: bool,
        skip: Sequence[str] = (),
        retry: Retry | None = None,
    ) -> None:
        self._skip = skip
        self._retry = retry
        self.function = function
        self.name: str = name or function.__name__
        self._idempotent = idempotent
        self._signature = inspect.signature(function)
        self._outer: Callable[..., Any] | None = None  # The function with the decorators above `@tool`, if any.

    @staticmethod
    def of(function: Callable[..., Any]) -> "Tool":
        """Return the tool behind a decorated function. Any other function becomes a tool that is unsafe to repeat."""
        tool: Tool | None = getattr(function, _TOOL_ATTRIBUTE, None)
        if tool is None:
            return Tool(function, None, idempotent=False)
        inner = tool.function.__get__(function.__self__) if inspect.ismethod(function) else tool.function
        found = Tool(inner, tool.name, tool._idempotent, tool._skip, tool._retry)
        if getattr(getattr(function, "__func__", function), "__wrapped__", None) is not tool.function:
            found._outer = function
        return found

    def wrapper(self) -> Callable[..., Any]:
        """Return the function that `@chidori.tool` puts in the original's place."""

        @wraps(self.function)
        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await self.call(Caller.here(), args, kwargs)

        @wraps(self.function)
        def call_plain(*args: Any, **kwargs: Any) -> Any:
            caller = Caller.here()
            if caller.is_on_session_loop():
                return self.call(caller, args, kwargs)
            recorded = self._recorded_args(args, kwargs)
            call = self._draft(caller, recorded)
            return block_on_function(caller, call, self.name, self.function, args, kwargs, recorded)

        wrapper: Callable[..., Any] = call_async if inspect.iscoroutinefunction(self.function) else call_plain
        setattr(wrapper, _TOOL_ATTRIBUTE, self)
        return wrapper

    async def call(self, caller: Caller, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorded = self._recorded_args(args, kwargs)
        return await run_function(
            caller, self._draft(caller, recorded), self.name, self.function, args, kwargs, recorded
        )

    def _recorded_args(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = self._signature.bind(*args, **kwargs).arguments
        return {name: value for name, value in named.items() if name not in ("self", "cls", *self._skip)}

    def _draft(self, caller: Caller, recorded: dict[str, Any]) -> Draft:
        call = with_retry(caller.draft("tool", {"name": self.name, "args": recorded}), self._retry)
        call.idempotent = self._idempotent
        call.defaults = encode_defaults(self._signature, recorded, self._skip)
        if not call.site and (code := getattr(self.function, "__code__", None)):
            call.site = caller.session.sites.describe(code.co_filename, code.co_firstlineno)
        return call

    async def call_for_model(self, caller: Caller, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the tool as a model asked. A decorator above `@tool` may be a guard, so it runs too."""
        token = arguments_are_from_model.set(True)
        try:
            if self._outer:
                return await threads.invoke(self._outer, *args, **kwargs)
            return await self.call(caller, args, kwargs)
        finally:
            arguments_are_from_model.reset(token)

    def describe(self) -> dict[str, Any]:
        """Return the name, description and parameter schema that a model is shown."""
        description = inspect.getdoc(self.function) or ""
        return {
            "name": self.name,
            "description": description,
            "input_schema": self._parameters.model_json_schema(),
        }

    def parse_arguments(self, given: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Check and convert a model's arguments. Raises pydantic's `ValidationError`, which is a `ValueError`."""
        # The tool gets a copy, since it may change its arguments and `given` is part of the next turn.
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
                # Each field has an alias, since a parameter may have a name that pydantic reserves.
                fields[f"p{index}"] = annotations.annotation_of(self.function, name), Field(default, alias=name)
        return create_model(self.name, __config__=ConfigDict(extra="forbid"), **fields)
