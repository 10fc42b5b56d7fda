"""The exit codes of `chidorictl`."""

from enum import IntEnum

from chidori_client.errors import ChidoriError
from chidori_proto.v1 import runs_pb2 as pb


class Exit(IntEnum):
    """Scripts depend on these numbers, so they never change."""

    SUCCESS = 0
    FAILURE = 1
    USAGE = 2
    DIVERGED = 3
    PAUSED = 4
    INTERRUPTED = 130


class UsageError(ChidoriError):
    """The command line is wrong. The command exits with `Exit.USAGE`."""


def exit_for(run: pb.Run) -> Exit:
    """Return the exit code of a command that waited for this run."""
    by_status = {
        pb.STATUS_COMPLETED: Exit.SUCCESS,
        pb.STATUS_DIVERGED: Exit.DIVERGED,
        pb.STATUS_PAUSED: Exit.PAUSED,
    }
    return by_status.get(run.status, Exit.FAILURE)
