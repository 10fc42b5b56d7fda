"""The projects of `chidorictl init`, installed and used with the commands that it prints."""

import os
import re
import zipfile

import pytest

from chidorictl.scaffold import project

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

NEEDS = {"python": (), "typescript": ("node",), "go": ("go",)}


@pytest.mark.parametrize("language", [pytest.param(name, marks=pytest.mark.needs(*NEEDS[name])) for name in NEEDS])
def test_a_new_project_passes_its_test_and_follows_its_policy(box, language):
    def shell(line, code=0):
        process = box.spawn("/bin/sh", "-c", line)
        stdout, stderr = process.communicate()
        assert process.returncode == code, stdout + stderr
        return stdout + stderr

    # The installers need this machine's settings and caches. Without cgo, Go shares its builds with the daemon's.
    own = {name: value for name, value in os.environ.items() if not re.match("CHIDORI_|VIRTUAL_ENV|.*_API_KEY", name)}
    box.env |= own | {"PATH": f"{box.env['PATH']}:{own['PATH']}", "CGO_ENABLED": "0", "PIP_NO_COMPILE": "0"}
    install, test, small, large = re.findall(r"^  (.*)", shell(f"chidorictl init -l {language}"), re.MULTILINE)
    shell(install)
    shell(test)

    assert '"refunded_cents": 2400' in shell(small)
    assert "over $50" in shell(f"{large} --id sofa", code=4)
    box.ctl("deny", "sofa")
    assert box.json("wait", "sofa")["output"]["refunded_cents"] == 0

    (agent,) = box.project.glob("agent.??")
    box.edit(agent.name, "short, kind", "long, stern")
    assert "{+long, stern+}" in shell(f"chidorictl replay {agent.name} kettle --runs-dir runs", code=3)

    # The CI job installs this wheel, and an installed chidorictl must have the templates too.
    with zipfile.ZipFile(
        box.project / (box.project / ".github/requirements.txt").read_text().splitlines()[-1]
    ) as wheel:
        packed = {re.sub(rf".*/templates/(common|{language})/", "", name) for name in wheel.namelist()}
    assert set(project.template(language)) - packed == {".github/requirements.txt"}
