"""Every scenario straight through, and then replayed: as it is, under another SDK, and with changed code."""

import os

from chidori_proto.v1 import runs_pb2 as pb
from conformance.scenario import Scenario, each_scenario, each_sdk, scenarios_of
from support.box import until

FAIL = {"op": "fail", "message": "no stock"}
# Inside `try`, since catching the error must not help.
OTHER_CALL = {"op": "try", "do": [{"op": "tool", "name": "other", "value": 1, "do": [{"op": "effect", "text": "x"}]}]}
CHANGES = {
    "changed_call": lambda program: [*program[:-1], OTHER_CALL],
    "missing_call": lambda program: program[:-1],
    "extra_call": lambda program: [*program, OTHER_CALL],
    "changed_output": lambda program: [*program, {"op": "value", "value": 1}],
}


def changes_for(sdk, scenario):
    """Each costs a process, so by default an SDK's scenarios take the kinds in turn."""
    changes = list(CHANGES.items())
    if os.environ.get("CONFORMANCE_FULL"):
        return changes
    return [changes[scenarios_of(sdk).index(scenario) % len(changes)]]


def assert_passed(response):
    assert not response.error and not response.HasField("divergence"), response


@each_scenario()
def test_it_runs_straight_through_and_a_divergence_is_named(stage, sdk, scenario):
    play = stage.recording(sdk, scenario)
    assert play.doubts == 0
    records = play.records()
    try:
        for kind, change in changes_for(sdk, scenario):
            play.write(change(scenario.program))
            response = play.replay(sdk)
            assert response.divergence.kind == kind, response
    finally:
        play.write(scenario.program)
    assert play.records() == records
    play.assert_nothing_repeated()


@each_scenario()
def test_a_run_that_python_recorded_replays_after_export(stage, sdk, scenario):
    play = stage.recording("python", scenario)
    copy = f"copy-for-{sdk}-of-{play.id}"
    pieces = list(stage.runs.Export(pb.ExportRequest(run_id=play.id)))
    stage.runs.Import(pb.ImportRequest(piece=each.piece, id=copy) for each in pieces)
    assert_passed(play.replay(sdk, copy, exact=sdk == "python"))
    play.assert_nothing_repeated()


@each_sdk("typescript", "go")
def test_its_values_and_errors_replay_under_python(stage, sdk):
    for scenario in scenarios_of(sdk):
        if scenario.name in ("values", "errors"):
            assert_passed(stage.recording(sdk, scenario).replay("python"))


@each_sdk()
def test_half_an_emoji_shows_in_the_trace(stage, sdk):
    (values,) = [scenario for scenario in scenarios_of(sdk) if scenario.name == "values"]
    records = stage.box.lines("trace", stage.recording(sdk, values).id)
    (cut,) = [record for record in records if record["args"]["name"] == "cut"]
    assert (cut["args"]["args"], cut["result"]) == (["b\ufffd"], "a\ufffd")


@each_sdk()
def test_a_diverged_run_is_parked_with_a_diff_and_the_right_code_resumes_it(stage, sdk):
    def program(cents):
        charge = {"op": "tool", "name": "charge", "value": cents, "do": [{"op": "effect", "text": f"paid {cents}"}]}
        return [{"op": "try", "do": [charge]}, {"op": "input", "prompt": "Go on?", "gives": "yes"}]

    play = stage.play(sdk, Scenario(program(20), effects=["paid 20"])).launch()
    until(lambda: play.run.status == pb.STATUS_PAUSED and not play.run.HasField("owner"))
    play.write(program(200))
    play.advance()
    found = play.run.divergence
    assert (found.kind, found.seq, found.recorded, found.issued) == ("changed_call", 1, "20", "200")
    assert found.site.partition(":")[0] in stage.agent(sdk)[0].files
    play.write(program(20))
    stage.runs.Resume(pb.ResumeRequest(run_id=play.id))
    play.finish()


@each_sdk()
def test_an_uncaught_error_fails_the_run_and_a_retry_repeats_only_its_call(stage, sdk):
    def program(*body):
        first = {"op": "tool", "name": "first", "value": 1, "do": [{"op": "effect", "text": "first"}]}
        handled = {"op": "step", "name": "handled", "do": [{"op": "effect", "text": "handled"}, FAIL]}
        caught = {"op": "try", "do": [handled], "gives": {"error": "other", "message": "no stock"}}
        return [first, caught, {"op": "step", "name": "second", "do": list(body)}]

    play = stage.play(sdk, Scenario(program(FAIL), effects=["first", "handled"])).launch()
    play.advance()
    assert (play.run.status, play.run.failure.message) == (pb.STATUS_FAILED, "no stock")
    play.write(program())
    stage.runs.Resume(pb.ResumeRequest(run_id=play.id, retry_failed=True))
    play.finish()
