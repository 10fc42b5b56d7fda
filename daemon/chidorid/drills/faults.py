"""What a drill finds, and how it is put into words."""

import re
from dataclasses import dataclass
from typing import Literal

from chidori_journal.replay.ledger import Record
from chidorid.drills.resuming import Attempt
from chidorid.sessions.verifying import StepResult

Cause = Literal["lost_state", "set_order", "outside_file", "unrepeatable", "unknown"]

EXPLANATIONS: dict[Cause, str] = {
    "lost_state": (
        "this step changes something outside itself, such as a global. A resume skips the step, so the change is "
        "lost. Return the value from the step, and make the change outside it"
    ),
    "set_order": (
        "the agent depends on the order of a set, which differs between processes unless the daemon has launched "
        "them with its fixed hash seed. Sort the set"
    ),
    "outside_file": (
        "the agent needs a file that is outside its workspace, and that may have changed or gone by the time of a "
        "resume. Read it in a step, put it in the workspace, or list it under `include` in chidori.toml"
    ),
    "unrepeatable": (
        "the agent does something else each time, as with the order of a Go map, a clock or a random number that is "
        "not recorded. Sort the keys, or take the value in a step"
    ),
    "unknown": (
        "the agent leaves the record even if no step is skipped. It may depend on something that a tool has changed "
        "in memory, or on a variable or a file that the drill lacks, or its code may have changed"
    ),
}

_MISSING_FILE = re.compile(r"FileNotFoundError|ENOENT|EACCES|no such file|permission denied", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Fault:
    """One reason why the agent does not survive a crash, with a process that has shown it."""

    cause: Cause
    attempt: Attempt
    step: Record | None = None  # With `lost_state`, this is the step whose change is lost.
    site: str = ""
    symptom: str = ""  # This says how a later step has gone wrong, if that is what showed the fault.


def lacks_file(attempt: Attempt) -> bool:
    """Whether the agent has ended with an error about a file that it could not open."""
    found = attempt.divergence
    return bool(_MISSING_FILE.search(f"{found.summary} {found.issued}" if found else attempt.printed))


def describe_result(result: StepResult) -> str:
    """Return what a step does, as the rest of a sentence about it."""
    match result.kind:
        case "returned":
            return f"returns {result.detail}"
        case "raised":
            return f"raises {result.identity}: {result.detail}" + (f" (at {result.site})" if result.site else "")
        case "strayed":
            return "makes a call that is not on record"
        case "hung":
            return "does not end"
