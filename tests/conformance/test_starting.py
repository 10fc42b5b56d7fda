"""An agent that is started as a program of its own reads its command line and its environment alike in every SDK."""

import shutil
import subprocess
import sys

import pytest

from conformance.scenario import each_sdk

TOOL = 'program=[{"op": "try", "do": [{"op": "tool", "name": "pay", "value": 1, "do": []}]}]'

NODE_AGENT = """
    import { defineTool, run } from "chidori-client";
    const pay = defineTool({ name: "pay", run: () => "paid" });
    run(() => pay({}).catch((error) => error.message));
"""


@pytest.fixture
def start(harness, sdk):
    entry, box = harness.entry(sdk), harness.box
    if sdk == "go":
        argv = [entry.parent / "agent"]
        if not argv[0].exists():
            subprocess.run(["go", "build", "-o", argv[0]], cwd=entry.parent, env=box.env, check=True)
    elif sdk == "typescript":
        argv = [shutil.which("node", path=box.env["PATH"]), box.write("typescript/pay.mjs", NODE_AGENT)]
    else:
        argv = [sys.executable, entry]

    def start(*args, code=0, env=None):
        options = {"cwd": entry.parent, "env": box.env | (env or {}), "stdin": subprocess.DEVNULL, "timeout": 90}
        done = subprocess.run([*argv, *args], capture_output=True, text=True, **options)
        assert done.returncode == code, done.stderr
        return done

    return start


@each_sdk()
def test_input_that_would_be_lost_or_turn_into_text_is_a_usage_error(start):
    assert "its own -i" in start("-i", "program=[]", "b=2", code=2).stderr
    assert "write true, false" in start("-i", "program=[]", "-i", "dry_run=False", code=2).stderr
    start("-i", "program=[]", "-i", 'word="False"', "-i", "to=@ada", "--own", "b=2")


@each_sdk()
def test_the_policy_variable_holds_for_an_agent_in_its_own_process(start):
    assert "untrusted profile" in start("-i", TOOL, env={"CHIDORI_POLICY": "untrusted"}).stdout
