"""A backtest pays for the model calls that have changed, once, and within its budget."""

import json
import threading

import pytest

from support.box import kill, until
from support.provider import once_set, says

pytestmark = pytest.mark.needs("bwrap")

TRIAGE = """
    import datetime, random

    async def main(input):
        n = input["n"]
        kind = await chidori.prompt(f"classify {n} for {chidori.run_id}")
        answer = await chidori.prompt(f"refund {n}" if n % 2 else f"thank {n}")
        # This call is unchanged only if the clock and the random numbers stay as they were after a changed call.
        await chidori.prompt(f"log {datetime.datetime.now()} {random.random()} {await chidori.uuid()}")
        return await chidori.prompt(f"sign {answer}")
"""


def test_only_changed_calls_are_paid_for_and_none_on_a_second_try(project):
    box = project.box
    box.agent(TRIAGE)
    ids = project.record(1, 2, 3)
    before = [box.lines("trace", run_id) for run_id in ids]
    box.edit("agent.py", "refund", "kindly refund")

    estimate = box.json("backtest", "agent.py", "--label", project.label, "--dry-run")
    assert estimate == {
        "cases": 3,
        "model_calls": 12,
        "unpriced_calls": 0,
        "cost_usd": pytest.approx(12 * project.CALL_USD),
    }
    first = project.backtest()

    assert project.asked() == ["kindly refund 1", "kindly refund 3", "sign <kindly refund 1>", "sign <kindly refund 3>"]
    assert [(case["run_id"], case["verdict"]) for case in first] == list(
        zip(ids, ["changed", "same", "changed"], strict=True)
    )
    assert [case["cost_usd"] for case in first] == pytest.approx([2 * project.CALL_USD, 0, 2 * project.CALL_USD])
    change = first[0]["first_change"]
    assert (change["kind"], change["seq"], change["old_seq"]) == ("changed_call", 2, 2) and "{+kindly" in change[
        "summary"
    ]
    assert box.json("show", first[0]["new"]["run_id"])["output"] == "<sign <kindly refund 1>>"

    box.edit("agent.py", "# This call", "# Other code, too, takes what has been paid for. This call")
    second = project.backtest()

    assert project.asked() == []
    assert [(case["verdict"], case["cost_usd"]) for case in second] == [(case["verdict"], 0) for case in first]
    for one, other in zip(first, second, strict=True):
        assert other["new"]["cost_usd"] == pytest.approx(4 * project.CALL_USD) == other["old"]["cost_usd"]
        assert other["new"]["model_time_s"] == pytest.approx(one["new"]["model_time_s"])
    assert [box.lines("trace", run_id) for run_id in ids] == before
    assert sorted(run["run_id"] for run in box.lines("ls", "--label", project.label)) == ids


@pytest.mark.slow
def test_scores_and_a_baseline_for_fixtures_with_another_model(project):
    box = project.box
    box.agent("""
        async def main(input):
            async def draft():
                return await chidori.prompt(f"draft {input['n']}")
            return await chidori.step("draft", draft)
    """)
    for run_id in (ids := project.record(1, 2)):
        box.ctl("export", run_id, "--fixture", "runs", "--verbatim")
    box.write(
        "score.py",
        """
        from chidori_client.sync import chidori

        def score(old, new):
            if old["input"]["n"] == 2:
                raise ValueError("no opinion")
            return {"length": len(new["output"]), "liked": "<" in chidori.prompt(f"judge {new['output']}")}
        """,
    )
    flags = ("backtest", "agent.py", "--runs-dir", "runs", "--model", "echo", "--score", "score.py", "--baseline")

    scored, raised = sorted(box.lines(*flags, code=1), key=lambda case: case["run_id"])

    assert (scored["run_id"], scored["verdict"]) == (ids[0], "changed")
    assert "went to echo" in scored["first_change"]["summary"]
    assert scored["scores"] == {"length": len("draft 1"), "liked": 1}
    assert scored["old"]["scores"] == scored["baseline"]["scores"] == {"length": len("<draft 1>"), "liked": 1}
    assert raised["verdict"] == "failed" and "no opinion" in raised["reason"]
    # The baselines ask the old model again. The judge is asked once about each different output.
    assert project.asked() == ["draft 1", "draft 2", "judge <draft 1>", "judge draft 1"]
    assert scored["cost_usd"] == pytest.approx(3 * project.CALL_USD)

    box.edit("agent.py", "draft {", "write {")
    assert "--baseline-file" in box.error(*flags, code=2)


@pytest.mark.slow
def test_the_budget_holds_for_all_cases_together_and_a_later_try_pays_only_for_the_rest(project):
    project.box.agent("async def main(input): return await chidori.prompt(f\"old {input['n']}\")")
    project.record(1, 2, 3, 4)
    project.box.edit("agent.py", "old", "new")

    cases = project.backtest("--budget", 1.5 * project.CALL_USD, code=1)

    paid = project.asked()
    assert len(paid) == 2 and sorted(case["verdict"] for case in cases) == ["changed", "changed", "failed", "failed"]
    assert all("the backtest has spent" in case["reason"] for case in cases if case["verdict"] == "failed")
    assert {case["verdict"] for case in project.backtest()} == {"changed"}
    assert sorted(paid + project.asked()) == ["new 1", "new 2", "new 3", "new 4"]


@pytest.mark.slow
def test_a_backtest_goes_on_after_its_command_and_its_daemon_are_killed(own_project, provider):
    project = own_project()
    box = project.box
    box.agent("""
        async def main(input):
            return [await chidori.prompt(f"old {turn} {input['n']}") for turn in "ab"] + [os.environ["TONE"]]
    """)
    box.env["TONE"] = "dry"
    project.record(1, 2, flags=("--env", "TONE"))
    del box.env["TONE"]
    box.ctl("daemon", "stop")
    box.ctl("daemon", "start")  # This daemon cannot take the variable from its own environment.
    box.edit("agent.py", "old", "new")
    never = threading.Event()
    provider.will(says("1"), says("2"), once_set(never, says("lost")))
    command = ("backtest", "agent.py", "--label", project.label, "--env", "TONE", "--jobs", "1", "--json")

    client = box.spawn("chidorictl", *command, env={"TONE": "dry"})
    until(lambda: len(provider.requests) >= 3)
    kill(client.pid)
    kill(box.daemon.pid)
    never.set()
    in_flight = provider.requests[2].body["messages"][-1]["content"]
    box.ctl("daemon", "start")
    (waiting,) = box.lines("backtests")
    again = box.ctl(*command, env={"TONE": "dry"})

    assert "TONE" in waiting["waiting_for"] and waiting["id"] in again.stderr
    assert [json.loads(line)["verdict"] for line in again.stdout.splitlines()] == ["changed", "changed"]
    assert project.asked() == sorted(["new a 1", "new a 2", "new b 1", "new b 2", in_flight])
