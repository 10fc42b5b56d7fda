"""A request to the gateway becomes a `prompt` call of the run whose token is its API key."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from typing import get_args

import orjson
from aiohttp import web

from chidori_journal.errors import ChidoriError
from chidori_journal.values import mend
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.gateway import replies
from chidorid.providers.passthrough import Header, Path
from chidorid.runs.guest import Visit
from chidorid.runs.sessions import Sessions

_REFUSED = 422  # The one status of the kind that no client retries.
_STALE_S = 60
_EVENTS = "text/event-stream"


class Gateway:
    def __init__(self, sessions: Sessions, max_body_bytes: Callable[[], int]) -> None:
        self._sessions = sessions
        self._max_body_bytes = max_body_bytes

    async def serve(self, sockets: Sequence[socket.socket]) -> web.AppRunner:
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        for each in sockets:
            await web.SockSite(runner, each).start()
        return runner

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        path = f"/v1{request.path.removeprefix('/v1')}"  # Libraries differ on whether the base URL has it.
        token = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        try:
            self._sessions.find(token)
        except (ChidoriError, UnicodeError):
            is_a_runs = ":" in token
            return _error(
                path,
                _REFUSED if is_a_runs else 401,
                "the API key is not, or no longer, the token of a run that may go on",
            )
        if request.method != "POST" or path not in get_args(Path):
            return _error(path, 404, f"the gateway serves POST on {', '.join(get_args(Path))}")
        limit = self._max_body_bytes()
        try:
            body = mend(await request.clone(client_max_size=limit).read())
            fields = orjson.loads(body)
            _, guest = self._sessions.find(token)
            if guest.is_stale:
                await asyncio.sleep(_STALE_S)
            session = self._sessions.for_gateway(token)
        except web.HTTPRequestEntityTooLarge:
            return _error(path, 413, f"the body is over the limit of {limit:,} bytes (limits.value_bytes)")
        except orjson.JSONDecodeError as error:
            return _error(path, 400, f"the body is not JSON: {error}")
        except ChidoriError as error:
            return _error(path, _REFUSED, str(error))
        headers = {name: request.headers[name] for name in get_args(Header) if name in request.headers}
        head = orjson.dumps({"path": path} | ({"headers": headers} if headers else {}))
        visit, is_new = guest.visit(b'%b,"body":%b}' % (head[:-1], body))
        if is_new:
            session.visit(visit.call)
        try:
            return await _answer(request, path, fields, visit)
        except (asyncio.CancelledError, ConnectionError):
            guest.abandoned = [*guest.abandoned[-99:], visit]  # The call goes on, and a retry collects it.
            raise


async def _messages(visit: Visit) -> AsyncIterator[pb.DaemonMessage]:
    read = 0
    while True:
        while read < len(visit.messages):
            read += 1
            yield visit.messages[read - 1]
        visit.has_news.clear()
        await visit.has_news.wait()


async def _answer(request: web.Request, path: str, fields: dict[str, object], visit: Visit) -> web.StreamResponse:
    stream = None
    async for message in _messages(visit):
        if not message.HasField("delta"):
            break
        if message.delta.delta.kind == "wire":
            if stream is None:
                stream = web.StreamResponse(headers={"content-type": _EVENTS, "cache-control": "no-cache"})
                await stream.prepare(request)
            await stream.write(message.delta.delta.text.encode())
    failure = message.outcome.failure
    if problem := message.closed.message or failure.message:
        if stream is None:
            upstream = orjson.loads(failure.data or b"{}")
            if upstream.get("body"):
                return web.Response(status=upstream["status"], text=upstream["body"], content_type="application/json")
            return _error(path, _REFUSED, problem)
        media_type, rest = _EVENTS, replies.event(replies.error(path, _REFUSED, problem), "error")
    else:
        result = orjson.loads(message.outcome.result)
        if path == "/v1/embeddings" and "body" not in result:
            return _error(path, _REFUSED, "neither `echo` nor a given result makes embeddings; name a real model")
        media_type, rest = replies.body_of(path, fields, result)
    if stream is None:
        return web.Response(body=rest.encode(), headers={"content-type": media_type})
    await stream.write_eof(rest.encode())
    return stream


def _error(path: str, status: int, message: str) -> web.Response:
    body = orjson.dumps(replies.error(path, status, message))
    return web.Response(status=status, body=body, content_type="application/json", headers={"x-should-retry": "false"})
