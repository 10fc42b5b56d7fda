"""The coding agent of examples/, with default settings and a scripted model."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support.provider import calls_tool, says

AGENT = Path(__file__).parents[2] / "examples/coding/agent.py"
BROKEN = "def mean(numbers):\n    return sum(numbers) // len(numbers)\n"


def uses(tool, **arguments):
    return calls_tool(tool, json.dumps(arguments))


@pytest.mark.slow
def test_it_fixes_a_failing_test_in_a_git_repository(box, provider):
    assert len(AGENT.read_text().splitlines()) < 100
    shutil.copy(AGENT, box.project)
    source = box.write("repository/stats.py", BROKEN)
    box.write(
        "repository/test_stats.py", "from stats import mean\n\ndef test_mean():\n    assert mean([1, 2]) == 1.5\n"
    )
    box.write("repository/pytest.ini", "[pytest]\naddopts = --disable-plugin-autoload\n")  # Ours are slow to import.
    commit = "git init -q && git add . && git -c user.name=Ada -c user.email=ada@example.com commit -qm 'Add mean'"
    subprocess.run(commit, shell=True, cwd=source.parent, check=True)
    box.env |= provider.env
    provider.replies += [
        uses("read_file", path="absent.py"),
        says("Nothing is wrong."),
        uses("read_file", path="stats.py"),
        uses("edit_file", path="stats.py", old="//", new="/"),
        uses("shell", command="git log --format=%s; git status --short"),
        says("The mean was rounded down."),
    ]
    ran = box.ctl("run", "agent.py", "--id", "fix", "--workspace", "repository", "--model", "openai:test-model")
    assert ran.stdout == "fix\nThe mean was rounded down.\n" and "1 passed" in ran.stderr

    failure, mistake, still_failing, read, _, status = (
        each.body["messages"][-1]["content"] for each in provider.requests
    )
    assert "1 failed" in failure and "FileNotFoundError" in mistake and "1 failed" in still_failing
    assert (read, status) == (BROKEN, "exit code 0\nAdd mean\n M stats.py\n")
    assert source.read_text() == BROKEN
    assert box.ctl("files", "fix", "stats.py").stdout == BROKEN.replace("//", "/")
    assert "+    return sum(numbers) / len(numbers)" in box.ctl("changes", "fix").stdout
    box.drill("agent.py", "fix")
    box.ctl("apply", "fix")
    assert source.read_text() == BROKEN.replace("//", "/")
