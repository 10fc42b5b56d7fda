"""What it means when an agent's process exits without having ended its run."""

import re
import signal

import orjson

from chidori_common import command_runs
from chidori_journal.model.entries import RUN_BY_AGENT
from chidori_journal.replay.ledger import Phase
from chidori_proto.v1 import common_pb2
from chidori_proto.v1.host_call_pb2 import Finish
from chidorid.known_agents import known_agents
from chidorid.launching.launcher import Job
from chidorid.launching.output import last_words
from chidorid.runs.run import Run

# A shell, and bubblewrap, report a child that was killed with these exit codes.
_KILLED = {128 + each for each in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)}
# Many programs warn that they have no terminal, and do well without one.
_WARNING = re.compile(r"^warning\b.*", re.IGNORECASE | re.MULTILINE)
_NO_TERMINAL = re.compile(
    r"not (?:to |from )?an? (?:interactive )?(?:terminal|tty)|(?:needs|requires) an? (?:interactive )?(?:terminal|tty)"
    r"|Inappropriate ioctl for device|/dev/tty\b|Error opening terminal|could not find terminal|TERM environment"
    r"|Raw mode is not supported|EOF when reading a line",
    re.IGNORECASE,
)


def of_script(run: Run, job: Job, code: int, *, value_limit_bytes: int) -> Finish | None:
    """Return how a plain script has ended its run, or None if it was cut short. Its output is what it printed."""
    if code < 0 or code in _KILLED or (run.is_leased_by(job.token) and _is_inside_step_or_tool(run)):
        return None
    if not code:
        return Finish(output=orjson.dumps(job.output.stdout(value_limit_bytes + 1)))
    said = job.output.tail().strip()
    if job.program.launch.entry == command_runs.ENTRY:
        # A command's standard output stays apart from its log, since `exec` shows the two as they come.
        errors, printed = _WARNING.sub("", said), job.output.stdout_tail().strip()
        message = f"the command exited with code {code}{last_words(errors) or last_words(printed)}"
    else:
        printed, message = "", f"the script exited with code {code}{last_words(said)}"
        job.output.merge()
    if _lacks_terminal(_WARNING.sub("", f"{said}\n{printed}")):
        message += (
            "; it seems to need a terminal, and a run has none: "
            "use its non-interactive mode, or pipe its input to chidorictl"
        )
    return Finish(failure=common_pb2.Failure(message=message, type="chidori.Exit", traceback=said))


def _lacks_terminal(output: str) -> bool:
    known = (text for agent in known_agents() for text in agent.needs_terminal)
    return bool(_NO_TERMINAL.search(output)) or any(text in output for text in known)


def _is_inside_step_or_tool(run: Run) -> bool:
    own = (record for record in run.ledger.open.values() if record.begin.epoch == run.epoch)
    return any(record.phase is Phase.BEGUN and record.begin.function in RUN_BY_AGENT for record in own)
