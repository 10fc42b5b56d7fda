"""What the layers below `operations` may ask of the registry of runs. Each is given only the part that it needs."""

from typing import Protocol

from chidori_journal.model.facts import Parentage
from chidorid.runs.run import Run


class RunLoader(Protocol):
    """Finds runs for work that starts outside any run: a request, a timer or the daemon's start."""

    async def load(self, run_id: str) -> Run | None:
        """Return the run with this id, or None if there is none."""

    def in_memory(self, run_id: str) -> Run | None:
        """Return the run if it is loaded. A leased run always is, except just after the store has refused a write."""


class RelatedRuns(Protocol):
    """Finds and makes runs for a loaded run. It does not wait, so what changes several runs is one commit."""

    def related(self, run_id: str) -> Run | None:
        """Return the run with this id, or None if there is none."""

    def named(self, name: str) -> Run | None:
        """Return the latest detached actor with this name."""

    def give_name(self, run: Run, name: str) -> None:
        """Make `run` the latest detached actor with this name."""

    def create(self, run_id: str, agent: str, input: bytes, parent: Parentage | None = None) -> Run:
        """Add a run, whose `input` is in its stored form. Fill in its state before the loop's turn ends."""
