"""The result of `chidori.branch`."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class BranchOutcome:
    """How one branch ended, or that it is paused.

    Attributes:
        label: The variant's label, or else `branch-N` for the variant at index N.
        branch_id: The branch's id, which `chidorictl` takes in place of a run's.
        status: `completed`, `failed`, or `paused` if the branch waits for a person.
        output: What a completed branch returned.
        pending_prompt: What a paused branch is asking.
        error: Why a failed branch failed.
    """

    label: str
    branch_id: str
    status: Literal["completed", "paused", "failed"]
    output: Any = None
    pending_prompt: str | None = None
    error: str | None = None
