"""`patched`: changed code takes its old path through an older journal, and its new path from there on."""

from chidori_proto.v1 import runs_pb2 as pb
from conformance.scenario import Scenario, each_sdk
from support.box import until

PATCHED = {"op": "call", "function": "patched", "args": {"name": "change"}}
STEP = {"op": "step", "name": "old", "do": [{"op": "value", "value": 1}], "gives": 1}
QUESTION = {"op": "input", "prompt": "Go on?", "gives": "yes"}


def assert_replays(run, sdk, run_id=None):
    response = run.replay(sdk, run_id)
    assert not response.error and not response.HasField("divergence"), response


@each_sdk()
def test_it_is_false_within_an_older_journal_and_true_beyond_it_on_every_replay(harness, sdk):
    run = harness.new_run(sdk, Scenario([STEP, QUESTION])).launch()
    until(lambda: run.state.status == pb.STATUS_PAUSED and not run.state.HasField("owner"))
    old, new = PATCHED | {"gives": False}, PATCHED | {"gives": True}
    run.scenario = Scenario([old, STEP, old, QUESTION, new, STEP, new])
    run.write(run.scenario.program)
    run.finish()
    assert [record.function for record in run.records()] == ["step", "input", "patched", "step", "patched"]

    pieces = list(harness.runs.Export(pb.ExportRequest(run_id=run.id)))
    harness.runs.Import(pb.ImportRequest(piece=each.piece, id=f"copy-of-{run.id}") for each in pieces)
    assert_replays(run, sdk, f"copy-of-{run.id}")


@each_sdk("python", "typescript")
def test_adding_it_does_not_change_how_a_recorded_race_ends(harness, sdk):
    def program(*added):
        first, second = ({"op": "sleep", "seconds": seconds} for seconds in (0, 0.2))
        return [{"op": "race", "each": [[first, *added], [second]], "gives": [0, 1]}]

    run = harness.new_run(sdk, Scenario(program())).launch().finish()
    run.write(program(PATCHED))
    assert_replays(run, sdk)
