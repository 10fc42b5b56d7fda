"""Finds the run, step or tool that the calling code belongs to. This is what the name `chidori` refers to."""

import os

from chidori_client._concurrency.scope import Scope, SoleRun, current_scope
from chidori_client._hosting import launched
from chidori_client._process import RUN_TOKEN, refuse_unsafe_fork
from chidori_client._runtime.session import Session
from chidori_client.errors import ChidoriError


def scope_here() -> Scope:
    """Return the current scope. In a launched script that has no `main`, the first use opens the run."""
    refuse_unsafe_fork()
    scope = current_scope.get(SoleRun.scope)
    if scope is None and RUN_TOKEN in os.environ:
        launched.open_script_run()
    scope = scope or SoleRun.scope
    if scope is None:
        raise ChidoriError(
            "no run is active here: call chidori from an agent started by chidorictl, run(main) or Client.run; "
            "give a thread that the run did not start its context with contextvars.copy_context().run"
        )
    return scope


def session_of(scope: Scope) -> Session:
    session: Session = scope.owner
    return session
