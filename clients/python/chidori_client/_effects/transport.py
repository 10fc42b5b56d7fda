"""Implements `chidori.http_transport`: a transport for httpx and httpx2 whose requests are recorded calls."""

import base64
import re
import sys
from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any, Self

import orjson

from chidori_client._effects import http_calls
from chidori_client._effects.blocking import block_on
from chidori_client._effects.caller import Caller
from chidori_client._effects.streams import StreamedCall
from chidori_client.errors import HttpError
from chidori_client.http import HttpOptions

_BOUNDARY = "chidori-5c1e0b7d9a3f4e62b8d4"
_LONGEST_WAIT_S = 86_400


class Transport:
    """A transport for blocking and async clients. Runs may share one: a request is a call of the run that makes it."""

    def handle_request(self, request: Any) -> Any:
        request.read()
        return block_on(_Exchange(request).start())

    async def handle_async_request(self, request: Any) -> Any:
        await request.aread()
        return await _Exchange(request).start()

    def close(self) -> None:
        pass

    async def aclose(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass


class _Exchange:
    """One request and its streamed response, in the types of the library that the request came from."""

    def __init__(self, request: Any) -> None:
        self._library = sys.modules[type(request).__module__.partition(".")[0]]
        self._request = request
        self._read = bytearray()  # The part of the body that the caller has been given.
        self._repeated = 0  # How many bytes of the body the daemon's current attempt has sent.
        headers, body = dict(request.headers), request.content
        if boundary := re.search(r"^multipart/.*boundary=([0-9a-f]{32})$", headers.get("content-type", "")):
            # httpx picks the boundary at random, so the call would never match its record.
            headers["content-type"] = headers["content-type"].replace(boundary[1], _BOUNDARY)
            body = body.replace(boundary[1].encode(), _BOUNDARY.encode())
        timeout = request.extensions.get("timeout", {}).get("read") or _LONGEST_WAIT_S
        options = HttpOptions(headers=headers, body=body, timeout=timeout, follow_redirects=False)
        caller = Caller.here()
        call = http_calls.http_call(caller, request.method, str(request.url), options, stream=True)
        self.call = StreamedCall(caller, call)

    async def start(self) -> Any:
        try:
            first = await self._next()
        except BaseException:
            await self.call.aclose()
            raise
        if first is None:
            result = self.call.result
            return self._library.Response(
                result["status"], headers=_headers(result), content=http_calls.content_of(result)
            )
        head = orjson.loads(first.text)
        return self._library.Response(head["status"], headers=_headers(head), stream=_body_type(self._library)(self))

    async def read(self) -> bytes:
        while delta := await self._next():
            if delta.kind == "reset":  # The daemon has restarted. The new body must begin with what was read.
                self._repeated = 0
            elif delta.kind != "head":
                piece = base64.b64decode(delta.text) if delta.kind == "bytes" else delta.text.encode()
                if fresh := await self._without_repeats(piece):
                    return fresh
        return await self._without_repeats(http_calls.content_of(self.call.result)[self._repeated :], is_last=True)

    async def _without_repeats(self, piece: bytes, *, is_last: bool = False) -> bytes:
        known = self._read[self._repeated : None if is_last else self._repeated + len(piece)]
        if not piece.startswith(known):
            while await self._next():  # Read to the end. A replay sees no reset, so it would not cancel the call here.
                pass
            raise self._library.ReadError("the daemon restarted, and the response differs", request=self._request)
        self._repeated += len(piece)
        self._read += piece[len(known) :]
        return piece[len(known) :]

    async def _next(self) -> Any:
        try:
            return await self.call.next()
        except HttpError as error:  # Raise the library's own error, which its users catch and retry.
            kind = self._library.ReadTimeout if "no answer in" in str(error) else self._library.NetworkError
            raise kind(str(error), request=self._request) from error


def _headers(head: dict[str, Any]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in head["headers"]]


@cache
def _body_type(library: Any) -> type:
    class Body(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, exchange: _Exchange) -> None:
            self._exchange = exchange

        def __iter__(self) -> Iterator[bytes]:
            while piece := block_on(self._exchange.read()):
                yield piece

        async def __aiter__(self) -> AsyncIterator[bytes]:
            while piece := await self._exchange.read():
                yield piece

        def close(self) -> None:
            block_on(self.aclose(), under_deadlines=False)

        async def aclose(self) -> None:
            await self._exchange.call.aclose()

    return Body
