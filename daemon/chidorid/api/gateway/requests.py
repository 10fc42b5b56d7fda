"""Serving the gateway's requests. Each becomes a call of the run whose lease token is the request's API key."""

import asyncio

import orjson
from aiohttp import web

from chidori_journal.errors import ChidoriError
from chidori_journal.model.values import repair
from chidori_proto.discovery import GATEWAY_IN_STEP
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.api import receipts
from chidorid.api.gateway import replies, routes
from chidorid.sessions.messages.gateway_client import GatewayRequest
from chidorid.sessions.sessions import Sessions
from chidorid.settings import Settings
from chidorid.web import encodings

_REFUSED = 422  # The providers' libraries retry on 409 and 503, but not on this.
_STALE_S = 60  # A process that is about to be replaced has its request held this long, so that it starts no call.
_EVENTS = "text/event-stream"
_JSON = "application/json"
_PROBES = ("/", "/api/hello")  # Claude Code opens its connection ahead of time with a HEAD request.
_NEED_A_REAL_MODEL = ("/v1/embeddings", "/v1/responses/compact")


class Gateway:
    """The gateway's HTTP server. A client that hangs up and sends the same request again gets the same call."""

    def __init__(self, sessions: Sessions, settings: Settings) -> None:
        self._sessions = sessions
        self._settings = settings

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        given = request.path.removeprefix(GATEWAY_IN_STEP)
        path = f"/v1{given.removeprefix('/v1')}"  # Libraries differ on whether the base URL includes /v1.
        if request.method == "HEAD" and given in _PROBES:
            return web.Response()
        token = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        await allow_body(request)
        return await self.answer(request, token, path, is_in_step=given != request.path)

    async def answer(
        self, request: web.BaseRequest, token: str, path: str, provider: str = "", *, is_in_step: bool = False
    ) -> web.StreamResponse:
        """Serve a request as one to `path`. `provider` is given if the client has chosen one by its host."""
        if request.headers.get("upgrade", "").lower() == "websocket":  # On a 426, Codex turns to HTTP at once.
            return _error(path, 426, "the gateway does not serve WebSockets; send the request over HTTP")
        try:
            run, _ = self._sessions.find(token)
        except (ChidoriError, UnicodeError):
            is_lease_token = ":" in token
            return _error(
                path,
                _REFUSED if is_lease_token else 401,
                "the API key is not, or no longer, the token of a run that may go on",
            )
        function = routes.function_for(request.method, path)
        if function is None:
            return _error(path, 404, f"the gateway serves {routes.SERVED}")
        if function == "provider_query" and run.state.identity.record_format == 1:
            # The agent got a 404 when this run was recorded, and a replay must give it the same.
            return _error(path, 404, "this run was started by a release whose gateway did not serve this path")
        limit = self._settings.limits.value_bytes
        try:
            body = await _body_of(request, limit) if request.method == "POST" else None
            fields = {} if body is None else orjson.loads(body)
            if provider and isinstance(fields, dict) and fields.get("model"):
                body = orjson.dumps(fields | {"model": f"{provider}:{fields['model']}"})
            _, process = self._sessions.find(token)
            if process.is_stale:
                await asyncio.sleep(_STALE_S)
            if process.folder and function == "prompt":
                await process.folder.scan()
            session = self._sessions.for_gateway(token)
        except web.HTTPRequestEntityTooLarge:
            return _error(path, 413, f"the body is over the limit of {limit:,} bytes (limits.value_bytes)")
        except orjson.JSONDecodeError as error:
            return _error(path, 400, f"the body is not JSON: {error}")
        except ChidoriError as error:
            return _error(path, _REFUSED, str(error))
        args = routes.args_for(path, request.headers, request.query, body)
        submitted = session.submit(function, args, is_in_step=is_in_step)
        try:
            response = await _answer(request, path, fields, submitted)
        except (asyncio.CancelledError, ConnectionError):
            session.abandon(submitted)
            raise
        receipts.when_received(lambda: self._sessions.delivered(token, submitted))
        return response


async def allow_body(request: web.BaseRequest) -> None:
    """Tell a client that waits to be asked for its body, as curl does with a large one, to send it."""
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0  # aiohttp would take the response for begun.


async def _body_of(request: web.BaseRequest, limit: int) -> bytes:
    body = await request.clone(client_max_size=limit).read()
    return repair(encodings.decoded(body, request.headers.get("content-encoding", ""), limit) or body)


async def _answer(
    request: web.BaseRequest, path: str, fields: replies.Json, submitted: GatewayRequest
) -> web.StreamResponse:
    """Send the whole response. On return the kernel has all of it."""
    if request.transport:
        request.transport.set_write_buffer_limits(0)
    stream, request_ids = None, {}
    async for message in submitted.read():
        if not message.HasField("delta"):
            break
        delta = message.delta.delta
        if delta.kind == "headers":
            request_ids = orjson.loads(delta.text)
        elif delta.kind == "reset":
            request_ids = {}
        elif delta.kind == "wire":
            if stream is None:
                headers = {**request_ids, "content-type": _EVENTS, "cache-control": "no-cache"}
                stream = web.StreamResponse(headers=headers)
                await stream.prepare(request)
            await stream.write(delta.text.encode())
    try:
        status, media_type, rest = _end_of_response(path, fields, submitted.call.function, message)
    except _Refused as refusal:
        response = _error(path, _REFUSED, str(refusal))
        rest = replies.event(replies.error(path, _REFUSED, str(refusal)), "error")
    else:
        response = web.Response(status=status, body=rest.encode(), headers={"content-type": media_type})
        if message.outcome.HasField("failure"):  # The daemon has already made every retry that could help.
            response.headers["x-should-retry"] = "false"
    if stream is not None:
        await stream.write_eof(rest.encode())
        return stream
    response.headers.update(request_ids)
    await response.prepare(request)
    await response.write_eof()
    return response


class _Refused(Exception):
    """There is no answer from a provider to pass on."""


def _end_of_response(path: str, fields: replies.Json, function: str, message: pb.DaemonMessage) -> tuple[int, str, str]:
    """Return the response's status and media type, and the part of its body that has not been streamed."""
    failure = message.outcome.failure
    if problem := message.closed.message or failure.message:
        upstream = orjson.loads(failure.data or b"{}")
        if not upstream.get("body"):
            raise _Refused(problem)
        return upstream["status"] or 200, upstream.get("media_type") or _JSON, upstream["body"]
    result = orjson.loads(message.outcome.result)
    if function == "provider_query":
        return result["status"], _JSON, result["body"]
    if path in _NEED_A_REAL_MODEL and "body" not in result:
        raise _Refused(f"neither `echo` nor a given result can answer {path}; name a real model")
    return 200, *replies.body_of(path, fields, result)


def _error(path: str, status: int, message: str) -> web.Response:
    body = orjson.dumps(replies.error(path, status, message))
    return web.Response(status=status, body=body, content_type="application/json", headers={"x-should-retry": "false"})
