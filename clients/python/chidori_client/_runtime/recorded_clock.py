"""The SDK's part in a launched run's recorded clock and seeded randomness.

The daemon has the process load the module that provides those. It needs to know when the agent's code gets an outcome,
and which code is inside a step or tool.
"""

import sys
from collections.abc import Callable
from typing import Protocol

from chidori_client._concurrency.scope import Scope, current_scope


class RecordedClock(Protocol):
    """What the daemon's module offers to an SDK."""

    def attach(self, is_in_step: Callable[[], bool]) -> None: ...

    def outcome_received(self, at_ms: int, seed: str = "") -> None: ...


def attach(root: Scope) -> RecordedClock | None:
    """Tie the clock to the run that this process was launched for. Returns None if the process has no such clock."""
    clock: RecordedClock | None = getattr(sys.modules.get("_chidori_recorded"), "current", None)
    if clock:
        clock.attach(lambda: current_scope.get(root) is not root)
    return clock
