"""An agent inside a package runs with the modules that it imports."""

import signal

import pytest

from chidori_common.capture import capture, root_of
from support.box import until

AGENT = """
    import json
    from chidori_client import chidori, run
    from ..words import GREETING
    from shop import NAME

    async def main():
        return json.dumps([GREETING, NAME, await chidori.input("Go on?")])

    run(main)
"""


@pytest.fixture
def project(shared_box, tmp_path):
    return shared_box.with_project(tmp_path)


def write_shop(box, under=""):
    box.write(f"{under}shop/__init__.py", "NAME = 'shop'")
    box.write(f"{under}shop/words.py", "GREETING = 'hello'")
    box.write(f"{under}shop/agents/json.py", "raise ImportError('this hides the standard library')")
    box.write(f"{under}shop/agents/sell.py", AGENT)


@pytest.mark.parametrize("under", ["", "src/"], ids=["no project file", "src layout"])
def test_an_agent_in_a_package_runs_from_its_pinned_modules(project, under):
    write_shop(project, under)
    if under:
        project.write("chidori.toml", "")
    run_id = project.json("run", f"{under}shop/agents/sell.py", code=4)["run_id"]
    project.write(f"{under}shop/words.py", "GREETING = 'edited'")
    project.write(f"{under}shop/__init__.py", "NAME = 'edited'")
    project.ctl("answer", run_id, "y")
    assert project.json("wait", run_id)["output"] == '["hello", "shop", "y"]'
    fork = project.json("fork", run_id, "--at", "1", code=4)
    project.ctl("answer", fork["run_id"], "n")
    assert project.json("wait", fork["run_id"])["output"] == '["hello", "shop", "n"]'


def test_the_daemon_takes_over_a_run_that_was_started_as_a_module(project):
    write_shop(project)
    process = project.spawn("python", "-m", "shop.agents.sell", "--id", "as-module")
    until(lambda: "chidorictl answer" in process.stderr.readline())
    process.send_signal(signal.SIGINT)
    project.finish(process, 130)
    project.ctl("answer", "as-module", "y")
    assert project.json("resume", "as-module")["output"] == '["hello", "shop", "y"]'


def test_a_child_in_a_package_runs_and_a_missing_package_names_the_cure(project):
    write_shop(project)
    project.write("shop/child.py", "from chidori_client import run\nfrom . import words\nrun(lambda: words.GREETING)")
    project.write("shop/parent.py", "from chidori_client import *\nrun(lambda: chidori.call_agent('shop/child.py'))")
    assert project.json("run", "shop/parent.py")["output"] == "hello"
    project.write("loose/agent.py", "from .words import GREETING")
    assert "put an __init__.py" in project.ctl("run", "loose/agent.py", code=1).stderr


def test_only_an_agent_that_imports_from_its_package_is_rooted_above_it(project):
    write_shop(project)
    script, member = project.write("shop/a.py", "import words"), project.write("shop/b.py", "import shop.words")
    assert set(capture(script, root_of(script)).files) == {"a.py", "words.py"}
    assert set(capture(member, root_of(member)).files) == {"shop/b.py", "shop/__init__.py", "shop/words.py"}
