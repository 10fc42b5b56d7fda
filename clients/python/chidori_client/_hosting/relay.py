"""Shows the person who ran `python agent.py` what the run waits for, and asks them its questions."""

import time
from contextlib import suppress

import grpc

from chidori_client._console import asking, terminal
from chidori_client._net.daemon import Daemon
from chidori_common.views import waits
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.history_pb2 import WatchRequest
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub

_RETRY_S = 0.2


def relay_waits(daemon: Daemon, run_id: str) -> None:
    """Relay each wait once, until the run finishes. This blocks, and outlasts restarts of the daemon."""
    relayed: set[tuple[int, int]] = set()
    with daemon.channel() as channel:
        while True:
            with suppress(grpc.RpcError):
                for update in HistoryStub(channel).Watch(WatchRequest(run_id=run_id)):
                    for wait in filter(waits.needs_person, update.run.waits):
                        is_due = wait.kind != "signal" or update.run.status == pb.STATUS_PAUSED
                        if is_due and (wait.seq, wait.since_at_ms) not in relayed:
                            _relay(RunsStub(channel), update.run, wait)
                            relayed.add((wait.seq, wait.since_at_ms))
                return
            time.sleep(_RETRY_S)


def _relay(runs: RunsStub, run: pb.Run, wait: pb.Wait) -> None:
    if not (asking.is_askable(wait) and terminal.can_ask() and asking.resolve(runs, run.id, wait)):
        lines = (f"waiting: {wait.prompt}", waits.details_of(wait), waits.next_command(run.id, wait))
        terminal.say("\n  ".join(filter(None, lines)))
