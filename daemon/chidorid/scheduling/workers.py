"""Handing runs to the long-lived processes that serve their agents."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from chidori_journal.model.leases import Owner
from chidori_journal.model.state import RunState, Workplace

if TYPE_CHECKING:
    from chidorid.runs.registry import Engine
    from chidorid.runs.run import Run


@dataclass(eq=False, slots=True)
class Worker:
    agents: frozenset[str]
    version: str
    owner: Owner
    workplace: Workplace | None
    is_operator: bool
    hand_over: Callable[["Run", str], None]
    # How many more runs it has asked for. One that is frozen asks for none, and so soon gets none.
    room: int = 0

    def serves(self, agent: str, version: str) -> bool:
        return agent in self.agents and version in ("", self.version)


class Workers:
    def __init__(self, engine: "Engine") -> None:
        self.present: set[Worker] = set()
        self._engine = engine
        self._ready: dict[tuple[str, str], dict[str, None]] = {}  # by agent and version, oldest first
        self._is_due = False

    def absence(self, state: RunState) -> str:
        """Why a run that is ready is not being run, if that is for want of a worker."""
        is_ready = state.id in self._ready.get((state.agent, state.version), ())
        if not is_ready or any(worker.serves(state.agent, state.version) for worker in self.present):
            return ""
        return f"no worker serves {state.agent}" + f" at version {state.version}" * bool(state.version)

    def note(self, state: RunState, *, is_ready: bool) -> None:
        queue = self._ready.setdefault((state.agent, state.version), {})
        if not is_ready:
            queue.pop(state.id, None)
        elif state.id not in queue:
            queue[state.id] = None
            self.wake()

    def wake(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._hand_out)

    def _hand_out(self) -> None:
        self._is_due = False
        # Runs that have started come first, or a stream of new ones would starve them.
        for (agent, version), queue in sorted(self._ready.items(), key=lambda item: not item[0][1]):
            while queue and (able := [each for each in self.present if each.room and each.serves(agent, version)]):
                run_id = next(iter(queue))
                del queue[run_id]
                if (run := self._engine.get(run_id)) and not run.state.lease and not run.is_finished:
                    self._lease(run, max(able, key=lambda worker: worker.room))
            if not queue:
                del self._ready[agent, version]

    @staticmethod
    def _lease(run: "Run", worker: Worker) -> None:
        worker.room -= 1
        run.state.version, run.state.workplace = worker.version, worker.workplace
        run.state.must_isolate |= not worker.is_operator
        run.journal.after_commit(partial(worker.hand_over, run, run.grant_lease(worker.owner)))
