"""Runs the functions of steps and tools, and tells the daemon how they ended."""

import asyncio
import sys
from collections.abc import Callable

from chidori_client._codec import failures
from chidori_client._codec.sites import Sites
from chidori_client._concurrency.scope import current_scope
from chidori_client._runtime.call_table import CallTable, OpenCall
from chidori_client._runtime.outbox import Outbox
from chidori_proto.v1 import host_call_pb2 as pb

_LEASE_POLL_S = 0.05


class FunctionRunner:
    """Runs each function in a task of its own, and starts none while the run's lease is in doubt."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        calls: CallTable,
        outbox: Outbox,
        sites: Sites,
        lease_is_fresh: Callable[[], bool],
    ) -> None:
        self._loop = loop
        self._calls = calls
        self._outbox = outbox
        self._sites = sites
        self._lease_is_fresh = lease_is_fresh
        self.must_ask_first = False  # The daemon sets this while the run is paused.

    def may_start_early(self) -> bool:
        """Return whether a live step may start before the daemon has heard of it."""
        if self.must_ask_first:
            return False
        # A provider's SDK may send a request to the gateway, and the daemon must know by then which step is running.
        return self._lease_is_fresh() and "openai" not in sys.modules and "anthropic" not in sys.modules

    def start(self, call: OpenCall, idempotency_key: str) -> None:
        scope = call.child_scope
        assert scope and call.context
        scope.idempotency_key = idempotency_key
        if not scope.is_live:
            self._calls.mark_replaying(scope)
        call.context.run(current_scope.set, scope)
        call.task = self._loop.create_task(self._run(call), context=call.context)

    async def _run(self, call: OpenCall) -> None:
        scope = call.child_scope
        assert call.function and scope
        message = pb.AgentMessage()
        completion = message.completion  # Filled in place, to avoid copying a large result.
        completion.number, completion.keeps_result = call.number, True
        try:
            while not self._lease_is_fresh():
                await asyncio.sleep(_LEASE_POLL_S)
            if call.future.cancelled():
                return
            completion.result = call.result = await call.function()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if scope.ended or self._outbox.is_closed:
                return
            completion.failure.CopyFrom(failures.to_failure(error, self._sites))
        if not scope.ended:
            call.followups.append(message)
            self._outbox.send(message)
            self._calls.end_scope(scope)
            if len(self._calls.open) == 1:  # No other call could add a message to this frame.
                self._outbox.flush()
