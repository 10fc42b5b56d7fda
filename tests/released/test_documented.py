"""The programs in each release's own docs still run, with the commands that those docs give."""

import re
import shlex
import shutil
import subprocess
import tarfile

import pytest

from released.kept import HERE, for_each_release
from support import toolchains

pytestmark = [pytest.mark.slow, for_each_release()]

ROOT = HERE.parents[1]
# These blocks install chidorid, or need another agent.
NOT_RUN = ("make ", "pip", "uv ", "chidorictl exec ", "chidorictl init ")


@pytest.fixture
def docs(release, tmp_path):
    with tarfile.open(release / "documented.tar.xz") as archive:
        archive.extractall(tmp_path / "docs", filter="data")
    return tmp_path / "docs"


def blocks_of(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def follow(box, page):
    """Save a page's Python blocks under the names that they begin with, and run its shell blocks line by line."""
    for language, block in blocks_of(page):
        if language == "python":
            box.write(block.split()[1], block)
        elif not block.startswith(NOT_RUN):
            for line in block.splitlines():
                said = re.search(r"#.*exits with (\d)", line)
                run_line(box, line, int(said[1]) if said else 0)


def run_line(box, line, code):
    program, *args = shlex.split(line, comments=True)
    if program == "chidorictl" and not re.search(r"[$<>|]", line):
        box.ctl(*args, code=code)  # This starts far sooner than through a shell.
    else:
        box.finish(box.spawn("/bin/sh", "-c", line), code)


def first_program(page, language):
    return next(block for each, block in blocks_of(page) if each == language)


@pytest.mark.needs(*toolchains.FOR_GATEWAY)
def test_its_readme_and_its_tutorial(box, docs):
    follow(box, docs / "README.md")
    assert "published: " in box.ctl("logs", "first").stdout
    follow(box, docs / "docs/tutorial.md")
    assert [run["status"] for run in box.lines("ls")] == ["completed"] * 4
    assert [box.ctl("logs", run).stdout.count("refunded 2400") for run in ("ticket", "kinder")] == [1, 0]
    assert box.json("show", "kinder")["output"]["reply"].startswith("Promise to replace the kettle")


def test_its_examples(box, docs):
    for name in ("review", "team", "branching"):
        box.ctl("verify", docs / "examples" / name / "agent.py", name, "--runs-dir", docs / "examples" / name / "runs")
    shutil.copytree(docs / "examples/branching", box.project, dirs_exist_ok=True)
    follow(box, box.project / "README.md")
    assert re.search(r"\n  rerun 1 +completed", box.ctl("branches", "notes").stdout)


@pytest.mark.needs("node")
def test_its_typescript_agent(box, docs):
    sdk = ROOT / "clients/typescript"
    subprocess.run([sdk / "scripts/setup"], check=True)
    box.write("agent.ts", first_program(docs / "docs/typescript.md", "ts"))
    (box.project / "node_modules").mkdir()
    (box.project / "node_modules/chidori-client").symlink_to(sdk)
    shutil.copytree(sdk / "node_modules/zod", box.project / "node_modules/zod")
    box.ctl("run", "agent.ts", "-i", "topic=tides", "--model", "echo", "--id", "r", "--trusted", code=4)
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == {"draft": "Write a line about tides"}
    assert "Write a line about tides" in box.ctl("logs", "r").stdout


@pytest.mark.needs("go")
def test_its_go_agent(box, docs):
    box.env["CGO_ENABLED"] = "0"
    subprocess.run([ROOT / "tests/conformance/agents/go/setup", box.project], check=True)
    (box.project / "values.go").unlink()
    box.write("agent.go", first_program(docs / "docs/go.md", "go"))
    box.write("notes.md", "tides")
    assert box.json("run", "agent.go", "-i", "path=notes.md", "--model", "echo")["output"] == "Summarize: tides"
