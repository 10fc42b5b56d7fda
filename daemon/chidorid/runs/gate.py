"""Whether a call may take effect: the last check before it does."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from chidori_journal.entries import HoldKind
from chidori_journal.matching import Call

if TYPE_CHECKING:
    from chidorid.runs.run import Run


@dataclass(frozen=True, slots=True)
class Hold:
    kind: HoldKind
    reason: str
    target: str = ""


def check(run: "Run", call: Call, args: Any) -> Hold | None:
    effect, root = run.engine.effects[call.function], run.family.root.state
    target = effect.target(args, run)
    if not target or target in root.always_approved or (call.record and call.record.approved):
        return None
    if root.origin and target in root.origin.unsafe_targets and effect.is_unsafe(args, idempotent=call.idempotent):
        return Hold("approval", f"run {root.origin.run_id}, which this is a fork of, has done it already", target)
    return None
