"""Every SDK cleans up after a cancel, and goes on with a fresh journal."""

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


def call(function, **args):
    return {"op": "call", "function": function, "args": args}


@each_sdk()
def test_a_run_continues_with_its_signals_and_files(harness, sdk):
    later = [{"op": "poll_signal", "names": ["b"]}, call("workspace.read", path="kept")]
    program = [
        call("workspace.write", path="kept", content="here"),
        {"op": "gate", "name": "first"},
        call("continue_with", input={"program": later}),
        {"op": "effect", "text": "went on"},
    ]
    run = harness.new_run(sdk, Scenario(program)).launch()
    run.reach("first")
    harness.runs.Signal(pb.SignalRequest(run_id=run.id, name="b", payload=b"7"))
    run.open("first")
    run.advance()
    assert run.output() == [{"name": "b", "payload": 7}, "here"]
    assert [record.function for record in run.records()][1:3] == ["continue_with", "poll_signal"]
    assert run.effects() == []
    replayed = run.replay(sdk)
    assert not replayed.error and not replayed.HasField("divergence")
