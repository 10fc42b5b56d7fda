"""Scopes: the run, step or tool that a piece of the agent's code belongs to.

A run has a root scope, and each step or tool has one of its own. A call is recorded under the scope that is current
where it is made. The current scope is a context variable, so tasks inherit it.
"""

import random
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any


@dataclass(eq=False)
class Scope:
    """The state that the code of one run, step or tool shares."""

    # The session that created the scope. This layer only carries it, for `_effects.current` to find.
    owner: Any
    # The number of the step or tool call that the scope belongs to, or 0 for the run itself.
    number: int
    # The same on every replay, and different for every scope.
    seed: str
    idempotency_key: str = ""
    # Which attempt of its step or tool the scope is for, counting from 1.
    attempt: int = 1
    # Replay is over in this scope, so its steps may start without waiting for the daemon.
    is_live: bool = False
    ended: bool = False
    # How many steps and tools it has called. Their seeds are derived from this count.
    children: int = 0
    # How many of its tasks were not created by another of its tasks.
    parentless_tasks: int = 0
    # The numbers of its calls whose outcomes the agent has not been given.
    open_calls: set[int] = field(default_factory=set)
    # Counts its calls of `patched`, by name and key.
    patch_counters: dict[tuple[str, str], Iterator[int]] = field(default_factory=dict)

    @cached_property
    def random(self) -> random.Random:
        return random.Random(self.seed)


current_scope: ContextVar[Scope] = ContextVar("chidori_scope")


class SoleRun:
    """The root scope of the one run that this process exists for, if there is such a run.

    Code that has no current scope, such as a thread that was started before the run, belongs to that run.
    """

    scope: Scope | None = None
