"""A backtest pays for the model calls that have changed, once, and within its budget."""

import json
import os
import threading
import time

import pytest

from support.box import kill, until
from support.provider import once_set, says

pytestmark = pytest.mark.needs("bwrap")

RUNS = int(os.environ.get("BACKTEST_RUNS", "3"))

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


def backtest_of_any_length(project):
    """Work as `project.backtest` does, without the time limit that a box gives a command."""
    command = project.box.spawn("chidorictl", "backtest", "agent.py", "--label", project.label, "--json")
    printed, said = command.communicate()
    assert command.returncode == 0, said
    return sorted(map(json.loads, printed.splitlines()), key=lambda case: case["run_id"])


def test_only_changed_calls_are_paid_for_and_none_on_a_second_try(project):
    box, numbers = project.box, range(100, 100 + RUNS)
    box.agent(TRIAGE)
    ids = project.record(*numbers)
    before = box.lines("trace", ids[1]), box.lines("ls", "--label", project.label)
    box.edit("agent.py", "refund", "kindly refund")

    estimate = box.json("backtest", "agent.py", "--label", project.label, "--dry-run")
    first = backtest_of_any_length(project)

    assert (estimate["model_calls"], estimate["cost_usd"]) == (4 * RUNS, pytest.approx(4 * RUNS * project.CALL_USD))
    reworded = [f"kindly refund {n}" for n in numbers if n % 2]
    assert project.asked() == sorted([*reworded, *(f"sign <{text}>" for text in reworded)])
    assert [case["run_id"] for case in first] == ids
    assert [case["verdict"] for case in first] == ["changed" if n % 2 else "same" for n in numbers]
    assert [case["cost_usd"] for case in first] == pytest.approx([n % 2 * 2 * project.CALL_USD for n in numbers])
    change = first[1]["first_change"]
    assert (change["kind"], change["seq"], change["old_seq"]) == ("changed_call", 2, 2)
    assert "{+kindly" in change["summary"]
    assert box.json("show", first[1]["new"]["run_id"])["output"] == "<sign <kindly refund 101>>"

    box.edit("agent.py", "# This call", "# Other code, too, takes what has been paid for. This call")
    second = backtest_of_any_length(project)

    assert project.asked() == []
    assert [(case["verdict"], case["cost_usd"]) for case in second] == [(case["verdict"], 0) for case in first]
    for one, other in zip(first, second, strict=True):
        assert other["new"]["cost_usd"] == pytest.approx(4 * project.CALL_USD) == other["old"]["cost_usd"]
        assert other["new"]["model_time_s"] == pytest.approx(one["new"]["model_time_s"])
    assert (box.lines("trace", ids[1]), box.lines("ls", "--label", project.label)) == before


@pytest.mark.slow
def test_two_backtests_at_once_pay_once_even_for_a_reply_that_cannot_be_used(project, provider):
    box, both_have_started = project.box, threading.Event()
    box.agent('async def main(input): return await chidori.prompt("old")')
    project.record(1)
    box.edit("agent.py", "old", "new")
    provider.otherwise = once_set(both_have_started, says("", finish="content_filter"))

    command = ("chidorictl", "backtest", "agent.py", "--label", project.label, "--json")
    commands = [box.spawn(*command, "--jobs", jobs) for jobs in (1, 2)]
    assert all("1 case" in each.stderr.readline() for each in commands)
    both_have_started.set()

    assert all("refused" in json.loads(box.finish(each, code=1).stdout)["reason"] for each in commands)
    assert project.asked() == ["new"]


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
def test_a_baseline_runs_the_stored_code_of_children_too_and_limits_hold(own_project, provider):
    project = own_project("[providers.openai]\nmax_concurrent = 1")
    box, answer, one_at_a_time, overlaps = project.box, provider.otherwise, threading.Lock(), []

    def slowly(exchange):
        overlaps.append(one_at_a_time.locked())
        with one_at_a_time:
            time.sleep(0.05)
        answer(exchange)

    provider.otherwise = slowly
    box.agent("""
        async def main(input):
            if "first" not in input:
                await chidori.continue_with({"first": await chidori.prompt("first")})
            (branch,) = await chidori.branch([{"source": "branch.py"}])
            return [input["first"], branch.output, await chidori.prompt("last")]
    """)
    box.agent('async def main(): return await asyncio.gather(*(chidori.prompt(f"old {x}") for x in "ab"))', "branch.py")
    project.record(1)
    box.edit("branch.py", "old", "new")

    (case,) = project.backtest("--baseline")

    assert project.asked() == ["last", "new a", "new b", "old a", "old b"] and not any(overlaps)
    assert box.json("show", case["new"]["run_id"])["output"] == ["<first>", ["<new a>", "<new b>"], "<last>"]
    assert case["baseline"]["cost_usd"] == pytest.approx(case["old"]["cost_usd"])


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
