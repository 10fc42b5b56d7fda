"""Trying code against a run's journal, in a process of its own."""

import asyncio
from dataclasses import replace

from chidori_journal.errors import Invalid
from chidori_proto.v1 import common_pb2
from chidori_proto.v1.host_call_pb2 import Closed
from chidori_proto.v1.runs_pb2 import ReplayResponse
from chidorid.launching import processes
from chidorid.launching.launcher import Job, Launcher
from chidorid.runs.resources.secrets import dummies_of
from chidorid.runs.run import Run
from chidorid.scheduling import exits
from chidorid.sessions.core import Session
from chidorid.sessions.verifying import Replay, Replays

_DEADLINE_S = 600


async def trial(launcher: Launcher, replays: Replays, run: Run, replay: Replay, job: Job) -> ReplayResponse:
    endings: asyncio.Queue[Closed | int] = asyncio.Queue()
    replay = replace(replay, ended=endings.put_nowait)
    job = replace(job, token=replays.issue(replay), vault=replay.vault, env=dummies_of(run.state) | dict(job.env))
    pid = 0
    try:
        pid = launcher.spawn(job, endings.put_nowait)
        ending = await asyncio.wait_for(endings.get(), _DEADLINE_S)
        if isinstance(ending, int) and (failure := exits.hopeless(launcher, job, ending)):
            return ReplayResponse(error=failure.message)
        if isinstance(ending, int) and not replay.guest.has_main and (finish := exits.of_script(run, job, ending)):
            (replay.guest.session or Session(run, None, replay=replay)).finish(finish)
            ending = endings.get_nowait()
        job.output.merge()
        response = _verdict(ending)
        response.marks.update(replay.marks)
        response.printed = job.output.tail()
        return response
    except TimeoutError:
        return ReplayResponse(error=f"the agent had not got through the recorded calls after {_DEADLINE_S} s")
    except (OSError, ValueError) as error:
        raise Invalid(f"cannot start the agent: {error}") from None
    finally:
        replays.revoke(job.token)
        if pid:
            processes.kill_group(pid)
        job.output.delete()


def _verdict(ending: Closed | int) -> ReplayResponse:
    if isinstance(ending, int):
        return ReplayResponse(error=f"the agent's process {processes.how_it_ended(ending)} before the replay was over")
    if ending.HasField("divergence"):
        return ReplayResponse(divergence=ending.divergence)
    passed = ending.reason in (common_pb2.REASON_FINISHED, common_pb2.REASON_PARKED)
    return ReplayResponse(error="" if passed else ending.message)
