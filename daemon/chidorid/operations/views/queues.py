"""The queues as readers see them."""

from chidori_proto.v1 import admin_pb2
from chidorid.clock import now_ms
from chidorid.scheduling.queues.entries import Stage
from chidorid.scheduling.queues.queue import Queue
from chidorid.scheduling.queues.queues import Queues
from chidorid.settings import WORKERS_QUEUE, Settings


class QueueViews:
    """Counts the runs of each queue, without loading any."""

    def __init__(self, settings: Settings, queues: Queues) -> None:
        self._settings = settings
        self._queues = queues

    def all(self) -> list[admin_pb2.Queue]:
        return [self._view(name, queue) for name, queue in sorted(self._queues.by_name.items())]

    def _view(self, name: str, queue: Queue) -> admin_pb2.Queue:
        at_ms = now_ms()
        oldest_ms = min((entry.since_ms for entry in queue if entry.stage is Stage.WAITING), default=at_ms)
        # The host's limit is shown only where it may bind, since runs on workers are not subject to it.
        is_for_workers = all(entry.target for entry in queue) if queue.entries else name == WORKERS_QUEUE
        return admin_pb2.Queue(
            name=name,
            depth=queue.depth,
            running=queue.running_count(),
            concurrency=0 if is_for_workers and not queue.limits_workers else queue.concurrency,
            oldest_wait_ms=max(0, at_ms - oldest_ms),
            delayed=sum(entry.is_delayed for entry in queue),
            waiting_keys=queue.waiting_key_count,
            max_depth=self._settings.queues[name].max_depth,
        )
