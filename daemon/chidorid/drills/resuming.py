"""Starting the processes of one drill."""

import asyncio
import secrets
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

from chidori_journal.model.files import Manifest
from chidori_proto.v1.common_pb2 import Divergence
from chidorid.launching.launcher import Job
from chidorid.launching.output import Outputs
from chidorid.launching.variations import Variation
from chidorid.scheduling.verifier import Verifier
from chidorid.sessions.core import AgentProcess
from chidorid.sessions.verifying import Reruns, StepResult, Verification

_AS_RECORDED = Variation()


@dataclass(frozen=True, slots=True)
class Attempt:
    """What one process of a drill did. `steps` has the result of each step that it ran again, by seq."""

    divergence: Divergence | None = None
    error: str = ""
    printed: str = ""
    steps: Mapping[int, StepResult] = field(default_factory=dict)
    in_doubt: frozenset[int] = frozenset()

    @property
    def passed(self) -> bool:
        return self.divergence is None and not self.error

    def ended_like(self, other: "Attempt") -> bool:
        return (self.divergence, self.error) == (other.divergence, other.error)


class Resumer:
    """Launches the agent against the run as it was when the drill began, a few processes at a time."""

    def __init__(
        self,
        verifier: Verifier,
        outputs: Outputs,
        verification: Verification,
        job: Job,
        first_tree: Manifest | None,
        jobs: int,
    ) -> None:
        self.run = verification.run
        self.ledger = verification.ledger
        self.job = replace(verifier.without_effects(job), keeps_host_unchanged=True)
        self.is_sandboxed = verifier.is_sandboxed(self.job)
        self.has_sdk = False  # A process has opened the run with a `main` function.
        self.processes = 0
        self._verifier = verifier
        self._outputs = outputs
        self._verification = verification
        self._first_tree = first_tree
        self._slots = asyncio.Semaphore(jobs)

    async def resume(self, steps: Container[int] = (), variation: Variation = _AS_RECORDED) -> Attempt:
        """Replay the run, and have the agent run the steps with these seqs again."""
        async with self._slots:
            self.processes += 1
            reruns, process = Reruns(steps), AgentProcess()
            verification = self._verification.again(self.job.env, process, reruns)
            output = self._outputs.of(f"verification-{secrets.token_hex(8)}")
            job = replace(self.job, output=output, variation=variation)
            response = await self._verifier.verify(verification, job, self._first_tree and self._first_tree.copy())
        self.has_sdk |= process.has_main
        divergence = response.divergence if response.HasField("divergence") else None
        return Attempt(divergence, response.error, response.printed, reruns.results, frozenset(reruns.in_doubt))
