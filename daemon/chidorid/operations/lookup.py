"""The one place where operations turn a run's id into the run."""

from chidorid.operations.access import Principal
from chidorid.runs.registry import RunRegistry
from chidorid.runs.run import Run


class RunLookup:
    """Finds runs for a caller. It never returns a run that is out of the caller's reach."""

    def __init__(self, registry: RunRegistry) -> None:
        self._registry = registry

    async def find(self, caller: Principal, run_id: str) -> Run:
        """Return the run with this id, or the latest detached actor with this name. Raises `NotFound` otherwise."""
        caller.require_may_name(run_id)
        run = await self._registry.find(run_id)
        caller.require_reach(run.state)
        return run

    async def get(self, caller: Principal, run_id: str) -> Run | None:
        """Return the run with exactly this id, if there is one."""
        caller.require_may_name(run_id)
        run = await self._registry.load(run_id)
        if run:
            caller.require_reach(run.state)
        return run

    async def is_id_or_name(self, text: str) -> bool:
        """Whether `text` is the id of a run or the name of a detached actor."""
        return bool(await self._registry.load(text) or self._registry.named(text))

    def is_current(self, run: Run) -> bool:
        """Whether a run that was found earlier has not been deleted or evicted since."""
        return self._registry.in_memory(run.id) is run

    def next_number(self) -> int:
        """The number that the next run will get. Every existing run has a lower one."""
        return self._registry.next_number()
