"""Every SDK cleans up after a cancel."""

import json

from chidori_proto.v1 import runs_pb2 as pb
from conformance.scenario import Scenario, each_sdk
from support.box import kill, until


def until_parked(run):
    until(lambda: (state := run.state).waits and not state.HasField("owner"))


@each_sdk()
def test_a_cancelled_run_cleans_up_once_through_a_kill(harness, sdk):
    release = {
        "op": "tool",
        "name": "release",
        "value": 1,
        "idempotent": True,
        "do": [{"op": "effect", "text": "free"}],
    }
    program = [
        {"op": "try", "do": [{"op": "wait_signal", "names": ["paid"]}]},
        {"op": "step", "name": "caught", "args": [{"is": "last"}], "do": []},
        release,
        {"op": "gate", "name": "cleaning"},
        {"op": "try", "do": [{"op": "prompt", "text": "Go on", "model": "echo"}]},
    ]
    run = harness.new_run(sdk, Scenario(program)).launch()
    until_parked(run)
    assert harness.runs.Cancel(pb.CancelRequest(run_id=run.id)).run.cancelling
    until(run.held)
    kill(run.process_at("cleaning"))
    run.open("cleaning")
    until(lambda: run.state.status == pb.STATUS_CANCELLED)
    records = run.records()
    assert [record.state for record in records] == ["cancelled", "completed", "completed", "cancelled"]
    assert json.loads(records[1].args)["args"] == [{"error": "RunCancelled", "message": "the run was cancelled"}]
    assert (run.effects(), records[3].failure.type) == (["free"], "chidori.RunCancelled")
    replayed = run.replay(sdk)
    assert not replayed.error and not replayed.HasField("divergence")
