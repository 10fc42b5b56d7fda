"""What a schedule does about its due ticks, under its rules for overlap and for missed ticks. There is no I/O here."""

from dataclasses import dataclass
from typing import Literal

from chidori_proto.v1 import schedules_pb2 as pb
from chidorid.schedules.ticks import Ticks

_ON_TIME_MS = 60_000


@dataclass(frozen=True, slots=True)
class Decision:
    """One thing to do about a tick. `skip` covers the due ticks before it too, and `cancel` is for the previous run."""

    action: Literal["start", "skip", "wait", "cancel"]
    tick_ms: int
    reason: str = ""


def decide(schedule: pb.Schedule, ticks: Ticks, now_ms: int, *, unfinished_run_id: str) -> Decision | None:
    """Return the next thing to do, or None if no tick is due. `unfinished_run_id` is empty if there is none."""
    spec, tick_ms = schedule.spec, ticks.first_after(schedule.done_until_ms)
    if schedule.paused or tick_ms is None or tick_ms > now_ms:
        return None
    if spec.missed != pb.MISSED_ALL and (latest_ms := ticks.latest(tick_ms, now_ms)):
        return Decision("skip", ticks.latest(tick_ms, latest_ms - 1) or tick_ms, "a later tick was due by then")
    if spec.missed == pb.MISSED_SKIP and now_ms - tick_ms > _ON_TIME_MS:
        return Decision("skip", tick_ms, "it was more than a minute late")
    if not unfinished_run_id or spec.overlap == pb.OVERLAP_ALLOW:
        return Decision("start", tick_ms)
    if spec.overlap == pb.OVERLAP_SKIP:
        return Decision("skip", tick_ms, f"run {unfinished_run_id} had not finished")
    if spec.overlap == pb.OVERLAP_REPLACE:
        return Decision("cancel", tick_ms, f"run {unfinished_run_id} is being cancelled")
    return Decision("wait", tick_ms, f"run {unfinished_run_id} has not finished")
