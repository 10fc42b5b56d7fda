"""The agent process behind each lease."""

from functools import partial

from chidori_proto.v1.host_call_pb2 import Closed
from chidorid.runs.run import Run
from chidorid.sessions.core import AgentProcess


class LeaseHolders:
    """Keeps one `AgentProcess` for each lease, and forgets it when the lease ends."""

    def __init__(self) -> None:
        self._by_run: dict[Run, AgentProcess] = {}

    def of(self, run: Run) -> AgentProcess:
        """Return the process that holds the run's lease."""
        if run not in self._by_run:
            assert run.lease
            self._by_run[run] = AgentProcess()
            run.at_lease_end.append(partial(self._lease_ended, run))
        return self._by_run[run]

    def forget(self, run: Run) -> AgentProcess | None:
        return self._by_run.pop(run, None)

    def _lease_ended(self, run: Run, closed: Closed) -> None:
        if process := self.forget(run):
            if process.folder:
                process.folder.close()
            run.journal.after_commit(partial(process.gateway.close, closed))
