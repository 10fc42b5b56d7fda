"""Implements `chidori.continue_with`."""

from typing import Any, NoReturn

from chidori_client._effects.caller import Caller
from chidori_client.errors import InvalidCall


async def continue_with(caller: Caller, input: Any) -> NoReturn:
    await caller.on_session_loop(_call(caller, input))
    raise AssertionError("the daemon closes the session in place of an answer")


async def _call(caller: Caller, input: Any) -> None:
    # The daemon cannot tell whether the agent has seen the outcome of another call, such as a signal that it took.
    if not caller.scope.number and (function := caller.session.awaited_function()):
        raise InvalidCall(f"a call of {function} is still open; await or cancel it before continue_with")
    await caller.call("continue_with", {"input": {} if input is None else input})
