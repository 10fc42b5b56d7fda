"""The calls that a run has made and whose outcomes the agent has not been given."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass, field

from chidori_client._concurrency.futures import HostFuture
from chidori_client._concurrency.scope import Scope
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.common_pb2 import Delta

# Runs the function of a step or tool, and returns its encoded result.
LocalFunction = Callable[[], Awaitable[bytes]]


@dataclass(eq=False, slots=True)
class OpenCall:
    """One call, from when the agent makes it until the agent is given its outcome."""

    scope: Scope
    number: int
    message: pb.AgentMessage
    # Completed with the daemon's `Outcome`, or with the error that stopped the run.
    future: HostFuture

    # Only for a step or tool: its function, where that runs, and what it returned.
    function: LocalFunction | None = None
    context: Context | None = None
    child_scope: Scope | None = None
    task: "asyncio.Task[None] | None" = None
    result: bytes = b""
    is_retried: Callable[[Exception], object] | None = None  # see `Draft.is_retried`

    # Only for a streamed call.
    on_delta: Callable[[Delta], None] | None = None
    has_deltas: bool = False

    # The call's completion and cancellation, kept so that they can be sent again after a reconnect.
    followups: list[pb.AgentMessage] = field(default_factory=list)
    cancelled: bool = False
    # The outcome has arrived, though it may still wait its turn in the inbox.
    answered: bool = False

    @property
    def is_tool(self) -> bool:
        return self.message.call.function == "tool"


class CallTable:
    """A run's open calls, and the tree of scopes that they form.

    A call never outlives its scope: when a scope ends, every call under it is removed and its function is cancelled.
    """

    def __init__(self, root: Scope) -> None:
        self.open: dict[int, OpenCall] = {}  # by number, in the order in which they were made
        self._root = root
        self._replaying = {root}

    @property
    def is_replaying(self) -> bool:
        """Whether there is a scope that the daemon has not yet declared live."""
        return bool(self._replaying)

    def add(self, call: OpenCall) -> None:
        self.open[call.number] = call
        call.scope.open_calls.add(call.number)

    def remove(self, call: OpenCall) -> None:
        del self.open[call.number]
        call.scope.open_calls.remove(call.number)
        self.stop_function(call)

    def unanswered(self) -> list[OpenCall]:
        return [call for call in self.open.values() if not call.answered]

    def running_tools(self) -> list[OpenCall]:
        return [call for call in self.open.values() if call.task and call.is_tool and not call.cancelled]

    def stop_function(self, call: OpenCall) -> None:
        """Cancel the function of a step or tool, unless it has ended."""
        if call.child_scope and not call.child_scope.ended:
            self.end_scope(call.child_scope)
            if call.task:
                call.task.cancel()

    def end_scope(self, scope: Scope) -> None:
        """Drop the calls that a step or tool left open. The daemon cancels them too, and sends no outcomes."""
        scope.ended = True
        self._replaying.discard(scope)
        for number in sorted(scope.open_calls):
            call = self.open[number]
            self.remove(call)
            call.future.cancel()

    def mark_live(self, number: int) -> None:
        """Note that replay is over under the call with this number, or at the top level if the number is 0."""
        scope: Scope | None = self._root
        if number:
            scope = self.open[number].child_scope if number in self.open else None
        if scope:
            scope.is_live = True
            self._replaying.discard(scope)

    def mark_replaying(self, scope: Scope) -> None:
        scope.is_live = False
        self._replaying.add(scope)

    def mark_all_replaying(self) -> None:
        """Forget which scopes were live. After a reconnect, the daemon declares each of them live again."""
        self.mark_replaying(self._root)
        for call in self.unanswered():
            if call.task and call.child_scope and not call.child_scope.ended:
                self.mark_replaying(call.child_scope)
