"""Telling what a crash has done to an agent from what would have happened anyway. Nothing here does I/O.

A control is a process with no crash, in which every step runs. A step need not be deterministic, and may fail for want
of the network, so it is compared with what it does in the controls and not with its record.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from chidori_journal.replay.ledger import Record
from chidorid.drills.resuming import Attempt


@dataclass(frozen=True, slots=True)
class Symptom:
    """One way in which a resumed agent goes wrong. It has no seq, so that each turn of a loop has the same symptom."""

    is_in_step: bool
    place: str


def symptoms(
    controls: Sequence[Attempt], resumes: Sequence[Attempt], steps: Sequence[Record]
) -> dict[Symptom, Record | None]:
    """Return what went wrong in all of the resumes from one position, each with the first step that shows it.

    Of the steps, only the first that goes wrong counts, since the later ones may only follow from it.
    """
    found: dict[Symptom, Record | None] = {}
    if step := next((each for each in steps if _is_changed(each.seq, controls, resumes)), None):
        found[Symptom(True, step.begin.site or str(step.seq))] = step
    if not any(each.passed for each in resumes):
        divergence = resumes[0].divergence
        found[Symptom(False, f"{divergence.kind} {divergence.site or divergence.seq}" if divergence else "")] = None
    return found


def is_steady(seq: int, controls: Sequence[Attempt]) -> bool:
    return len({each.steps.get(seq) for each in controls}) == 1


def _is_changed(seq: int, controls: Sequence[Attempt], resumes: Sequence[Attempt]) -> bool:
    if not all(seq in each.steps for each in (*controls, *resumes)):
        return False
    usual, now = ({each.steps[seq] for each in attempts} for attempts in (controls, resumes))
    if len(usual) == 1:
        return usual.isdisjoint(now)
    return all(each.kind == "returned" for each in usual) and not any(each.kind == "returned" for each in now)
