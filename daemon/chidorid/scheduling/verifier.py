"""Verifying code against a run's journal, in a process of its own or on a worker."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from chidori_journal.errors import Invalid
from chidori_journal.model.divergence import Divergence
from chidori_journal.model.files import Manifest
from chidori_proto.v1 import common_pb2
from chidori_proto.v1.host_call_pb2 import Closed
from chidori_proto.v1.runs_pb2 import ReplayResponse
from chidorid import wire
from chidorid.folders.agent_folders import AgentFolders
from chidorid.launching import processes
from chidorid.launching.launcher import Job, Launcher
from chidorid.runs.resources.secrets import dummies_of
from chidorid.scheduling import exits
from chidorid.scheduling.workers import Worker, Workers
from chidorid.sessions.sessions import Sessions
from chidorid.sessions.verifying import Verification, VerificationTokens
from chidorid.settings import Settings

_DEADLINE_S = 600
_SLOWER_BY = 2  # A program runs its commands again, so it also gets this many times as long as the recorded run took.
_LONGEST_RECORDED_S = 6 * 3600
_WORKER_ANSWERS_WITHIN_S = 30
_WORKER_POLL_S = 0.1


class Verifier:
    """Launches an agent for a verification. Its process, its token and its output are gone when that is over."""

    def __init__(
        self,
        launcher: Launcher,
        folders: AgentFolders,
        tokens: VerificationTokens,
        sessions: Sessions,
        workers: Workers,
        settings: Settings,
    ) -> None:
        self._launcher = launcher
        self._folders = folders
        self._tokens = tokens
        self._sessions = sessions
        self._workers = workers
        self._settings = settings

    def without_effects(self, job: Job) -> Job:
        """Put a job into the sandbox if there is one, since `verify` and a drill promise to have no effect."""
        is_moved = not job.isolate and self._launcher.can_isolate_any_agent
        return replace(job, isolate=True, discards_writes=True) if is_moved else job

    def is_sandboxed(self, job: Job) -> bool:
        return bool(self._launcher.layers(isolate=job.isolate))

    async def verify(self, verification: Verification, job: Job, first_tree: Manifest | None = None) -> ReplayResponse:
        """`first_tree` has the files to start from, if they are not those that the run started with."""
        # This gets the session's last message and the process's exit code, in the order in which they come.
        ends: asyncio.Queue[Closed | int] = asyncio.Queue()
        run, verification = verification.run, replace(verification, ended=ends.put_nowait)
        if verification.exact:
            job = self.without_effects(job)
        env = dummies_of(run.state) | dict(job.env)
        job = replace(job, token=self._tokens.issue(verification), vault=verification.vault, env=env)
        job = replace(job, clock_start=verification.ledger.clock_start)
        deadline_s = _DEADLINE_S + _SLOWER_BY * _recorded_s(verification)
        pid, folder, ledger = 0, None, verification.ledger
        differences: list[Closed] = []

        def diverged(divergence: Divergence) -> None:
            differences.append(wire.diverged(run.id, divergence))
            ends.put_nowait(differences[-1])

        def lost(why: str) -> None:
            ends.put_nowait(wire.lease_lost(run.id, why))

        try:
            folder, comparer = await self._folders.for_verification(
                run,
                ledger,
                verification.vault,
                None if verification.calls_only or verification.reruns else verification.rules,
                diverged,
                lost,
                first_tree,
            )
            verification.process.folder = folder
            pid = verification.process.verifying_pid = self._launcher.spawn(job, folder, ends.put_nowait)
            end = await asyncio.wait_for(ends.get(), deadline_s)
            if isinstance(end, int) and (failure := self._launcher.permanent_failure(job, end)):
                return ReplayResponse(error=failure.message)
            if isinstance(end, int) and not verification.process.has_main:
                if job.output.may_be_cut_off():
                    return ReplayResponse(error="the daemon's disk was full while the program ran; free some space")
                limit = self._settings.limits.value_bytes
                await folder.scan(is_last=True)
                if finish := exits.of_script(run, job, end, value_limit_bytes=limit):
                    self._sessions.current(job.token).finish(finish)
                    end = ends.get_nowait()
            if isinstance(end, Closed) and end.reason == common_pb2.REASON_FINISHED and not verification.is_open_ended:
                await comparer.at_end(folder.timeline, len(run.workspace.changes), ledger.last_seq + 1)
                end = next(iter(differences), end)
            job.output.merge()
            response = _verdict(end)
            response.marks.update(verification.marks)
            response.printed = job.output.tail()
            return response
        except TimeoutError:
            return ReplayResponse(error=f"the agent had not got through the recorded calls after {deadline_s} s")
        except (OSError, ValueError) as error:
            raise Invalid(f"cannot start the agent: {error}") from None
        finally:
            self._tokens.revoke(job.token)
            if pid:
                processes.kill_group(pid)
            if folder:
                self._folders.remove(folder)
            job.output.delete()

    async def verify_on(self, worker: Worker, verification: Verification) -> ReplayResponse:
        """Have a worker replay a run. It is handed the verification's token as it would be a lease's."""
        loop, ends = asyncio.get_running_loop(), asyncio.Queue[Closed]()
        verification = replace(verification, ended=ends.put_nowait)
        token, began_at = self._tokens.issue(verification), loop.time()
        worker.room -= 1  # This may go below zero, since a worker that is always full must not hold up a deploy.
        worker.hand_over(verification.run, token)
        try:
            while worker in self._workers.present:
                with suppress(TimeoutError):
                    return _verdict(await asyncio.wait_for(ends.get(), _WORKER_POLL_S))
                limit_s = _DEADLINE_S if verification.process.has_main else _WORKER_ANSWERS_WITHIN_S
                if loop.time() - began_at > limit_s:
                    return ReplayResponse(error=f"the worker had not got through the recorded calls after {limit_s} s")
            return ReplayResponse(error="the worker left before the replay was over")
        finally:
            self._tokens.revoke(token)
            if (session := verification.process.session) and not session.closed:
                session.release()


def _recorded_s(verification: Verification) -> int:
    """Return the time from the run's first call to its last, or 0 if an SDK says which parts need not run again."""
    began = [record.begin.at_ms for record in verification.ledger.top_level]
    is_rerun = began and not verification.run.state.placement.has_main
    return min((max(began) - min(began)) // 1000, _LONGEST_RECORDED_S) if is_rerun else 0


def _verdict(end: Closed | int) -> ReplayResponse:
    if isinstance(end, int):
        return ReplayResponse(error=f"the agent's process {processes.how_it_ended(end)} before the replay was over")
    if end.HasField("divergence"):
        return ReplayResponse(divergence=end.divergence)
    passed = end.reason in (common_pb2.REASON_FINISHED, common_pb2.REASON_PARKED)
    return ReplayResponse(error="" if passed else end.message)
