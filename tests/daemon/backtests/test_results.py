"""What `chidorictl backtest` concludes. tests/common/test_backtest_results.py has the rules themselves."""

from xml.etree import ElementTree

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.needs("bwrap")]


def test_a_missed_threshold_fails_the_command_and_shows_in_junit(project):
    box = project.box
    box.agent("""
        async def main(input):
            return await chidori.prompt("be kind" if input["n"] else "be brief")
    """)
    _, worse = project.record(0, 1)
    box.edit("agent.py", "kind", "rude")
    box.write("score.py", "def score(old, new):\n    return {'polite': float('rude' not in new['output'])}")
    command = ("backtest", "agent.py", "--label", project.label)
    assert "need scores" in box.error(*command, "--min-score", "1", code=2)
    assert "absent.py is not a file" in box.error(*command, "--score", "absent.py", code=2)
    assert "folder that exists" in box.error(*command, "--junit", "absent/out.xml", code=2)

    ran = box.ctl(*command, "--score", "score.py", "--min-score", "polite=0.9", "--junit", "out.xml", code=1)
    assert f"{worse}  worse  polite 1 → 0" in ran.stdout and "2 cases: 1 same, 1 worse" in ran.stdout
    assert "too close to call" in ran.stdout and "polite=0.9 is missed: the mean is 0.5" in ran.stdout
    failed = ElementTree.parse(box.project / "out.xml").findall(".//testcase[failure]")
    assert [each.get("name") for each in failed] == ["--min-score polite=0.9", worse]

    backtest_id = ran.stderr.partition(":")[0]
    assert len(box.lines("backtests", backtest_id, "--max-worse", "50%")) == 2
    assert "polite fell" in box.ctl("backtests", backtest_id, "--no-regression", code=1).stdout
    assert project.asked() == ["be rude"]

    # Each case has a new run and runs of the scorer, all of which quote the recorded run.
    deleted = box.json("delete", worse)["deleted"]
    assert deleted == [worse, *(f"{backtest_id}-2{end}" for end in ("", "-score-new", "-score-old"))]
    assert "leave out 1 deleted case" in box.ctl("backtests", backtest_id).stdout
