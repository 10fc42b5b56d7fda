"""Ending the agents of a daemon that has gone, since their runs go on under another.

The guard is a process of its own: `python -m chidorid.failover.guard TERM_FILE TERM_ID GRACE_S`. It reads the agents
from a pipe, whose end tells it that the daemon has died or has started anew. It then gives the agents `GRACE_S`, in
which a restarted daemon can take them over, with no tool put in doubt.
"""

import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path

import structlog

from chidori_journal.model.leases import Owner
from chidorid.failover.term_file import Term
from chidorid.launching import processes

log = structlog.get_logger(__name__)

_POLL_S = 0.1
_FEW_AGENTS = 100


class Guard:
    """Starts the guard along with the first agent, and tells it of each."""

    def __init__(self, term_file: Path, term: Term, grace_s: float) -> None:
        self._argv = [sys.executable, "-P", "-m", __name__, str(term_file), term.id, str(grace_s)]
        self._pipe: int | None = None

    def watch(self, agent: Owner) -> None:
        try:
            self._pipe = self._start() if self._pipe is None else self._pipe
            os.write(self._pipe, f"{json.dumps(asdict(agent))}\n".encode())
        except OSError as error:
            log.warning(
                "cannot guard an agent, which may therefore outlive the daemon", pid=agent.pid, error=str(error)
            )
            if isinstance(error, BrokenPipeError) and self._pipe is not None:  # The next agent gets a new guard.
                os.close(self._pipe)
                self._pipe = None

    def _start(self) -> int:
        theirs, ours = os.pipe()
        try:
            process = subprocess.Popen(
                self._argv, stdin=theirs, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
            )
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        threading.Thread(target=process.wait, name="guard", daemon=True).start()
        os.set_blocking(ours, False)
        return ours


def _alive(agents: list[Owner]) -> list[Owner]:
    return [each for each in agents if each.started_at and not processes.is_gone(each)]


def _main(term_file: Path, term_id: str, grace_s: float) -> None:
    if os.fork():  # A daemon that steps down kills its descendants, and those do not include the agents it took over.
        return
    agents, most = list[Owner](), _FEW_AGENTS
    for line in sys.stdin:
        agents.append(Owner(**json.loads(line)))
        if len(agents) > most:
            agents = _alive(agents)
            most = _FEW_AGENTS + 2 * len(agents)
    deadline = time.monotonic() + grace_s
    while (term := Term.read(term_file)).id == term_id and time.monotonic() < deadline and (agents := _alive(agents)):
        time.sleep(_POLL_S)
    if term.adopted != term_id:
        for agent in agents:
            processes.kill(agent)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
