"""Channels that follow a `Tracker` from daemon to daemon.

When one moves, its unfinished requests fail as if their connection had broken, and their callers send them again.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from contextlib import suppress
from contextvars import Context
from functools import partialmethod
from typing import Any, Self
from weakref import WeakSet

import grpc

from chidori_client._net.tracker import Tracker


class _FollowingChannel:
    """Has as much of a gRPC channel's interface as the SDK uses."""

    def __init__(self, tracker: Tracker, open_channel: Callable[[str], Any]) -> None:
        self._tracker = tracker
        self._open_channel = open_channel
        self._address = tracker.current
        self._channel = open_channel(self._address)
        self._is_closed = False
        tracker.subscribe(self._on_change)
        self._on_change()  # The tracker may have moved on meanwhile.

    def _method(self, kind: str, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        # gRPC crashes the process if a method is registered on a channel that another thread has just closed.
        kwargs.pop("_registered_method", None)

        def call(request: Any = None, **options: Any) -> Any:
            return self._start(lambda channel: getattr(channel, kind)(*args, **kwargs)(request, **options))

        return call

    unary_unary = partialmethod(_method, "unary_unary")
    unary_stream = partialmethod(_method, "unary_stream")
    stream_unary = partialmethod(_method, "stream_unary")
    stream_stream = partialmethod(_method, "stream_stream")

    def _move(self) -> Any:
        """Return the channel that is left behind, or None if nothing has changed."""
        if self._is_closed or (address := self._tracker.current) == self._address:
            return None
        left, self._channel, self._address = self._channel, self._open_channel(address), address
        return left

    def _stop_following(self) -> None:
        self._is_closed = True
        self._tracker.unsubscribe(self._on_change)

    def _start(self, call_on: Callable[[Any], Any]) -> Any:
        raise NotImplementedError

    def _on_change(self) -> None:
        raise NotImplementedError


class BlockingChannel(_FollowingChannel):
    def __init__(self, tracker: Tracker, open_channel: Callable[[str], grpc.Channel]) -> None:
        self._moving = threading.Lock()
        super().__init__(tracker, open_channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._moving:
            self._stop_following()
        self._channel.close()

    def _start(self, call_on: Callable[[Any], Any]) -> Any:
        while True:
            channel = self._channel
            try:
                return call_on(channel)
            except ValueError:  # gRPC raises this for a channel that is closed already, and has then sent nothing.
                if channel is self._channel:
                    raise

    def _on_change(self) -> None:
        with self._moving:
            left = self._move()
        if left:
            left.close()


class AsyncChannel(_FollowingChannel):
    def __init__(self, tracker: Tracker, open_channel: Callable[[str], grpc.aio.Channel]) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: WeakSet[_Call] = WeakSet()
        self._closing: set[asyncio.Task[None]] = set()
        super().__init__(tracker, open_channel)

    async def close(self) -> None:
        self._stop_following()
        await asyncio.gather(self._channel.close(), *self._closing)

    def _start(self, call_on: Callable[[Any], Any]) -> Any:
        call = _Call(call_on(self._channel))
        self._calls.add(call)
        return call

    def _on_change(self) -> None:
        with suppress(RuntimeError):  # The loop has ended, and nobody closed the channel.
            self._loop.call_soon_threadsafe(self._leave, context=Context())

    def _leave(self) -> None:
        if left := self._move():
            for call in list(self._calls):
                call.abandon()
            self._closing.add(task := asyncio.create_task(left.close()))
            task.add_done_callback(self._closing.discard)


class _Call:
    """An asyncio RPC. gRPC reports a cancelled one as if the caller's task were cancelled, which this corrects."""

    def __init__(self, call: Any) -> None:
        self._call = call
        self._is_abandoned = False

    def abandon(self) -> None:
        self._is_abandoned |= self._call.cancel()

    def cancel(self) -> None:
        self._call.cancel()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._unless_abandoned(self._call).__await__()

    async def __aiter__(self) -> AsyncIterator[Any]:
        while (message := await self.read()) is not grpc.aio.EOF:
            yield message

    async def read(self) -> Any:
        return await self._unless_abandoned(self._call.read())

    async def write(self, message: Any) -> None:
        await self._unless_abandoned(self._call.write(message))

    async def done_writing(self) -> None:
        await self._unless_abandoned(self._call.done_writing())

    async def _unless_abandoned(self, step: Awaitable[Any]) -> Any:
        task = asyncio.current_task()
        assert task
        cancels = task.cancelling()
        try:
            return await step
        except asyncio.CancelledError:
            if not self._is_abandoned or task.cancelling() > cancels:
                raise
        empty = grpc.aio.Metadata()
        raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, empty, empty, "the client has moved to another daemon")
