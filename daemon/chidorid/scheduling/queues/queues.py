"""All of the daemon's queues, as the config defines them."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from chidori_common.quantities import Rate
from chidorid.capacity import host_concurrency
from chidorid.clock import now_ms
from chidorid.config import QueueConfig
from chidorid.runs.gating.key_usage import KeyUsage, RateName
from chidorid.scheduling.queues.entries import Entry
from chidorid.scheduling.queues.queue import Queue
from chidorid.settings import Settings

# A rate's period is on the wall clock, and the loop's clock stands still while the machine is suspended.
_RECHECK_MS = 30_000


@dataclass(frozen=True, slots=True)
class RateReached:
    """A key may start no run before `until_ms`, because it has used up the rate in the setting `name`."""

    name: RateName
    rate: Rate
    until_ms: int


class Queues:
    """Keeps each run's entry in the right queue. Nothing here is stored: recovery rebuilds it from the runs' states."""

    def __init__(self, settings: Settings, usage: KeyUsage, on_rate_passed: Callable[[], None]) -> None:
        self.by_name: dict[str, Queue] = {}
        self._settings = settings
        self._usage = usage
        self._on_rate_passed = on_rate_passed
        self._keys_with_timer: set[tuple[str, str]] = set()
        self.configure()

    def configure(self) -> None:
        """Take on the settings in force. The runs of a queue that is gone move to a built-in one."""
        entries = [entry for queue in self.by_name.values() for entry in queue]
        self.by_name = {name: self._build(name, config) for name, config in self._settings.queues.items()}
        self._keys_with_timer.clear()
        self.put_all(entries)

    def name_of(self, entry: Entry) -> str:
        return self._settings.queue_named(entry.queue, is_served=entry.target is not None)

    def put(self, entry: Entry) -> Queue:
        queue = self.by_name[self.name_of(entry)]
        queue.put(entry)
        return queue

    def put_all(self, entries: Iterable[Entry]) -> None:
        for entry in sorted(entries, key=lambda entry: entry.age):
            self.put(entry)

    def remove(self, run_id: str) -> None:
        for queue in self.by_name.values():
            queue.remove(run_id)

    def rate_reached(self, name: str, key: str) -> RateReached | None:
        """Return the rate that keeps a key from starting a run now, if there is one."""
        config, at_ms = self._settings.queues[name], now_ms()
        rates: dict[RateName, Rate | None] = {
            "budget_per_key": config.budget_per_key,
            "starts_per_key": config.starts_per_key,
        }
        for setting, rate in rates.items():
            if rate and (until_ms := self._usage.of(name, key, setting).below_limit_at_ms(rate, at_ms)):
                return RateReached(setting, rate, until_ms)
        return None

    def _build(self, name: str, config: QueueConfig) -> Queue:
        return Queue(
            concurrency=config.concurrency or host_concurrency(),
            limits_workers=config.concurrency is not None,
            per_key=config.per_key,
            is_over_rate=partial(self._is_over_rate, name),
        )

    def _is_over_rate(self, name: str, key: str) -> bool:
        reached = self.rate_reached(name, key)
        if reached and (name, key) not in self._keys_with_timer:
            self._keys_with_timer.add((name, key))
            delay_ms = min(reached.until_ms - now_ms() + 1, _RECHECK_MS)
            asyncio.get_running_loop().call_later(delay_ms / 1000, self._rate_passed, name, key)
        return reached is not None

    def _rate_passed(self, name: str, key: str) -> None:
        self._keys_with_timer.discard((name, key))
        if name in self.by_name:
            self.by_name[name].rate_passed(key)
            self._on_rate_passed()
