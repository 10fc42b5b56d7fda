"""What every gRPC handler shares: the `@rpc` decorator, and finding out who is calling."""

import inspect
from collections.abc import AsyncIterator, Callable
from functools import wraps
from typing import Any, TypeVar, cast

from chidorid.api.grpc.errors import Context, abort
from chidorid.api.refusals import Refusal
from chidorid.operations.access import Principal, requirements_of
from chidorid.operations.tokens import Tokens

Handler = TypeVar("Handler", bound=Callable[..., Any])


def rpc(operation: Callable[..., Any]) -> Callable[[Handler], Handler]:
    """Declare a handler of `operation`.

    The RPC takes on the operation's requirements, which `Authorization` checks before the request is read. An error
    that the handler raises becomes the RPC's status.
    """
    requirements = requirements_of(operation)

    def decorate(handler: Handler) -> Handler:
        async def respond(self: object, request: object, context: Context) -> Any:
            try:
                return await handler(self, request, context)
            except Exception as error:
                await abort(context, Refusal.of(error))

        async def stream(self: object, request: object, context: Context) -> AsyncIterator[Any]:
            try:
                async for response in handler(self, request, context):
                    yield response
            except Exception as error:
                await abort(context, Refusal.of(error))

        wrapper = wraps(handler)(stream if inspect.isasyncgenfunction(handler) else respond)
        vars(wrapper)["requirements"] = requirements
        return cast(Handler, wrapper)

    return decorate


class Service:
    """The base of the services whose callers show an API token."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def _caller(self, context: Context) -> Principal:
        return self._tokens.authenticate(bearer_token(context.invocation_metadata()))


def bearer_token(metadata: Any) -> str:
    """Return the token in an RPC's metadata, or an empty string if it has none."""
    header = next((str(value) for key, value in metadata or () if key == "authorization"), "")
    return header.removeprefix("Bearer ")
