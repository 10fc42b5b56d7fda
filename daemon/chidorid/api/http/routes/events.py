"""Following a run with server-sent events, and the tokens with which a browser may do so."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Literal

import orjson
from aiohttp import web
from pydantic import Field
from typing_extensions import TypedDict

from chidori_common.views import events, wording
from chidorid.api.http.errors import Error, HttpError
from chidorid.api.http.routing import EVENT_STREAM, Headers, Query, route
from chidorid.operations.access import Principal
from chidorid.operations.browser_tokens import BrowserTokenOperations
from chidorid.operations.events import EventOperations
from chidorid.operations.signers import LONGEST_LIFETIME_S
from chidorid.operations.views.events.reader import CallDetail, Event
from chidorid.validation import Shape

_STALLED_S = 60  # A reader that takes no batch for this long is dropped. It can rejoin.
_HEADERS = {"Content-Type": EVENT_STREAM, "Cache-Control": "no-store, no-transform", "X-Accel-Buffering": "no"}
_OPENING = b"retry: 1000\n\n"  # A browser would otherwise wait for several seconds before it rejoins.
_HEARTBEAT = b":\n\n"


class EventsQuery(Query):
    after: str = Field(default="", description="An event's id, or `now`. By default the stream has the whole run.")
    calls: CallDetail = Field(default="brief", description="`full` adds args and results. A browser gets `none`.")
    token: str = Field(default="", repr=False, description="A browser's token. No other kind is accepted here.")


class EventsHeaders(Headers):
    last_id: str = Field(default="", alias="Last-Event-ID", description="This takes the place of `after`.")


class ErrorEvent(TypedDict):
    """The stream cannot go on, and ends. This event has no id."""

    type: Literal["error"]
    error: Error


class BrowserTokenRequest(Shape):
    """What a browser may do besides reading the run's status and streamed text."""

    signals: list[str] = Field(default=[], max_length=32, description="It may send these, and read their replies.")
    ttl_s: float = Field(
        default=900, ge=1, le=LONGEST_LIFETIME_S, description="The token expires after this many seconds."
    )
    by: str = Field(default="", max_length=256, description="The person to record as the sender of its signals.")
    nested: bool = Field(default=False, description="It also reads what is streamed in steps, tools and children.")


class BrowserToken(TypedDict):
    """A token for one run."""

    token: str
    run_id: str
    expires_at: str


class EventRoutes:
    def __init__(self, following: EventOperations, browser_tokens: BrowserTokenOperations) -> None:
        self._following = following
        self._browser_tokens = browser_tokens

    @route(
        "GET",
        "/v1/runs/{run_id}/events",
        EventOperations.follow,
        statuses=(200, 204),
        media_type=EVENT_STREAM,
        returns=events.Event | ErrorEvent,
    )
    async def follow_run(
        self, caller: Principal, run_id: str, query: EventsQuery, headers: EventsHeaders, request: web.Request
    ) -> web.StreamResponse:
        """Stream a run's calls, replies and statuses as server-sent events, until it has finished.

        A rejoin with the id of the last event has no gap and no repeat. After the event `end`, it has the status 204.
        """
        batches = self._following.follow(caller, run_id, after=headers.last_id or query.after, calls=query.calls)
        async with aclosing(batches):
            if (chunk := await _next_chunk(batches)) is None:
                return web.Response(status=204)
            response, chunk = web.StreamResponse(headers=_HEADERS), _OPENING + chunk
            with suppress(ConnectionError):  # The reader has gone.
                await response.prepare(request)
                while chunk:
                    await _send(request, response, chunk)
                    del chunk  # An idle stream holds none of its events.
                    try:
                        chunk = await _next_chunk(batches)
                    except Exception as error:
                        await _send(request, response, _error_event(HttpError.of(error).as_told_to(caller)))
                        break
            return response

    @route("POST", "/v1/runs/{run_id}/tokens", BrowserTokenOperations.create, statuses=(201,))
    async def create_browser_token(self, caller: Principal, run_id: str, body: BrowserTokenRequest) -> BrowserToken:
        """Make a short-lived token for a browser.

        It reads this run's status and streamed text, and sends the signals that it names. It sees no prompts, tool
        arguments or results.
        """
        issued = await self._browser_tokens.create(
            caller,
            run_id,
            signals=body.signals,
            nested=body.nested,
            person=body.by,
            lifetime_ms=round(body.ttl_s * 1000),
        )
        return {"token": issued.secret, "run_id": issued.run_id, "expires_at": wording.timestamp(issued.expires_at_ms)}


async def _next_chunk(batches: AsyncIterator[list[Event]]) -> bytes | None:
    if (batch := await anext(batches, None)) is None:
        return None
    framed = (b"id: %b\nevent: %b\ndata: %b\n\n" % (each.id.encode(), each.type.encode(), each.data) for each in batch)
    chunk = b"".join(framed)
    batch.clear()  # The generator would otherwise keep it for as long as the reader is idle or stalled.
    return chunk or _HEARTBEAT


def _error_event(error: HttpError) -> bytes:
    return b"event: error\ndata: %b\n\n" % orjson.dumps(ErrorEvent(type="error", error=error.body()["error"]))


async def _send(request: web.Request, response: web.StreamResponse, chunk: bytes) -> None:
    try:
        async with asyncio.timeout(_STALLED_S):
            await response.write(chunk)
    except TimeoutError:
        if request.transport:
            request.transport.abort()  # A close would wait for the reader to take what is buffered.
        raise ConnectionAbortedError from None
