"""Every scenario straight through, and then replayed: as it is, under another SDK, and with changed code."""

import os

import pytest

from chidori_proto.v1 import runs_pb2 as pb
from conformance.scenario import Scenario, each_scenario, each_sdk, scenarios_of
from support.box import until

FAIL = {"op": "fail", "message": "no stock"}
# The call is inside `try`, because a run must diverge even if the agent catches the error.
OTHER_CALL = {"op": "try", "do": [{"op": "tool", "name": "other", "value": 1, "do": [{"op": "effect", "text": "x"}]}]}
CHANGES = {
    "changed_call": lambda program: [*program[:-1], OTHER_CALL],
    "missing_call": lambda program: program[:-1],
    "extra_call": lambda program: [*program, OTHER_CALL],
    "changed_output": lambda program: [*program, {"op": "value", "value": 1}],
}


def changes_for(sdk, scenario):
    """Return the changes to try. Each costs a process, so by default a scenario gets only one kind, in rotation."""
    changes = list(CHANGES.items())
    if os.environ.get("CONFORMANCE_FULL"):
        return changes
    return [changes[scenarios_of(sdk).index(scenario) % len(changes)]]


def assert_passed(response):
    assert not response.error and not response.HasField("divergence"), response


@each_scenario()
def test_it_runs_straight_through_and_a_divergence_is_named(harness, sdk, scenario):
    run = harness.recording(sdk, scenario)
    assert run.doubts == 0
    records = run.records()
    try:
        for kind, change in changes_for(sdk, scenario):
            run.write(change(scenario.program))
            response = run.replay(sdk)
            assert response.divergence.kind == kind, response
    finally:
        run.write(scenario.program)
    assert run.records() == records
    run.assert_nothing_repeated()


@each_scenario()
@pytest.mark.slow
def test_a_run_that_python_recorded_replays_after_export(harness, sdk, scenario):
    run = harness.recording("python", scenario)
    copy = f"copy-for-{sdk}-of-{run.id}"
    pieces = list(harness.runs.Export(pb.ExportRequest(run_id=run.id)))
    harness.runs.Import(pb.ImportRequest(piece=each.piece, id=copy) for each in pieces)
    assert_passed(run.replay(sdk, copy, exact=sdk == "python"))
    run.assert_nothing_repeated()


@each_sdk("typescript", "go")
def test_its_values_and_errors_replay_under_python(harness, sdk):
    for scenario in scenarios_of(sdk):
        if scenario.name in ("values", "errors"):
            assert_passed(harness.recording(sdk, scenario).replay("python"))


@each_sdk()
def test_half_an_emoji_shows_in_the_trace(harness, sdk):
    (values,) = [scenario for scenario in scenarios_of(sdk) if scenario.name == "values"]
    records = harness.box.lines("trace", harness.recording(sdk, values).id)
    (cut,) = [record for record in records if record["args"]["name"] == "cut"]
    assert (cut["args"]["args"], cut["result"]) == (["b\ufffd"], "a\ufffd")


@each_sdk()
def test_a_diverged_run_is_parked_with_a_diff_and_the_right_code_resumes_it(harness, sdk):
    def program(cents):
        charge = {"op": "tool", "name": "charge", "value": cents, "do": [{"op": "effect", "text": f"paid {cents}"}]}
        return [{"op": "try", "do": [charge]}, {"op": "input", "prompt": "Go on?", "gives": "yes"}]

    run = harness.new_run(sdk, Scenario(program(20), effects=["paid 20"])).launch()
    until(lambda: run.state.status == pb.STATUS_PAUSED and not run.state.HasField("owner"))
    run.write(program(200))
    run.advance()
    found = run.state.divergence
    assert (found.kind, found.seq, found.recorded, found.issued) == ("changed_call", 1, "20", "200")
    assert found.site.partition(":")[0] in harness.agent(sdk)[0].files
    run.write(program(20))
    harness.runs.Resume(pb.ResumeRequest(run_id=run.id))
    run.finish()


@each_sdk()
def test_an_uncaught_error_fails_the_run_and_a_retry_repeats_only_its_call(harness, sdk):
    def program(*body):
        first = {"op": "tool", "name": "first", "value": 1, "do": [{"op": "effect", "text": "first"}]}
        handled = {"op": "step", "name": "handled", "do": [{"op": "effect", "text": "handled"}, FAIL]}
        caught = {"op": "try", "do": [handled], "gives": {"error": "other", "message": "no stock"}}
        return [first, caught, {"op": "step", "name": "second", "do": list(body)}]

    run = harness.new_run(sdk, Scenario(program(FAIL), effects=["first", "handled"])).launch()
    run.advance()
    assert (run.state.status, run.state.failure.message) == (pb.STATUS_FAILED, "no stock")
    run.write(program())
    harness.runs.Resume(pb.ResumeRequest(run_id=run.id, retry_failed=True))
    run.finish()


@each_sdk()
@pytest.mark.slow
def test_a_long_backoff_holds_no_process(harness, sdk):
    step = {"op": "step", "name": "flaky", "retry": {"attempts": 2, "backoff": 3600}, "do": [FAIL]}
    run = harness.new_run(sdk, Scenario([step])).launch()
    until(lambda: (state := run.state).status == pb.STATUS_SLEEPING and not state.owner.pid)
    assert "attempt 2 of 2" in run.state.waits[0].prompt
