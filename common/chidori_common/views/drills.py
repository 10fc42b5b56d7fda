"""The report of a drill, as `chidorictl drill` and the pytest plugin show it."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from chidori_common.views import advice, shapes, wording
from chidori_proto.v1 import drills_pb2 as pb

_TITLES = {
    "lost_state": "a crash loses what a step has changed",
    "set_order": "the order of a set matters",
    "outside_file": "a file outside the workspace matters",
    "unrepeatable": "the agent does not repeat itself",
    "unknown": "the agent does not replay",
}
_LABEL_WIDTH = 11
_MOST_RANGES = 20
_PRINTED_LINES = 8


def headline(run_id: str, drill: pb.DrillResponse) -> str:
    diverging, left_out, total = _with(drill, "diverges"), _with(drill, "left_out"), len(drill.positions)
    if drill.error:
        return f"{run_id} could not be drilled: {drill.error}"
    if drill.faults:
        return f"{run_id} fails its drill: a crash at {len(diverging):,} of {wording.count(total, 'position')} diverges"
    checked = f"{total - len(left_out):,} of " if left_out else ""
    return f"{run_id} passes its drill: it resumes from {checked}{wording.count(total, 'position')}, with nothing live"


def details(drill: pb.DrillResponse) -> str:
    """Return a paragraph for each fault, and one for the waits and for what was not checked."""
    rest = [("diverges", _ranges(drill, "diverges")), *(("waits", each) for each in _waits(drill.waits))]
    if left_out := _ranges(drill, "left_out"):
        rest.append(("left out", left_out))
    if drill.seed:
        rest.append(("sample", f"chosen by seed {drill.seed}"))
    rest += [("note", note) for note in drill.notes]
    return "\n\n".join(filter(None, [*(_aligned(_fault(each)) for each in drill.faults), _aligned(rest)]))


def as_json(run_id: str, drill: pb.DrillResponse) -> dict[str, Any]:
    return {
        "run_id": run_id,
        "status": "error" if drill.error else "diverged" if drill.faults else "passed",
        "error": drill.error or None,
        "positions": len(drill.positions),
        "diverges_after": [_call_as_json(each) for each in _with(drill, "diverges")],
        "faults": [
            {
                "cause": each.cause,
                "after": _call_as_json(each.after),
                "site": each.site,
                "explanation": each.explanation,
                "symptom": each.symptom or None,
                "divergence": shapes.divergence(each.divergence) if each.HasField("divergence") else None,
            }
            for each in drill.faults
        ],
        "waits": [_call_as_json(each.during) | {"reason": each.reason} for each in drill.waits],
        "left_out": [each.seq for each in _with(drill, "left_out")],
        "seed": drill.seed or None,
        "notes": list(drill.notes),
        "processes": drill.processes,
    }


def _fault(fault: pb.DrillFault) -> list[tuple[str, str]]:
    diverged = advice.describe_divergence(fault.divergence) if fault.HasField("divergence") else ""
    if diverged and fault.divergence.site not in ("", fault.site):
        diverged += f"\nat {fault.divergence.site}"
    return [
        ("fault", _TITLES.get(fault.cause, fault.cause)),
        ("after", _call(fault.after)),
        ("where", fault.site),
        ("then", fault.symptom or diverged),
        ("printed", "\n".join(fault.printed.strip().splitlines()[-_PRINTED_LINES:])),
        ("why", fault.explanation),
    ]


def _waits(waits: Iterable[pb.DrillWait]) -> Iterator[str]:
    """Yield a line for each call. Those that one line of code makes again and again share theirs."""
    alike: dict[tuple[str, str, str], list[int]] = {}
    for wait in waits:
        alike.setdefault((wait.during.description, wait.during.site, wait.reason), []).append(wait.during.seq)
    for (description, site, reason), seqs in alike.items():
        where = f" ({site})" if site else ""
        yield f"for a person after a crash during seq {_cut(list(map(str, seqs)))}, {description}{where}: {reason}"


def _ranges(drill: pb.DrillResponse, verdict: str) -> str:
    """Name the positions with this verdict, by the first and the last of each stretch of them."""
    stretches = (list(group) for key, group in groupby(drill.positions, lambda each: each.verdict) if key == verdict)
    ends = (dict.fromkeys(str(each.after.seq) for each in (stretch[0], stretch[-1])) for stretch in stretches)
    ranges = [" to ".join(each) for each in ends]
    return f"after seq {_cut(ranges)}" if ranges else ""


def _cut(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_RANGES:,} more" if len(items) > _MOST_RANGES else ""
    return ", ".join(items[:_MOST_RANGES]) + more


def _with(drill: pb.DrillResponse, verdict: str) -> list[pb.DrillCall]:
    return [each.after for each in drill.positions if each.verdict == verdict]


def _call(call: pb.DrillCall) -> str:
    return f"seq {call.seq}, {call.description}" if call.seq else call.description


def _call_as_json(call: pb.DrillCall) -> dict[str, Any]:
    return {"seq": call.seq, "call": call.description, "site": call.site}


def _aligned(rows: Iterable[tuple[str, str]]) -> str:
    indent = "\n" + " " * _LABEL_WIDTH
    return "\n".join(label.ljust(_LABEL_WIDTH) + text.replace("\n", indent) for label, text in rows if text)
