"""The demo, the README, the tutorial and the examples, as a newcomer runs them."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support import toolchains
from support.box import kill, until
from support.pages import follow

ROOT = Path(__file__).parents[2]


def test_the_demo_kills_and_resumes_the_review_agent(box):
    printed = box.finish(box.spawn("python", ROOT / "examples/demo.py")).stdout
    assert "built-in model `echo`" in printed
    assert "- **4. Redistribution**: You may reproduce" in printed
    replayed, live, requests = map(
        int, re.search(r"(\d+) calls were replayed and (\d+) ran live. 9 sections took (\d+) model", printed).groups()
    )
    assert re.search(r"\ntailored +completed +5 ", printed)
    assert replayed >= 8 and live >= 1
    assert requests in (9, 10)  # 10 only if the daemon was killed inside one


@pytest.mark.needs(*toolchains.FOR_GATEWAY)
def test_the_readmes_agents_and_commands_work(box):
    follow(box, ROOT / "README.md")
    assert [run["status"] for run in box.lines("ls")] == ["completed"] * 2
    assert box.json("show", "hello")["output"] == "Hello\n"
    assert "published: " in box.ctl("logs", "first").stdout


def test_the_tutorial_does_what_it_says(box):
    paused, resumed, verified, diverged, forked = follow(box, ROOT / "docs/tutorial.md")
    assert "tool refund" in paused
    assert "mention receipt-A1" in resumed and "support.py:16" in resumed
    assert "verified" in verified
    assert "{+Promise to replace+}" in diverged and "{+Promise to replace+}" in forked
    assert box.log().count('"serving"') == 2
    assert [box.ctl("logs", run).stdout.count("refunded 2400") for run in ("ticket", "kinder")] == [1, 0]
    assert (box.project / "kinder.html").exists()


def test_the_branching_examples_commands_work(box):
    shutil.copytree(ROOT / "examples/branching", box.project, dirs_exist_ok=True)
    started, replayed, resumed, rerun, history = follow(box, box.project / "README.md")
    assert '"picked": "brief"' in started and '"tailored": "paused"' in started
    assert "replays" in replayed
    assert "For operators: Exports now stream" in resumed
    assert re.search(r"\n  rerun 1 +completed", rerun)
    assert re.search(r"\n-.*release note.*\n\+.*headline", history) and "strategies/brief.py:9" in history


@pytest.mark.parametrize("fixture", sorted(ROOT.glob("examples/*/runs/*")), ids=lambda path: path.parent.parent.name)
def test_the_examples_own_fixtures_verify(box, fixture):
    entry = json.loads((fixture / "manifest.json").read_text())["entry"]
    shutil.copytree(fixture.parent.parent, box.project, dirs_exist_ok=True)
    box.ctl("verify", entry, fixture.name, "--runs-dir", "runs")


@pytest.mark.slow
@pytest.mark.parametrize("fixture", sorted(ROOT.glob("examples/*/runs/*")), ids=lambda path: path.parent.parent.name)
def test_the_examples_pass_their_drills(box, fixture):
    shutil.copytree(fixture.parent.parent, box.project, dirs_exist_ok=True)
    box.drill("agent.py", fixture.name, "--runs-dir", "runs")


def test_the_research_team_survives_the_death_of_an_actor_and_of_the_daemon(box, provider):
    shutil.copytree(ROOT / "examples/team", box.project, dirs_exist_ok=True)
    box.env |= provider.env
    box.start("--model", "m", "-i", "pace=9")
    until(lambda: sum(record["function"] == "sleep" for record in box.lines("trace", "r")) >= 3)
    box.kill_agent("r-op1-actor")
    kill(box.daemon.pid)
    (wait,) = box.json("wait", "r", code=4)["waits"]
    assert wait["prompt"] == "Accept the brief?"
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == {"brief": "ok", "remembered": 3}
    assert len(provider.requests) == 7 and len(box.lines("files", "r")) == 3
