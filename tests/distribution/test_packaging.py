"""The distribution, installed outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import toolchains

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]


def run(*argv):
    subprocess.run(argv, check=True)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_an_agent(box, tmp_path, origin):
    requirement = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)  # by way of the sdist
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "install", "--quiet", "--no-compile", requirement)

    box.agent("""
        import chidori_client
        async def main(input):
            return [await chidori.prompt("installed", model="echo"), chidori_client.__file__]
    """)
    box.env["PATH"] = toolchains.environment("node")["PATH"].partition(":")[2]  # without this Python
    ran = box.finish(box.spawn(environment / "bin/chidorictl", "run", "agent.py", "--json"))
    reply, module = json.loads(ran.stdout)["output"]
    assert reply == "installed" and Path(module).is_relative_to(environment.resolve())
    assert box.finish(box.spawn(environment / "bin/chidorid", "--version")).stdout.strip()
    assert (Path(module).parent.parent / "chidori_proto/v1/host_call.proto").exists()
    loader = "chidorid/languages/node_loader"
    assert sorted(os.listdir(Path(module).parents[1] / loader)) == sorted(os.listdir(ROOT / "daemon" / loader))
    assets = "chidori_common/console/assets"
    built = sorted(os.listdir(Path(module).parents[1] / assets))
    assert built == sorted(os.listdir(ROOT / "common" / assets)) and "console.js" in built

    if not toolchains.missing("node"):
        box.write("a.mjs", 'console.log("from Node")')
        box.write("a.ts", "")
        ran = box.finish(box.spawn(environment / "bin/chidorictl", "run", "a.mjs", "--json"))
        assert json.loads(ran.stdout)["output"].strip() == "from Node"
        advice = box.finish(box.spawn(environment / "bin/chidorictl", "run", "a.ts"), 1).stderr
        assert f"{ROOT if origin == 'git' else 'CHECKOUT'}/clients/typescript" in advice
