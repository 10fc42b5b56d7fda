"""Runs the functions of steps and tools, and tells the daemon how they ended."""

import asyncio
import os
import sys
from collections.abc import Callable

from chidori_client._codec import failures
from chidori_client._codec.sites import Sites
from chidori_client._concurrency.scope import Scope, current_scope
from chidori_client._runtime.call_table import CallTable, OpenCall
from chidori_client._runtime.outbox import Outbox
from chidori_proto.v1 import host_call_pb2 as pb

_LEASE_POLL_S = 0.05


class FunctionRunner:
    """Runs each function in a task of its own, and starts none while the run's lease is in doubt."""

    # Whether the agent's code may have the gateway's address. A launched agent finds it in its environment.
    gateway_is_known = "CHIDORI_GATEWAY_URL" in os.environ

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
        # A step, or a program that it starts, may call the gateway. The daemon must know by then that a step runs.
        may_call_gateway = self.gateway_is_known or "openai" in sys.modules or "anthropic" in sys.modules
        return not (self.must_ask_first or may_call_gateway) and self._lease_is_fresh()

    def proceed(self, call: OpenCall, told: pb.Proceed) -> None:
        """Start the attempt that the daemon asks for, unless it has started already."""
        scope = call.child_scope
        assert scope
        if call.cancelled or call.scope.ended or (call.task and told.attempt <= scope.attempt):
            return
        if call.task:  # The attempt before has failed, and this one must share nothing with it.
            call.followups.clear()
            call.child_scope = scope = Scope(scope.owner, scope.number, scope.seed)
        scope.attempt = max(told.attempt, 1)
        self.start(call, told.idempotency_key if call.is_tool else call.scope.idempotency_key)

    def start(self, call: OpenCall, idempotency_key: str) -> None:
        scope = call.child_scope
        assert scope and call.context
        scope.idempotency_key = idempotency_key
        if not scope.is_live:
            self._calls.mark_replaying(scope)
        # Each attempt starts from the caller's context, whatever an earlier one has set.
        context = call.context.copy() if call.message.call.HasField("retry") else call.context
        context.run(current_scope.set, scope)
        call.task = self._loop.create_task(self._run(call), context=context)

    async def _run(self, call: OpenCall) -> None:
        scope = call.child_scope
        assert call.function and scope
        message = pb.AgentMessage()
        completion = message.completion  # Filled in place, to avoid copying a large result.
        completion.number, completion.attempt, completion.keeps_result = call.number, scope.attempt, True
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
            self._report_failure(completion, call, error)
        if not scope.ended:
            call.followups.append(message)
            self._calls.end_scope(scope)
            if len(self._calls.open) == 1:  # No other call could add a message to this frame.
                self._outbox.put(message)
                self._outbox.flush()
            else:
                self._outbox.send(message)

    def _report_failure(self, completion: pb.Completion, call: OpenCall, error: BaseException) -> None:
        try:
            is_retried = isinstance(error, Exception) and (call.is_retried is None or call.is_retried(error))
        except Exception as mistake:  # The agent's own test of the error has failed, which must not go unseen.
            error, is_retried = mistake, False
        completion.failure.CopyFrom(failures.to_failure(error, self._sites))
        completion.permanent = not is_retried
