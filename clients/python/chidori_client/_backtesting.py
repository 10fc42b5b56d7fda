"""Serves the plain functions of a backtest's scorer or stubs as an agent.

`chidorictl backtest` adds a call of one of these functions to the end of the user's file.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from inspect import isawaitable, iscoroutinefunction, signature
from typing import Any

from chidori_client.entry import run
from chidori_client.errors import InvalidCall

_NAMED = ("tool", "call_tool", "step")


def serve_scorer(module: Mapping[str, Any]) -> None:
    async def main(runs: Any) -> Any:
        if not callable(score := module.get("score")):
            raise InvalidCall("its file has no function score(old, new)")
        return await _call(score, runs["old"], runs["new"])

    run(main)


def serve_stubs(module: Mapping[str, Any]) -> None:
    """A tool's stub has the tool's name and parameters. Any other has the function's name, and gets the call's args."""

    async def main(call: Any) -> Any:
        name, args = call["function"], [call["args"]]
        if name in _NAMED:
            name, args = call["args"]["name"], call["args"].get("args")
        stub = module.get(re.sub(r"\W", "_", name))
        # What the file has imported may be the real tool.
        if not callable(stub) or getattr(stub, "__module__", None) != module["__name__"]:
            return None
        named: dict[str, Any] = args if isinstance(args, dict) else {}
        positional = [] if isinstance(args, dict) or args is None else args if isinstance(args, list) else [args]
        signature(stub).bind(*positional, **named)  # A stub that does not fit its tool is no failure of that tool.
        try:
            return {"result": await _call(stub, *positional, **named)}
        except Exception as error:
            return {"error": str(error) or type(error).__name__}

    run(main)


async def _call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await asyncio.to_thread(function, *args, **kwargs)
    return await result if isawaitable(result) else result
