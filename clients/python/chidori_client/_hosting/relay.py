"""For `python agent.py`: putting the run's waits to the person at the terminal."""

import time
from contextlib import suppress

import grpc

from chidori_client._console import terminal
from chidori_client._net.daemon import Daemon
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.history_pb2 import WatchRequest
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub

_RETRY_S = 0.2


def relay_waits(daemon: Daemon, run_id: str) -> None:
    """Until the run finishes, across restarts of the daemon."""
    told: set[tuple[int, int]] = set()
    with daemon.channel() as channel:
        while True:
            with suppress(grpc.RpcError):
                for news in HistoryStub(channel).Watch(WatchRequest(run_id=run_id)):
                    for wait in filter(terminal.needs_person, news.run.waits):
                        is_due = wait.kind != "signal" or news.run.status == pb.STATUS_PAUSED
                        if is_due and (wait.seq, wait.since_at_ms) not in told:
                            _relay(RunsStub(channel), news.run, wait)
                            told.add((wait.seq, wait.since_at_ms))
                return
            time.sleep(_RETRY_S)


def _relay(runs: RunsStub, run: pb.Run, wait: pb.Wait) -> None:
    if not (terminal.is_askable(wait) and terminal.can_ask() and terminal.settle(runs, run.id, wait)):
        lines = (f"waiting: {wait.prompt}", terminal.details_of(wait), terminal.next_command(run.id, wait))
        terminal.say("\n  ".join(filter(None, lines)))
