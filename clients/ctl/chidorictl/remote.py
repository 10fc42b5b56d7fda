"""The connection to the daemon that the commands share."""

import time
from collections.abc import Iterator, Sequence
from functools import cache

import grpc

from chidori_client.errors import DaemonUnavailable
from chidori_client.tooling import Daemon
from chidori_proto.v1 import history_pb2, runs_pb2
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidori_proto.v1.backtests_pb2_grpc import BacktestsStub
from chidori_proto.v1.branch_pb2_grpc import BranchStub
from chidori_proto.v1.deploys_pb2_grpc import DeploysStub
from chidori_proto.v1.drills_pb2_grpc import DrillsStub
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidori_proto.v1.schedules_pb2_grpc import SchedulesStub

_RECONNECT_S = 20


class Remote:
    """The daemon's services over one channel, with helpers for the requests that come in pages."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.address = self._daemon.address()
        self._channel = daemon.channel()
        self.runs = RunsStub(self._channel)
        self.branches = BranchStub(self._channel)
        self.admin = AdminStub(self._channel)
        self.schedules = SchedulesStub(self._channel)
        self.deploys = DeploysStub(self._channel)
        self.backtests = BacktestsStub(self._channel)
        self.drills = DrillsStub(self._channel)
        self.history = HistoryStub(self._channel)

    def get(self, run_id: str) -> runs_pb2.GetResponse:
        return self.runs.Get(runs_pb2.GetRequest(run_id=run_id))

    def list_runs(self, request: runs_pb2.ListRequest) -> Iterator[runs_pb2.Run]:
        while True:
            page = self.runs.List(request)
            yield from page.runs
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def records(self, run_id: str, *, brief: bool, functions: Sequence[str] = ()) -> Iterator[history_pb2.Record]:
        request = history_pb2.RecordsRequest(run_id=run_id, brief=brief, functions=functions)
        while records := self.history.Records(request).records:
            yield from records
            request.after_seq = records[-1].seq

    def output(self, run_id: str, offset: int = 0, *, stdout: bool = False) -> Iterator[bytes]:
        request = runs_pb2.ReadOutputRequest(run_id=run_id, offset=offset, stdout=stdout)
        while data := self.runs.ReadOutput(request).data:
            request.offset += len(data)
            yield data

    def output_size(self, run_id: str) -> int:
        return self.runs.ReadOutput(runs_pb2.ReadOutputRequest(run_id=run_id, offset=2**63)).size

    def reconnect(self, error: grpc.RpcError) -> None:
        """Wait for the daemon to come back, if `error` means that it crashed or restarted. Otherwise raise `error`."""
        if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            raise error
        deadline = time.monotonic() + _RECONNECT_S
        while time.monotonic() < deadline:
            self._daemon.revive()
            try:
                self.runs.List(runs_pb2.ListRequest(page_size=1))
                return
            except grpc.RpcError:
                time.sleep(0.1)
        raise DaemonUnavailable("the daemon has stopped; its runs go on after `chidorictl daemon start`")


@cache
def remote() -> Remote:
    """Return the connection of this process. The first use starts the per-user daemon if need be."""
    return Remote(Daemon())
