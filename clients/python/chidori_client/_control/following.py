"""The requests that last as long as a run takes: an ask and a watch. Both go on through a restart of the daemon."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import grpc

from chidori_client._control import views
from chidori_client._net.connection import Connection, Outage
from chidori_client.errors import AskTimeout
from chidori_client.runs import DeltaEvent, Event, RunInfo, StatusEvent
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.history_pb2 import StreamDelta, WatchRequest, WatchResponse

# The daemon keeps an ask's time, since it can say why there is no reply. It gets this much longer to say so.
_TIMEOUT_GRACE_S = 10
_SLOW_REPLY_S = 5
_ENDED = ("completed", "failed", "cancelled")


async def await_reply(connection: Connection, request: pb.AskRequest, timeout_ms: int | None) -> bytes:
    """Send an ask, which must have a key, until it has its reply."""
    outage, began = Outage(connection), time.monotonic()
    warning = asyncio.create_task(_warn_if_stuck(connection, request.run_id))
    try:
        async with asyncio.timeout(None if timeout_ms is None else timeout_ms / 1000 + _TIMEOUT_GRACE_S):
            while True:
                if timeout_ms is not None:
                    request.timeout_ms = max(1, timeout_ms - round((time.monotonic() - began) * 1000))
                try:
                    await connection.greet()
                    return (await connection.runs.Ask(request)).reply
                except grpc.RpcError as error:
                    await outage.wait_out(error)
                if timeout_ms is not None and time.monotonic() - began > timeout_ms / 1000:
                    raise TimeoutError
    except TimeoutError as error:
        silent = f"the daemon did not answer in time; ask run {request.run_id} again with the same key"
        timed_out = AskTimeout(str(error) or silent)
        timed_out.key = request.key
        raise timed_out from None
    finally:
        warning.cancel()


async def _warn_if_stuck(connection: Connection, run_id: str) -> None:
    await asyncio.sleep(_SLOW_REPLY_S)
    with suppress(grpc.RpcError):  # The ask itself reports what is wrong with the connection.
        views.warn_if_stuck((await connection.runs.Get(pb.GetRequest(run_id=run_id))).run)


async def watch(
    connection: Connection, run_id: str, since: int, functions: Collection[str]
) -> AsyncGenerator[Event, None]:
    outage, events = Outage(connection), _Events(since)
    while True:
        request = WatchRequest(run_id=run_id, from_position=events.position, functions=functions, all_deltas=True)
        try:
            await connection.greet()
            stream = connection.history.Watch(request)
            try:
                async for response in stream:
                    outage.end()
                    for event in events.of(response):
                        yield event
                return
            finally:
                stream.cancel()
        except grpc.RpcError as error:
            await outage.wait_out(error)
        for event in events.resets():
            yield event


class _Events:
    """Puts the parts of a watch's messages in the order in which they happened, and knows where to rejoin."""

    def __init__(self, position: int) -> None:
        self.position = position
        self._streaming: set[int] = set()  # These calls have given deltas, and have not ended.
        self._last_run: RunInfo | None = None

    def of(self, response: WatchResponse) -> list[Event]:
        events = list(self._in_order(response))
        self.position = response.next_position or self.position
        if events:  # Only the last event completes the message, so a watch from any other must read it again.
            events[-1] = replace(events[-1], position=self.position)
        return events

    def resets(self) -> list[Event]:
        """Take back the unfinished streams, since a new watch gets each of them from its start."""
        seqs, self._streaming = sorted(self._streaming), set()
        return [DeltaEvent("reset", seq, "", self.position) for seq in seqs]

    def _in_order(self, response: WatchResponse) -> Iterator[Event]:
        deltas: dict[int, list[StreamDelta]] = defaultdict(list)
        for each in response.deltas:
            deltas[each.seq].append(each)
        for record in response.records:
            if record.state in _ENDED:
                yield from map(self._delta, deltas.pop(record.seq, ()))
                self._streaming.discard(record.seq)
            yield views.call_event(record, self.position)
        for rest in deltas.values():
            yield from map(self._delta, rest)
        if response.HasField("run") and self._is_changed(run := views.run_info(response.run)):
            self._last_run = run
            yield StatusEvent(run, self.position)

    def _delta(self, each: StreamDelta) -> DeltaEvent:
        self._streaming.add(each.seq)
        return DeltaEvent(cast(Any, each.delta.kind), each.seq, each.delta.text, self.position)

    def _is_changed(self, run: RunInfo) -> bool:
        last = self._last_run
        return last is None or (run.status, run.waits, run.reason) != (last.status, last.waits, last.reason)
