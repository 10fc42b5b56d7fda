"""The connection to the daemon that the commands share."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import cast

import grpc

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
from chidorictl.retrying import RetryingChannel


class Remote:
    """The daemon's services over one channel, with helpers for the requests that come in pages."""

    def __init__(self, daemon: Daemon) -> None:
        self.address = daemon.address()
        self._retrying = RetryingChannel(daemon)
        self._channel = cast(grpc.Channel, self._retrying)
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
        """Wait for a daemon to answer again, if `error` means that this one was lost. Otherwise raise `error`."""
        self._retrying.reconnect(error)


@cache
def remote() -> Remote:
    """Return the connection of this process. The first use starts the per-user daemon if need be."""
    return Remote(Daemon())
