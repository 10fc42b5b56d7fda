"""`--help`, and the catalog from which the commands are loaded."""

import pkgutil
import subprocess
import sys
from importlib import import_module

import pytest

from chidori_proto.release import VERSION
from chidorictl import catalog, commands, dispatch


def leaves(command):
    inner = getattr(command, "commands", None)
    return [leaf for each in inner.values() for leaf in leaves(each)] if inner else [command]


def test_the_overview_lists_every_command_under_a_task(shared_box):
    found = pkgutil.walk_packages(commands.__path__, f"{commands.__name__}.")
    modules = [import_module(each.name) for each in found]
    defined = sum(len(getattr(module, "COMMANDS", ())) + hasattr(module, "app") for module in modules)
    assert len(dispatch.load().commands) == defined == sum(map(len, catalog.BY_TASK.values()))

    overview = shared_box.ctl("--help").stdout
    assert "\nStart runs:\n  run  " in overview and max(map(len, overview.splitlines())) <= 80
    assert shared_box.ctl("help").stdout == shared_box.ctl(code=2).stderr == overview
    assert shared_box.ctl("--version").stdout == f"{VERSION}\n"


def test_every_argument_and_flag_is_named_and_explained(shared_box):
    for command in leaves(dispatch.load()):
        for each in command.params:
            assert each.help and (each.metavar or each.is_flag), (command.name, each.name)
    page = shared_box.ctl("help", "resume").stdout
    assert page.startswith("Usage: chidorictl resume [OPTIONS] [RUN]\n") and "\nPolicy:\n  --trusted" in page
    assert "--cron EXPRESSION" in shared_box.ctl("schedule", "add", "-h").stdout


@pytest.mark.parametrize(
    ("word", "advice"),
    [("aprove", "chidorictl approve"), ("ps", "chidorictl ls"), ("a.py", "chidorictl run a.py"), ("--json", "first")],
)
def test_a_word_that_is_no_command_gets_advice(shared_box, word, advice):
    assert advice in shared_box.error(word, code=2)


def test_a_command_imports_no_other_and_none_imports_what_would_slow_its_start():
    code = """if True:
        import sys
        from chidorictl import dispatch
        dispatch.load(["ls"])
        print(*sys.modules)
        dispatch.load()
        print(*sys.modules)
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    for_one, for_all = (set(line.split()) for line in printed.splitlines())
    assert "chidorictl.commands.running.starting" in for_all - for_one
    assert not for_all & {"chidori_client._runtime", "chidori_client._concurrency", "rich.live", "psutil"}


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["run"], "chidorictl init"),
        (["run", "--agent", "a", "--env", "HOME"], "--env goes with a FILE"),
        (["verify", "agent.py", "runs/first/"], "write: first --runs-dir runs"),
    ],
)
def test_a_newcomers_mistake_names_the_next_step(box, words, advice):
    box.write("runs/first/manifest.json", "")
    assert advice in box.error(*words, code=2)
