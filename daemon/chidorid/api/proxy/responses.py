"""Writing the proxy's responses."""

import base64
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any

import aiohttp
import orjson
from aiohttp import web
from multidict import CIMultiDict

from chidorid.effects.http_args import HttpArgs
from chidorid.redaction.deltas import Delta
from chidorid.runs.requesters import Ended
from chidorid.web import addresses
from chidorid.web.client import PRIVATE, Client, was_private

_FRAMING = frozenset({"transfer-encoding", "connection", "keep-alive"})
_NOT_SENT = frozenset({"host", "content-length", "transfer-encoding", "connection", "upgrade"})


class _Verbatim(web.StreamResponse):
    """A response without the headers that aiohttp would add. Its `Date`, for one, would differ on a replay."""

    def __init__(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        super().__init__(status=status, headers=CIMultiDict(each for each in headers if each[0] not in _FRAMING))
        self._lacks = [name for name in ("date", "server", "content-type") if name not in self.headers]

    # aiohttp has no public hook between choosing the headers and sending them, outside an `Application`.
    async def _write_headers(self) -> None:
        for name in self._lacks:
            self.headers.pop(name, None)
        await super()._write_headers()


def error(status: int, message: str) -> web.Response:
    return web.Response(status=status, text=f"chidorid: {message}\n")


async def recorded(request: web.BaseRequest, events: AsyncGenerator[Delta | Ended]) -> web.StreamResponse:
    """Answer with the outcome of an `http` call. The end of a streamed body goes out only once the call is on disk."""
    response = None
    async with aclosing(events):
        while not isinstance(event := await anext(events), Ended):
            kind, text = event
            if kind == "head" and response is None:
                head = orjson.loads(text)
                response = _Verbatim(head["status"], map(tuple, head["headers"]))
                await response.prepare(request)
            elif kind in ("text", "bytes") and response is not None:
                await response.write(text.encode() if kind == "text" else base64.b64decode(text))
    if response is not None:
        return response if event.result else _broken_off(request, response)
    if not event.result:
        return error(403 if event.error_type == "chidori.Denied" else 502, event.message)
    return await _whole(request, orjson.loads(event.result))


async def unrecorded(
    request: web.BaseRequest, args: HttpArgs, client: Client, may_be_private: bool, proxy: str | None
) -> web.StreamResponse:
    """Pass a request on, and its response back, as they are. The response may be of any size."""
    headers = {name: value for name, value in args.headers.items() if name not in _NOT_SENT}
    url, response = addresses.as_written(args.url), None
    sent = client.request(
        args.method, url, headers, args.wire_body, args.timeout_s, private=may_be_private, proxy=proxy, mode="raw"
    )
    try:
        async with sent as upstream:
            given = ((name.decode().lower(), value.decode(errors="replace")) for name, value in upstream.raw_headers)
            response = _Verbatim(upstream.status, given)
            await response.prepare(request)
            async for piece in upstream.content.iter_any():
                await response.write(piece)
            return response
    except (aiohttp.ClientError, OSError, ValueError) as problem:
        if response is not None:
            return _broken_off(request, response)
        status, why = (403, PRIVATE) if was_private(problem) else (502, str(problem) or type(problem).__name__)
        return error(status, f"{args.method} {url.origin()}: {why}")


async def _whole(request: web.BaseRequest, result: dict[str, Any]) -> web.StreamResponse:
    body = result["body"]
    body = body.encode() if isinstance(body, str) else base64.b64decode(body["$bytes"])
    response = _Verbatim(result["status"], map(tuple, result["headers"]))
    if request.method != "HEAD":
        response.content_length = len(body)
    await response.prepare(request)
    await response.write_eof(body)
    return response


def _broken_off(request: web.BaseRequest, response: web.StreamResponse) -> web.StreamResponse:
    """Close the connection without ending the body, so that the client cannot take a part for the whole."""
    if request.transport:
        request.transport.close()
    return response
