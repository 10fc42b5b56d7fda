"""Tests the agent against each recorded run in runs/. No model is asked, and no tool runs."""

from pathlib import Path

import pytest
from agent import main

from chidori_client.testing import Driller, Replayer

RUNS = sorted(path.parent for path in Path(__file__).parent.glob("runs/*/manifest.json"))
assert RUNS, "runs/ has no recorded run; README.md says how to record one"

each_run = pytest.mark.parametrize("recording", RUNS, ids=[path.name for path in RUNS])


@each_run
def test_it_makes_the_recorded_calls(chidori_replay: Replayer, recording: Path) -> None:
    outcome = chidori_replay(main, recording=recording)
    assert outcome.reply


@each_run
def test_it_survives_a_crash_at_any_call(chidori_drill: Driller, recording: Path) -> None:
    chidori_drill(main, recording=recording)
