"""What `chidori` refers to: the run, or the step or tool whose body is running."""

import os
import random
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from chidori_client.errors import ChidoriError

if TYPE_CHECKING:
    from chidori_client._runtime.session import OpenCall, Session

RUN_TOKEN = "CHIDORI_RUN_TOKEN"


@dataclass(eq=False)
class Scope:
    session: "Session"
    number: int  # of the call whose body this is; 0 for the run itself
    seed: str
    idempotency_key: str = ""
    # Steps may start without waiting for the daemon.
    eager: bool = False
    ended: bool = False
    bodies: int = 0
    parentless_tasks: int = 0  # how many of its tasks were not created by another of them
    calls: dict[int, "OpenCall"] = field(default_factory=dict)

    @cached_property
    def random(self) -> random.Random:
        return random.Random(self.seed)


current_scope: ContextVar[Scope] = ContextVar("chidori_scope")


class _Process:
    # A thread that the run did not start has no scope. In a process that exists for one run, it means that run.
    only_scope: Scope | None = None
    has_used_grpc = False
    is_unsafe_fork = False


process = _Process()


def _after_fork() -> None:
    process.is_unsafe_fork = process.has_used_grpc


os.register_at_fork(after_in_child=_after_fork)


def refuse_fork() -> None:
    if process.is_unsafe_fork:
        raise ChidoriError(
            "chidori cannot be used in a process forked from one that has used it, since gRPC would hang; "
            'start the process with multiprocessing\'s "spawn" method'
        )


def scope_here() -> Scope:
    refuse_fork()
    scope = current_scope.get(process.only_scope)
    if scope is None and RUN_TOKEN in os.environ:
        import_module("chidori_client._hosting.script").open_run()
    scope = scope or process.only_scope
    if scope is None:
        raise ChidoriError(
            "no run is active here: call chidori from an agent started by chidorictl, run(main) or Client.run; "
            "give a thread that the run did not start its context with contextvars.copy_context().run"
        )
    return scope
