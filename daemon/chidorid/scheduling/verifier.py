"""Verifying code against a run's journal, in a process of its own."""

import asyncio
from dataclasses import replace

from chidori_journal.errors import Invalid
from chidori_proto.v1 import common_pb2
from chidori_proto.v1.host_call_pb2 import Closed
from chidori_proto.v1.runs_pb2 import ReplayResponse
from chidorid.launching import processes
from chidorid.launching.launcher import Job, Launcher
from chidorid.runs.resources.secrets import dummies_of
from chidorid.scheduling import exits
from chidorid.sessions.sessions import Sessions
from chidorid.sessions.verifying import Verification, VerificationTokens
from chidorid.settings import Settings

_DEADLINE_S = 600


class Verifier:
    """Launches an agent for a verification. Its process, its token and its output are gone when that is over."""

    def __init__(self, launcher: Launcher, tokens: VerificationTokens, sessions: Sessions, settings: Settings) -> None:
        self._launcher = launcher
        self._tokens = tokens
        self._sessions = sessions
        self._settings = settings

    async def verify(self, verification: Verification, job: Job) -> ReplayResponse:
        # This gets the session's last message and the process's exit code, in the order in which they come.
        ends: asyncio.Queue[Closed | int] = asyncio.Queue()
        run, verification = verification.run, replace(verification, ended=ends.put_nowait)
        env = dummies_of(run.state) | dict(job.env)
        job = replace(job, token=self._tokens.issue(verification), vault=verification.vault, env=env)
        pid = 0
        try:
            pid = self._launcher.spawn(job, ends.put_nowait)
            end = await asyncio.wait_for(ends.get(), _DEADLINE_S)
            if isinstance(end, int) and (failure := self._launcher.permanent_failure(job, end)):
                return ReplayResponse(error=failure.message)
            if isinstance(end, int) and not verification.process.has_main:
                limit = self._settings.limits.value_bytes
                if finish := exits.of_script(run, job, end, value_limit_bytes=limit):
                    self._sessions.current(job.token).finish(finish)
                    end = ends.get_nowait()
            job.output.merge()
            response = _verdict(end)
            response.marks.update(verification.marks)
            response.printed = job.output.tail()
            return response
        except TimeoutError:
            return ReplayResponse(error=f"the agent had not got through the recorded calls after {_DEADLINE_S} s")
        except (OSError, ValueError) as error:
            raise Invalid(f"cannot start the agent: {error}") from None
        finally:
            self._tokens.revoke(job.token)
            if pid:
                processes.kill_group(pid)
            job.output.delete()


def _verdict(end: Closed | int) -> ReplayResponse:
    if isinstance(end, int):
        return ReplayResponse(error=f"the agent's process {processes.how_it_ended(end)} before the replay was over")
    if end.HasField("divergence"):
        return ReplayResponse(divergence=end.divergence)
    passed = end.reason in (common_pb2.REASON_FINISHED, common_pb2.REASON_PARKED)
    return ReplayResponse(error="" if passed else end.message)
