"""`chidorictl queues`, which shows how many runs wait and run in each queue."""

from chidori_common.views import service, wording
from chidori_proto.v1 import admin_pb2 as pb
from chidorictl.arguments.options import Json
from chidorictl.remote import remote
from chidorictl.views.output import show_json, show_table


def queues(json: Json = False) -> None:
    """Show how many runs wait and run in each queue, and the longest wait."""
    found = remote().admin.ListQueues(pb.ListQueuesRequest()).queues
    if json:
        for queue in found:
            show_json(service.queue(queue))
    else:
        show_table(("QUEUE", "RUNNING", "DEPTH", "OLDEST WAIT", "KEYS WAITING", "DELAYED"), map(_row, found))


def _row(queue: pb.Queue) -> tuple[str, ...]:
    return (
        queue.name,
        f"{queue.running:,} of {queue.concurrency:,}" if queue.concurrency else f"{queue.running:,}",
        f"{queue.depth:,}",
        wording.duration(queue.oldest_wait_ms) if queue.depth else "",
        f"{queue.waiting_keys:,}",
        f"{queue.delayed:,}",
    )


COMMANDS = (queues,)
