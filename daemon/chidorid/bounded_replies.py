"""Bounding the replies of providers and MCP servers, which are held in memory until they are whole."""

from collections.abc import AsyncIterator, Awaitable, Callable

import httpx2


class ReplyTooLarge(httpx2.StreamError):
    def __init__(self, most_bytes: int) -> None:
        super().__init__(f"the reply is over the limit of {most_bytes:,} bytes")


class _BoundedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, most_bytes: int) -> None:
        self._source = httpx2.Response(
            response.status_code, headers=response.headers.copy(), stream=response.stream, request=response.request
        )
        self._most_bytes = most_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for piece in self._source.aiter_bytes():
            size += len(piece)
            if size > self._most_bytes:
                raise ReplyTooLarge(self._most_bytes)
            yield piece

    async def aclose(self) -> None:
        await self._source.aclose()


def hook(most_bytes: int) -> Callable[[httpx2.Response], Awaitable[None]]:
    """Return a client's response hook. With it, reading a body raises once that is too large after decompression."""

    async def bound(response: httpx2.Response) -> None:
        response.stream = _BoundedBody(response, most_bytes)
        response.headers.pop("content-encoding", None)

    return bound
