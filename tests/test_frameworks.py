"""The providers' own SDKs and the frameworks above them, unmodified, through the gateway."""

import shutil
from pathlib import Path

import pytest

from support import toolchains
from support.box import kill
from support.model import sends_then_says

SCRIPTS = Path(__file__).parent / "frameworks"


@pytest.fixture
def node_box(box):
    box.env |= toolchains.environment("node")
    (box.project / "node_modules").symlink_to(SCRIPTS / "node_modules")
    return box


def finished_after_a_kill(box, provider, script):
    shutil.copytree(SCRIPTS, box.project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules"))
    box.with_real_defaults().configure(f'sandbox.write = ["{box.project}"]')
    box.env |= provider.env
    provider.will(*[sends_then_says] * 9)
    box.ctl("run", script, "--id", "r", "--trusted", "--detach")
    box.reach("hold")
    box.open("hold")
    kill(box.agent_pid())
    run = box.json("wait", "r")
    assert (run["output"], box.effects(), len(provider.requests)) == ("All sent.", ["hi"], 2)
    assert (run["token_usage"]["input_tokens"], run["live_calls"]) == (20, 0)
    assert "runs again" in run["warnings"][0]["message"]
    assert [each["function"] for each in box.lines("trace", "r")] == ["prompt", "tool", "prompt"]
    assert all(
        provider.KEY in str(each.headers) and "r:" not in str(each.headers.values()) for each in provider.requests
    )
    box.ctl("export", "r", "--fixture", "runs")
    box.ctl("daemon", "stop")
    box.ctl("verify", script, "r", "--runs-dir", "runs")
    assert (box.effects(), len(provider.requests)) == (["hi"], 2)


@pytest.mark.parametrize("name", ["openai", "anthropic", "pydantic_ai", "langgraph"])
def test_a_python_script_resumes_with_nothing_repeated_and_verifies(box, provider, name):
    finished_after_a_kill(box, provider, f"with_{name}.py")


def test_openai_agents_does_too_and_cannot_swallow_a_divergence(box, provider):
    finished_after_a_kill(box, provider, "with_openai_agents.py")
    changed = ("verify", "with_openai_agents.py", "r", "--runs-dir", "runs", "--env", "TOOL_NAME")
    assert box.json(*changed, env={"TOOL_NAME": "other"}, code=3)["divergence"]["diff"] == "[-send-]{+other+}"


@pytest.mark.needs("node")
@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_node_script_resumes_with_nothing_repeated_and_verifies(node_box, provider, name):
    finished_after_a_kill(node_box, provider, f"with_{name}.mjs")


@pytest.mark.needs("node")
def test_vercel_ai_does_too_and_cannot_swallow_a_divergence(node_box, provider):
    finished_after_a_kill(node_box, provider, "with_vercel_ai.mjs")
    changed = ("verify", "with_vercel_ai.mjs", "r", "--runs-dir", "runs", "--env", "PROMPT")
    assert "{+bye.+}" in node_box.json(*changed, env={"PROMPT": "Say bye."}, code=3)["divergence"]["diff"]
