"""Outcomes whose results are left in the store until their turn to be sent."""

from collections.abc import Callable
from dataclasses import dataclass

from chidori_proto.v1 import host_call_pb2 as pb

DEFERRED_ABOVE_BYTES = 2**20


@dataclass(slots=True)
class LargeOutcome:
    """Stands in a stream's queue for an outcome message, so that many large results are not all in memory at once."""

    outcome: pb.Outcome  # It lacks only the result.
    size: int
    read_result: Callable[[], bytes]
    handle: int = 0
    is_loaded: bool = False

    def load(self) -> pb.DaemonMessage:
        self.is_loaded = True
        message = pb.DaemonMessage(handle=self.handle, outcome=self.outcome)
        message.outcome.result = self.read_result()  # Filling it in place saves a copy.
        return message
