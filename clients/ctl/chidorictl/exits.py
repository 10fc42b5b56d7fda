"""Exit codes."""

from enum import IntEnum

from chidori_client.errors import ChidoriError
from chidori_proto.v1 import runs_pb2 as pb


class Exit(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    USAGE = 2
    DIVERGED = 3
    PAUSED = 4
    INTERRUPTED = 130


class UsageError(ChidoriError):
    pass


def exit_for(run: pb.Run) -> Exit:
    by_status = {
        pb.STATUS_COMPLETED: Exit.SUCCESS,
        pb.STATUS_DIVERGED: Exit.DIVERGED,
        pb.STATUS_PAUSED: Exit.PAUSED,
    }
    return by_status.get(run.status, Exit.FAILURE)
