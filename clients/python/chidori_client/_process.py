"""Facts about the whole process: whether the daemon launched it, and whether it can still use gRPC."""

import os

from chidori_client.errors import ChidoriError

# The daemon sets this variable, to the token of the run's lease, in each process that it launches.
RUN_TOKEN = "CHIDORI_RUN_TOKEN"


class _Grpc:
    was_used = False
    was_used_before_fork = False


def note_grpc_use() -> None:
    _Grpc.was_used = True


def is_unsafe_fork() -> bool:
    """Return whether this process was forked from one that had used gRPC, in which case gRPC would hang here."""
    return _Grpc.was_used_before_fork


def refuse_unsafe_fork() -> None:
    if _Grpc.was_used_before_fork:
        raise ChidoriError(
            "chidori cannot be used in a process forked from one that has used it, since gRPC would hang; "
            'start the process with multiprocessing\'s "spawn" method'
        )


def _after_fork() -> None:
    _Grpc.was_used_before_fork = _Grpc.was_used


os.register_at_fork(after_in_child=_after_fork)
