"""The providers' own SDKs and the frameworks above them, unmodified, through the gateway."""

import shutil
from pathlib import Path

import pytest

from support import toolchains
from support.attached import Attached
from support.box import kill
from support.model import sends_then_says

SCRIPTS = Path(__file__).parents[2] / "frameworks"

pytestmark = [pytest.mark.slow, pytest.mark.needs(*toolchains.FOR_GATEWAY)]


@pytest.fixture(scope="module")
def _box(new_box, tmp_path_factory, _provider):
    box = new_box(tmp_path_factory.mktemp("frameworks"))
    box.env |= _provider.env | toolchains.environment("node", *toolchains.FOR_GATEWAY)
    box.allow_writes()  # The scripts report through files.
    box.configure("runs.replay_grace_s = 3.0")
    yield box
    box.close()


@pytest.fixture
def box(_box, tmp_path):
    """A project of the test's own, on a daemon that the tests share."""
    folder = shutil.copytree(SCRIPTS, _box.project / tmp_path.name, ignore=shutil.ignore_patterns("node_modules"))
    (folder / "node_modules").symlink_to(SCRIPTS / "node_modules")
    return _box.with_project(folder)


def finished_after_a_kill(box, provider, script, *, from_fixture=False):
    """Returns the command that verified the run."""
    provider.will(*[sends_then_says] * 9)
    run_id = box.ctl("run", script, "--trusted", "--detach").stdout.strip()
    with box.channel() as channel:
        seen = Attached(box, channel, run_id)
        box.reach("hold")
        box.open("hold")
        kill(seen.get().run.owner.pid)
        run = box.json("wait", run_id)
        assert [each["function"] for each in seen.records()] == ["prompt", "tool", "prompt"]
    assert (run["output"], box.effects(), len(provider.requests)) == ("All sent.", ["hi"], 2)
    assert (run["token_usage"]["input_tokens"], run["live_calls"]) == (20, 0)
    assert "runs again" in run["warnings"][0]["message"]
    assert all(provider.KEY in str(each.headers) and run_id not in str(each.headers) for each in provider.requests)
    verify = ("verify", script, run_id)
    if from_fixture:  # It starts a daemon of its own, so it is done once for each API's format.
        box.ctl("export", run_id, "--fixture", "runs")
    box.ctl(*verify, *(("--runs-dir", "runs") if from_fixture else ()))
    assert (box.effects(), len(provider.requests)) == (["hi"], 2)
    return verify


@pytest.mark.parametrize("name", ["openai", "anthropic", "pydantic_ai", "langgraph"])
def test_a_python_script_resumes_with_nothing_repeated_and_verifies(box, provider, name):
    finished_after_a_kill(box, provider, f"with_{name}.py", from_fixture=name == "openai")


def test_openai_agents_does_too_and_cannot_swallow_a_divergence(box, provider):
    verify = finished_after_a_kill(box, provider, "with_openai_agents.py", from_fixture=True)
    changed = box.json(*verify, "--env", "TOOL_NAME", env={"TOOL_NAME": "other"}, code=3)
    assert changed["divergence"]["diff"] == "[-send-]{+other+}"


@pytest.mark.needs("node")
@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_node_script_resumes_with_nothing_repeated_and_verifies(box, provider, name):
    finished_after_a_kill(box, provider, f"with_{name}.mjs", from_fixture=name == "anthropic")


@pytest.mark.needs("node")
def test_vercel_ai_does_too_and_cannot_swallow_a_divergence(box, provider):
    verify = finished_after_a_kill(box, provider, "with_vercel_ai.mjs")
    changed = box.json(*verify, "--env", "PROMPT", env={"PROMPT": "Say bye."}, code=3)
    assert "{+bye.+}" in changed["divergence"]["diff"]
