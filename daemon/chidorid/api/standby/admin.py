"""The methods of `Admin` that concern the standby itself."""

import hmac
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import grpc

from chidori_journal.errors import Forbidden
from chidori_proto.release import VERSION
from chidori_proto.v1 import admin_pb2 as pb
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidorid.api.grpc.errors import Context, abort
from chidorid.api.grpc.handlers import bearer_token
from chidorid.api.refusals import Refusal
from chidorid.api.standby.forwarding import forwarded
from chidorid.api.standby.upstream import Upstream
from chidorid.clock import now_ms
from chidorid.operations.admin import Location


class StandbyAdmin:
    """A standby knows only its own operator's token. For any other, the active daemon's answer decides."""

    def __init__(
        self,
        upstream: Upstream,
        operator_token: str,
        location: Location,
        console_url: Callable[[bool], Awaitable[str]],
        reload: Callable[[], list[str]],
    ) -> None:
        self._upstream = upstream
        self._operator_token = operator_token
        self._location = location
        self._console_url = console_url
        self._reload = reload
        self._started_at_ms = now_ms()

    def handlers(self) -> dict[str, Any]:
        methods: dict[str, tuple[Any, Any]] = {
            "Status": (self._status, pb.StatusRequest),
            "Reload": (self._reload_config, pb.ReloadRequest),
            "CreateSignInLink": (self._create_sign_in_link, pb.CreateSignInLinkRequest),
        }
        return {
            f"/chidori.v1.Admin/{name}": grpc.unary_unary_rpc_method_handler(
                handler, request_type.FromString, lambda response: response.SerializeToString()
            )
            for name, (handler, request_type) in methods.items()
        }

    async def _status(self, request: pb.StatusRequest, context: Context) -> pb.StatusResponse:
        has_taken_over = self._upstream.address == self._location.address and not self._upstream.error
        if has_taken_over or not (request.local and self._is_own_operator(context)):
            async with forwarded(self._upstream, context) as (channel, metadata):
                of_active = await AdminStub(channel).Status(request, metadata=metadata)
            if has_taken_over or not request.local:
                return of_active
        return pb.StatusResponse(
            role="standby",
            active_address=self._upstream.address,
            forwarding_error=self._upstream.error,
            pid=os.getpid(),
            address=self._location.address,
            tcp_address=self._location.tcp_address,
            http_url=self._location.http_url(),
            home=str(self._location.home),
            version=VERSION,
            started_at_ms=self._started_at_ms,
        )

    async def _reload_config(self, request: pb.ReloadRequest, context: Context) -> pb.ReloadResponse:
        if not self._is_own_operator(context):
            async with forwarded(self._upstream, context) as (channel, metadata):
                await AdminStub(channel).ListTokens(pb.ListTokensRequest(), metadata=metadata)  # Only operators may.
        try:
            return pb.ReloadResponse(needs_restart=self._reload())
        except Exception as error:
            await abort(context, Refusal.of(error))

    async def _create_sign_in_link(
        self, request: pb.CreateSignInLinkRequest, context: Context
    ) -> pb.CreateSignInLinkResponse:
        """The link leads to this daemon if it can, since the active one's may be on another machine's loopback."""
        async with forwarded(self._upstream, context) as (channel, metadata):
            url = (await AdminStub(channel).CreateSignInLink(request, metadata=metadata)).url
        with suppress(Forbidden):
            link = urlsplit(url)
            url = f"{await self._console_url(self._is_own_operator(context))}{link.path}#{link.fragment}"
        return pb.CreateSignInLinkResponse(url=url)

    def _is_own_operator(self, context: Context) -> bool:
        token = bearer_token(context.invocation_metadata())
        return hmac.compare_digest(token.encode(errors="replace"), self._operator_token.encode())
