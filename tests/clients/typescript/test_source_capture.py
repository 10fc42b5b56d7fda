"""The TypeScript SDK and `chidorictl` capture the same source, so either can resume a run that the other started."""

import shutil
import signal
import subprocess
import sys

import pytest

from chidori_common.capture import capture
from support import toolchains

SDK = toolchains.ROOT / "clients" / "typescript"

# Its first process dies after one step. It never calls `unused`, whose references only the scanners see.
AGENT = """
import { chidori, run } from "chidori-client";
const unused = () => { %s };
run(async () => {
  if ((await chidori.step("pid", () => process.pid)) === process.pid) process.kill(process.pid, "SIGKILL");
  return "resumed";
});
"""

# Each case has the code of `unused`, the other files that belong to the source, and those that do not. Except for key
# files, these sets are what `chidorictl` 0.1.0 captured. If one changes, so does the source of runs that it recorded.
CASES = {
    "a comment inside an import": ('import(/* webpackChunkName: "b" */ "./b.js")', {"b.ts": ""}, {}),
    "a query after the path": ('import("./b.mjs?fresh")', {"b.mjs": ""}, {}),
    "a folder named like node_modules": ('import("./own_node_modules/b")', {"own_node_modules/b.js": ""}, {}),
    "the imports of a .cts file": ('import("./b.cts")', {"b.cts": 'require("./c.js")'}, {"c.js": ""}),
    "a template known by its ending": ('const name = "b.j2"', {"b.j2": "{% include 'c.md' %}", "c.md": ""}, {}),
    "a template in a computed folder": ('join(folder, "b.j2")', {"x/y/b.j2": ""}, {"x/y/z/b.j2": ""}),
    "a template given to a helper": ('loadTemplate("b.md")', {"b.md": ""}, {}),
    "a template beside the entry": ('import("./x/b.js")', {"x/b.js": 'template("c.md")', "c.md": ""}, {}),
    "key files": (
        'import("./secrets.json"); import("./account.json"); import("./.aws/b.js")',
        {},
        {"secrets.json": "{}", "account.json": '{"k": "-----BEGIN PRIVATE KEY-----"}', ".aws/b.js": ""},
    ),
}


@pytest.mark.needs("node")
@pytest.mark.parametrize(("code", "taken", "left_out"), CASES.values(), ids=CASES)
def test_chidorictl_resumes_a_run_that_node_started(shared_box, tmp_path, code, taken, left_out):
    subprocess.run([SDK / "scripts/setup"], check=True)
    box = shared_box.with_project(tmp_path)
    box.env |= toolchains.environment("node")
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/chidori-client").symlink_to(SDK)
    box.write("chidori.toml", "")
    files = {"agent.mjs": AGENT % code} | taken
    for name, text in (files | left_out).items():
        box.write(f"app/{name}", text)
    assert set(capture(tmp_path / "app/agent.mjs", tmp_path).files) == {f"app/{name}" for name in files}

    run_id, node = tmp_path.name, shutil.which("node", path=box.env["PATH"])
    box.finish(box.spawn(node, "app/agent.mjs", "--id", run_id), -signal.SIGKILL)
    # This is refused if the files that it captures differ from those that the SDK sent.
    assert box.json("resume", run_id)["output"] == "resumed"


def test_the_javascript_copies_of_the_rules_are_up_to_date():
    subprocess.run([sys.executable, toolchains.ROOT / "scripts/generate-capture-rules", "--check"], check=True)
