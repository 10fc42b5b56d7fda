"""What is known of a run that is an actor. Both the run's own lifecycle and its parent's calls need this."""

from typing import Any

import orjson

from chidori_journal.model.lifecycle import Status
from chidorid.runs.run import Run


def is_detached(run: Run) -> bool:
    actor = run.state.relations.actor
    return actor is not None and actor.detached


def actors_of(run: Run) -> list[Run]:
    """Return the run's children that are actors. Detached actors are not its children."""
    return [child for child in run.latest_children() if child.state.relations.actor]


def describe(run: Run) -> dict[str, Any]:
    """Return an actor's status and result, as agents get them."""
    actor, progress = run.state.relations.actor, run.state.progress
    return {
        "id": run.id,
        "name": (actor and actor.name) or None,
        "status": "stopped" if run.status is Status.CANCELLED else run.status.value,
        "output": orjson.Fragment(run.journal.blob(progress.output)) if progress.output else None,
        "error": run.why_it_failed() if progress.failure else None,
        "restarts": actor.restarts if actor else 0,
    }
