"""Trying code against a run's journal, in a process of its own."""

import asyncio
import tempfile
from dataclasses import replace
from pathlib import Path

from chidori_journal.errors import Invalid
from chidori_proto.v1 import common_pb2
from chidori_proto.v1.host_call_pb2 import Closed
from chidori_proto.v1.runs_pb2 import ReplayResponse
from chidorid.runs import processes
from chidorid.runs.launcher import Job, Launcher, output_tail
from chidorid.runs.replays import Replay, Replays

_DEADLINE_S = 600


async def trial(launcher: Launcher, replays: Replays, replay: Replay, job: Job) -> ReplayResponse:
    endings: asyncio.Queue[Closed | int] = asyncio.Queue()
    token = replays.issue(replace(replay, ended=endings.put_nowait))
    with tempfile.NamedTemporaryFile(dir=job.output.parent) as output:
        try:
            pid = launcher.spawn(replace(job, token=token, output=Path(output.name)), endings.put_nowait)
        except (OSError, ValueError) as error:
            raise Invalid(f"cannot start the agent: {error}") from None
        try:
            response = _verdict(await asyncio.wait_for(endings.get(), _DEADLINE_S))
        except TimeoutError:
            response = ReplayResponse(error=f"the agent had not got through the recorded calls after {_DEADLINE_S} s")
        finally:
            replays.revoke(token)
            processes.kill_group(pid)
        response.marks.update(replay.marks)
        response.printed = output_tail(Path(output.name))
    return response


def _verdict(ending: Closed | int) -> ReplayResponse:
    if isinstance(ending, int):
        return ReplayResponse(error=f"the agent's process {processes.how_it_ended(ending)} before the replay was over")
    if ending.HasField("divergence"):
        return ReplayResponse(divergence=ending.divergence)
    passed = ending.reason in (common_pb2.REASON_FINISHED, common_pb2.REASON_PARKED)
    return ReplayResponse(error="" if passed else ending.message)
