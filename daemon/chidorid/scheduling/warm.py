"""Keeping the processes of recently active runs, so that their next message needs no replay."""

import asyncio
from dataclasses import dataclass

from chidorid import wire
from chidorid.clock import now_ms
from chidorid.launching import processes
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.run import Run
from chidorid.scheduling.readiness import can_be_parked
from chidorid.scheduling.workers import Workers
from chidorid.settings import Settings

# A run stays warm for this long for each wait that it has been through, and for each call that a replay would repeat.
_MS_PER_WAIT = 1000
_MS_PER_CALL = 10
# A worker's memory cannot be split by run, so each call counts as this much. It covers the daemon's ledger too.
_BYTES_PER_CALL = 4096
_MEASURE_EVERY_MS = 10_000
_SWEEP_S = 0.25


def warm_ms(*, ended_waits: int, calls: int, most_s: float) -> int:
    """Return how long an idle run stays warm. A run at its first wait may never be woken, and so is parked at once."""
    if not ended_waits:
        return 0
    return min(ended_waits * _MS_PER_WAIT + calls * _MS_PER_CALL, round(most_s * 1000))


@dataclass(slots=True)
class _Measurement:
    at_ms: int
    process_bytes: int


class WarmRuns:
    """Decides which idle runs keep their process, within `runs.warm_runs` and `runs.warm_mb`.

    When a bound is passed, the run that has been idle for longest is parked. Queues park warm runs too, as soon as
    another run needs the slot.
    """

    def __init__(self, settings: Settings, lifecycle: Lifecycle, workers: Workers) -> None:
        self._settings = settings
        self._lifecycle = lifecycle
        self._workers = workers
        self._sizes: dict[Run, int] = {}  # This has the bytes of each warm run, and begins with the longest idle.
        self._total_bytes = 0
        self._measurements: dict[Run, _Measurement] = {}
        self._is_sweeping = False

    def keep(self, run: Run) -> bool:
        """Take a run that could be parked, and return whether it stays warm instead."""
        if not self._is_wanted(run):
            self.drop(run)
            return False
        if run not in self._sizes:
            size = self._size_of(run)
            if size > self._most_bytes or not self._settings.runs.warm_runs:
                return False
            self._sizes[run] = size
            self._total_bytes += size
            self._park_over_bounds()
            self._schedule_sweep()
        return True

    def drop(self, run: Run) -> None:
        """Take note that a run is at work, or has no process."""
        self._total_bytes -= self._sizes.pop(run, 0)

    @property
    def _most_bytes(self) -> int:
        return self._settings.runs.warm_mb * 2**20

    def _is_wanted(self, run: Run) -> bool:
        state, ledger, at_ms = run.state, run.ledger, now_ms()
        waits, lease = state.waiting.waits, run.lease
        if lease is None or not waits or state.waiting.is_paused:
            return False
        stay_ms = warm_ms(ended_waits=ledger.ended_waits, calls=len(ledger.records), most_s=self._settings.runs.warm_s)
        until_ms = max(wait.since_ms for wait in waits) + stay_ms
        is_asleep = all(wait.kind == "timer" for wait in waits)
        if at_ms >= until_ms or (is_asleep and (state.waiting.next_deadline_ms or 0) > until_ms):
            return False
        if state.placement.served:  # A worker that is draining must not wait for its idle runs.
            return any(worker.owner.is_same(lease.owner) for worker in self._workers.present)
        # The sandbox's limits are for one process, so staying warm must not bring a run near them.
        sandbox = self._settings.sandbox
        return at_ms - ledger.leases[-1].at_ms < min(sandbox.cpu_s, sandbox.deadline_s) * 1000 / 2

    def _size_of(self, run: Run) -> int:
        size, lease, at_ms = len(run.ledger.records) * _BYTES_PER_CALL, run.lease, now_ms()
        if lease is None or not run.state.placement.launched:
            return size
        known = self._measurements.get(run)
        if known is None:
            run.at_lease_end.append(lambda _: self._measurements.pop(run, None))
        if known is None or at_ms - known.at_ms > _MEASURE_EVERY_MS:
            known = self._measurements[run] = _Measurement(at_ms, processes.resident_bytes(lease.owner))
        return size + known.process_bytes

    def _park_over_bounds(self) -> None:
        while len(self._sizes) > self._settings.runs.warm_runs or self._total_bytes > self._most_bytes:
            self._park(next(iter(self._sizes)))

    def _park(self, run: Run) -> None:
        self.drop(run)
        if run.lease and not run.journal.is_refused and can_be_parked(run):
            self._lifecycle.end_lease(run, wire.parked(run.state))

    def _schedule_sweep(self) -> None:
        if self._sizes and not self._is_sweeping:
            self._is_sweeping = True
            asyncio.get_running_loop().call_later(_SWEEP_S, self._sweep)

    def _sweep(self) -> None:
        self._is_sweeping = False
        for run in [run for run in self._sizes if run.journal.is_refused or not self._is_wanted(run)]:
            self._park(run)
        self._park_over_bounds()  # A reload may have lowered a bound.
        self._schedule_sweep()
