"""Refusing an RPC from its metadata alone, before any of its messages is read.

Operations check their callers themselves. Making the same check early means that a caller who would be refused anyway
cannot have the daemon receive and decode a large request first.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from chidori_journal.errors import Forbidden, StoreUnavailable, Unauthenticated
from chidorid.api.grpc.errors import abort
from chidorid.api.grpc.handlers import bearer_token
from chidorid.api.refusals import Refusal
from chidorid.operations.access import OPERATORS, Guard, Requirements
from chidorid.operations.tokens import Tokens

# Host calls carry a run's lease token in their messages. Health and reflection reveal nothing about any run.
_NEEDS_NO_API_TOKEN = re.compile(r"/(chidori\.v1\.(HostCall/\w+|Branch/FanOut)|grpc\.(health|reflection)\..*)")
_OPERATORS_ONLY = Requirements(OPERATORS)


class Authorization(grpc.aio.ServerInterceptor):
    """Lets an RPC through only if its token meets the requirements of the operation that its handler names."""

    def __init__(self, tokens: Tokens, guard: Guard) -> None:
        self._tokens = tokens
        self._guard = guard

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler, method = await continuation(handler_call_details), handler_call_details.method
        if _NEEDS_NO_API_TOKEN.fullmatch(method):
            return handler
        try:
            caller = self._tokens.authenticate(bearer_token(handler_call_details.invocation_metadata))
            self._guard.check(caller, _requirements_of(handler), method.removeprefix("/chidori.v1.")[:80])
        except (Unauthenticated, Forbidden, StoreUnavailable) as error:
            return _refusing_handler(Refusal.of(error))
        return handler


def _requirements_of(handler: Any) -> Requirements:
    """A method that is unknown, or whose handler names no operation, is closed to all but operators."""
    function = handler and (
        handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
    )
    return getattr(function, "requirements", _OPERATORS_ONLY)


def _refusing_handler(refusal: Refusal) -> Any:
    async def refuse(requests: object, context: Any) -> None:
        await abort(context, refusal)

    # A stream-to-stream handler fits any kind of RPC, and reads no message unless it asks for one.
    return grpc.stream_stream_rpc_method_handler(refuse)
