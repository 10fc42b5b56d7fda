"""Finding out whether some code can take over an unfinished run."""

import asyncio
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from chidori_journal.errors import WrongState
from chidori_proto.v1 import common_pb2
from chidori_proto.v1.runs_pb2 import ReplayResponse
from chidorid.launching.launcher import Job, Launcher, Project
from chidorid.launching.output import Outputs, last_words
from chidorid.launching.programs import Program
from chidorid.matching.wording import Wording
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.scheduling.verifier import Verifier
from chidorid.scheduling.workers import Worker
from chidorid.sessions.rewording import Rewording, Rewordings
from chidorid.sessions.verifying import Takeover, Verification

AT_ONCE = min(max(os.cpu_count() or 1, 2), 8)


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a check has found. The code replays the journal up to `position` if there is no `refusal`."""

    position: int = 0
    refusal: str = ""
    divergence: common_pb2.Divergence | None = None
    rewordings: Mapping[int, Rewording] = field(default_factory=dict)  # These are by seq.
    has_work: bool = False  # After the last record, the code does more than wait for the open calls.
    failure: str = ""  # After the last record, the code fails at once with this error.


class ReplayChecks:
    """Replays runs on other code, a few at a time. A check has no effects and does not change its run."""

    def __init__(self, verifier: Verifier, launcher: Launcher, outputs: Outputs, environments: Environments) -> None:
        self._verifier = verifier
        self._launcher = launcher
        self._outputs = outputs
        self._environments = environments
        self._slots = asyncio.Semaphore(AT_ONCE)

    async def on_worker(self, run: Run, worker: Worker, allowed: Wording) -> Verdict:
        async with self._slots:
            verification = await self._verification(run, {}, None, allowed)
            return _verdict(verification, await self._verifier.verify_on(worker, verification))

    async def on_program(self, run: Run, program: Program, env: Mapping[str, str], allowed: Wording) -> Verdict:
        """`env` has values for the run's variables, which go before those that the daemon remembers."""
        env = self._environments.passed(run.state) | {
            name: env[name] for name in program.launch.env_names if name in env
        }
        async with self._slots:
            verification = await self._verification(run, env, program, allowed)
            response = await self._verifier.verify(verification, self._job(run, program, env))
            return _verdict(verification, response)

    async def _verification(
        self, run: Run, env: Mapping[str, str], program: Program | None, allowed: Wording
    ) -> Verification:
        await run.journal.synced()
        verification = Verification.of(run, env, launch=program.launch if program else None, calls_only=True)
        verification.vault.withhold(self._environments.withheld, run.state.secrets.of_daemon)
        return replace(verification, is_open_ended=True, takeover=Takeover(Rewordings(run.journal, allowed)))

    def _job(self, run: Run, program: Program, env: Mapping[str, str]) -> Job:
        state, launcher = run.state, self._launcher
        if refusal := launcher.refusal_for_run(state.permissions):
            raise WrongState(refusal)
        isolate = launcher.isolates(state.permissions)
        # An agent with a `main` has its effects in tools. A script may have them anywhere, so it needs the sandbox.
        must_confine = not isolate and not state.placement.has_main
        if must_confine and not launcher.can_isolate_any_agent:
            raise WrongState("it is a script, and there is no sandbox in which to replay it without effects")
        return Job(
            run.id,
            program,
            {**env, "PYTHONDONTWRITEBYTECODE": "1"},
            self._outputs.of(f"verification-{secrets.token_hex(8)}"),
            isolate or must_confine,
            arguments=state.inputs.arguments,
            input=run.journal.blob(state.inputs.input),
            project=Project.of(run.owner.state),
            discards_writes=must_confine,
        )


def _verdict(verification: Verification, response: ReplayResponse) -> Verdict:
    takeover, position = verification.takeover, verification.ledger.position
    assert takeover
    if response.HasField("divergence"):
        found = response.divergence
        return Verdict(position, f"the new code diverges at seq {found.seq}: {found.summary}", found)
    if response.error:
        return Verdict(position, response.error + last_words(response.printed))
    return Verdict(position, rewordings=takeover.rewordings.found, has_work=takeover.has_work, failure=takeover.failure)
