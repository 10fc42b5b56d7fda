"""Every SDK's agent under a backtest: unchanged, with a changed prompt, and with a tool call that has no record."""

import json
import os

import pytest

from chidori_proto.v1 import backtests_pb2 as pb
from chidori_proto.v1.backtests_pb2_grpc import BacktestsStub
from chidori_proto.v1.runs_pb2 import ReplayRequest
from conformance.scenario import Scenario, each_sdk, scenarios_of
from support.box import until


def backtest(harness, sdk, runs):
    """Return the cases by their runs' ids."""
    source, launch = harness.agent(sdk)
    request = pb.StartBacktestRequest(
        code=ReplayRequest(source=source, launch=launch), run_ids=[run.id for run in runs]
    )
    with harness.box.channel() as channel:
        stub = BacktestsStub(channel)
        asking = pb.GetBacktestRequest(id=json.loads(stub.StartBacktest(request).backtest)["id"])
        until(lambda: json.loads(stub.GetBacktest(asking).backtest)["status"] == "completed", timeout=100)
        return {case["run_id"]: case for case in map(json.loads, stub.GetBacktest(asking).cases)}


@each_sdk()
@pytest.mark.slow
@pytest.mark.needs("bwrap")
def test_it_takes_its_records_and_repeats_nothing(harness, sdk):
    def program(text, cents):
        charge = {"op": "tool", "name": "charge", "value": cents, "do": [{"op": "effect", "text": "paid"}]}
        return [{"op": "prompt", "text": text, "model": "echo", "gives": text}, charge | {"gives": None}]

    scenarios = [each for each in scenarios_of(sdk) if os.environ.get("CONFORMANCE_FULL") or each.name == "order"]
    unchanged = [harness.recording(sdk, scenario) for scenario in scenarios]
    reworded, dearer = (harness.new_run(sdk, Scenario(program("old", 5), effects=["paid"])).launch() for _ in "ab")
    for run, edited in ((reworded, program("new", 5)), (dearer, program("old", 500))):
        run.advance()
        run.write(edited)

    cases = backtest(harness, sdk, [*unchanged, reworded, dearer])

    assert [(run.scenario.name, cases[run.id]) for run in unchanged if cases[run.id]["verdict"] != "same"] == []
    assert (cases[reworded.id]["verdict"], cases[reworded.id]["live_model_calls"]) == ("changed", 1)
    assert (cases[dearer.id]["verdict"], cases[dearer.id]["live_model_calls"]) == ("needs_tool", 0)
    for run in (*unchanged, reworded, dearer):
        run.assert_nothing_repeated()
