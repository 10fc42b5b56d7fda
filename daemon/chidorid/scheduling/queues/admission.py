"""Whether a queue takes a new run."""

from dataclasses import dataclass

from chidori_common.quantities import LONGEST_MS
from chidori_journal.errors import Busy, Invalid
from chidorid.clock import now_ms
from chidorid.runs.gating.key_usage import KeyUsage
from chidorid.scheduling.queues.entries import Target
from chidorid.scheduling.queues.holds import describe_rate
from chidorid.scheduling.queues.queues import Queues
from chidorid.settings import Settings

MAX_KEY_CHARACTERS = 256
MAX_PRIORITY = 1000


@dataclass(frozen=True, slots=True)
class QueueOptions:
    """Where a new run waits for its process, and for how long at least."""

    queue: str = ""
    key: str = ""
    priority: int = 0
    delay_ms: int = 0


class Admission:
    """Applies `max_depth` and `when_busy` to a start, before any run is created."""

    def __init__(self, settings: Settings, queues: Queues, usage: KeyUsage) -> None:
        self._settings = settings
        self._queues = queues
        self._usage = usage

    def check(self, options: QueueOptions) -> None:
        """Raise `Invalid` unless the options are well formed, and name a queue that exists."""
        if options.queue and options.queue not in self._settings.queues:
            raise Invalid(
                f"there is no queue {options.queue[:80]!r}; there are {', '.join(sorted(self._settings.queues))}; "
                "add [queues.NAME] to the daemon's config, and run `chidorictl daemon reload`"
            )
        if len(options.key) > MAX_KEY_CHARACTERS:
            raise Invalid(f"a key has {MAX_KEY_CHARACTERS} characters at most")
        if abs(options.priority) > MAX_PRIORITY:
            raise Invalid(f"a priority is between {-MAX_PRIORITY:,} and {MAX_PRIORITY:,}")
        if options.delay_ms > LONGEST_MS:
            raise Invalid("a start can be delayed by 100 years at most")

    def admit(self, options: QueueOptions, target: Target) -> list[str]:
        """Given checked options, raise `Busy` if the queue refuses the run, or return the ids that it replaces."""
        name = self._settings.queue_named(options.queue, is_served=target is not None)
        config, queue, key = self._settings.queues[name], self._queues.by_name[name], options.key
        replaced = []
        if config.when_busy == "replace" and config.per_key:
            oldest_first = sorted(queue.runs_of(key).values(), key=lambda entry: entry.number)
            replaced = oldest_first[: max(0, len(oldest_first) + 1 - config.per_key)]
        if queue.new_count - sum(entry.is_new for entry in replaced) >= config.max_depth:
            raise Busy(
                f"queue {name} is full: {queue.new_count:,} runs have yet to start (queues.{name}.max_depth); "
                "try again later, or see `chidorictl queues`"
            )
        if config.when_busy == "reject" and (why := self._why_busy(name, key, target)):
            raise Busy(f'the run was rejected, since {why}; try again later (queues.{name}.when_busy = "reject")')
        return [entry.id for entry in replaced]

    def _why_busy(self, name: str, key: str, target: Target) -> str:
        config, queue = self._settings.queues[name], self._queues.by_name[name]
        if not (config.per_key or config.starts_per_key or config.budget_per_key):
            is_full = queue.is_full(target, reserved=queue.depth)
            return f"all slots of queue {name} are taken" if is_full else ""
        if not key:
            return ""
        runs = queue.runs_of(key)
        if config.per_key and len(runs) >= config.per_key:
            return f"key {key!r} is busy with run {next(iter(runs))} (per_key = {config.per_key})"
        if reached := self._queues.rate_reached(name, key):
            return describe_rate(key, reached)
        if rate := config.starts_per_key:
            # The runs that have been accepted, and have not started yet, will each take one of the key's starts.
            accepted = len(runs) - len(queue.holders_of(key))
            if self._usage.of(name, key, "starts_per_key").total(rate, now_ms()) + accepted >= rate.amount:
                return f"key {key!r} has reached starts_per_key = {rate}"
        return ""
