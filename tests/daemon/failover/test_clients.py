"""Each SDK and the command line follow the active daemon, and lose and repeat nothing on the way."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support import toolchains
from support.box import until
from support.failover import Pair, keeps_counting

pytestmark = pytest.mark.postgres

PROGRAMS = Path(__file__).with_name("programs")
SDKS = toolchains.ROOT / "clients"


@pytest.fixture
def cluster(cluster, warm_daemons):
    cluster.warm_daemons = warm_daemons
    return cluster


def assert_each_once(seen, count):
    assert (seen["result"], seen["tools"]) == (count, list(range(1, count + 1)))
    assert len(seen["replies"]) == len(set(seen["replies"])) == count


def test_python_and_the_command_line(cluster):
    pair, remote = Pair.over_tls(cluster)
    box = pair.boxes[0]
    program = box.spawn("python", PROGRAMS / "counting.py", env=remote)
    until(lambda: (box.project / "counted").exists() or program.poll() is not None)
    # `wait` would return as soon as the run pauses, so this run is always at work.
    box.agent("async def main():\n    await chidori.step('held', lambda: gate('end'))\n    return 'done'")
    box.spawn("python", "agent.py", "--id", "busy", env=remote)
    box.reach("end")
    waiting = box.spawn("chidorictl", "wait", "busy", env=remote)

    count, printed = keeps_counting(pair, box, program)

    seen = json.loads(printed)
    assert_each_once(seen, count)
    assert (seen["model"], seen["gateways"]) == (["Hi", "Hi"], 1)
    box.open("end")
    assert box.finish(waiting).stdout == "done\n"


@pytest.mark.needs("node")
def test_typescript(cluster):
    pair, remote = Pair.over_tls(cluster, toolchains.environment("node"))
    box = pair.boxes[0]
    subprocess.run([SDKS / "typescript/scripts/setup"], check=True)
    (box.project / "node_modules").mkdir()
    (box.project / "node_modules/chidori-client").symlink_to(SDKS / "typescript")
    shutil.copy(PROGRAMS / "counting.mjs", box.project)

    count, printed = keeps_counting(pair, box, box.spawn(toolchains.path_of("node"), "counting.mjs", env=remote))

    seen = json.loads(printed)
    assert_each_once(seen, count)
    assert seen["attached"] == "went"


@pytest.mark.needs("go")
def test_go(cluster, tmp_path):
    env = toolchains.environment("go") | {"CGO_ENABLED": "0", "HOME": str(tmp_path)}
    build = ["go", "build", "-o", tmp_path / "counting", PROGRAMS / "counting.go"]
    subprocess.run(build, cwd=SDKS / "go", env=env, check=True)
    pair, remote = Pair.over_tls(cluster)
    box = pair.boxes[0]

    count, printed = keeps_counting(pair, box, box.spawn(tmp_path / "counting", env=remote))

    assert printed == f"{count} {count}\n"


def test_a_client_leaves_a_daemon_that_has_halted_but_keeps_its_connections(cluster, link):
    old, new = cluster.add(url=link.url(cluster.database)), cluster.add()
    both = {"CHIDORI_ADDR": f"{old.daemon.address},{new.daemon.address}", "CHIDORI_TOKEN": old.token}
    old.agent("async def main():\n    await chidori.step('held', lambda: gate('cut'))\n    return 'done'")
    agent = old.spawn("python", "agent.py", env=both)
    old.reach("cut")
    with link.down():
        old.open("cut")
        assert old.finish(agent).stdout == "done\n"
        assert cluster.role(new) == "active"
