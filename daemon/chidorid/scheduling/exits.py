"""What the exit of a process means, if it has not finished its run."""

import signal

import orjson

from chidori_journal.model.entries import RUN_BY_AGENT, Failure
from chidori_journal.replay.ledger import Phase
from chidori_proto.v1 import common_pb2
from chidori_proto.v1.host_call_pb2 import Finish
from chidorid.launching.launcher import BUILD_FAILED, Job, Launcher
from chidorid.runs.run import Run

# As a shell, or bubblewrap, reports a child that was killed.
_KILLED = {128 + each for each in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)}


def hopeless(launcher: Launcher, job: Job, code: int) -> Failure | None:
    """Another try would end the same way."""
    if code == BUILD_FAILED:
        return Failure(f"the agent could not be built: {job.output.tail().strip()}", "chidori.Crashed")
    limit = launcher.sandbox.limit_passed(code) if launcher.layers(isolate=job.isolate) else ""
    return Failure(limit, "chidori.LimitExceeded") if limit else None


def of_script(run: Run, job: Job, code: int) -> Finish | None:
    """How a plain script has ended its run. None if it was cut short."""
    opened = run.journal.ledger.open.values()
    own = (
        r for r in opened if r.begin.epoch == run.state.epoch and r.phase is Phase.BEGUN and run.is_leased_by(job.token)
    )
    if code < 0 or code in _KILLED or any(record.begin.function in RUN_BY_AGENT for record in own):
        return None
    if not code:
        return Finish(output=orjson.dumps(job.output.stdout(run.engine.limits.value_bytes + 1)))
    said = job.output.tail().strip()
    job.output.merge()
    message = f"the script exited with code {code}{last_words(said)}"
    return Finish(failure=common_pb2.Failure(message=message, type="chidori.Exit", traceback=said))


def last_words(output: str) -> str:
    """To end a message with."""
    line = output.strip().rpartition("\n")[2]
    return f": {line}" if line and not line.startswith("[chidorid]") else ""
