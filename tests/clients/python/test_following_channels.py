"""A channel to several daemons closes the one that it leaves, while other threads may be about to use that one."""

import pytest

from chidori_client._net import channels
from chidori_proto.v1.runs_pb2 import GetRequest
from chidori_proto.v1.runs_pb2_grpc import RunsStub


def test_a_first_request_on_a_closed_channel_raises_and_does_not_crash(tmp_path):
    with channels.blocking(f"unix:{tmp_path}/a,unix:{tmp_path}/b") as channel:
        runs = RunsStub(channel)
    with pytest.raises(ValueError, match="closed channel"):
        runs.Get(GetRequest())
