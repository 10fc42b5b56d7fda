"""One run can have branches in three languages."""

import pytest

from conformance.harness import install
from conformance.scenario import SDKS

PARENT = """
    async def main(entries):
        await chidori.workspace.write("anchor.txt", "shared")
        variants = [{"label": sdk, "source": entries[sdk], "input": {"program": program(sdk)}} for sdk in entries]
        return {each.label: each.output or each.error for each in await chidori.branch(variants, concurrency=3)}

    def program(sdk):
        return [
            {"op": "call", "function": "workspace.read", "args": {"path": "anchor.txt"}},
            {"op": "prompt", "text": {"is": "last"}, "model": "echo"},
            {"op": "step", "name": "sign", "do": [{"op": "value", "value": sdk}]},
        ]
"""


@pytest.mark.needs("node", "go")
@pytest.mark.timeout(300)
@pytest.mark.slow
def test_a_python_agent_branches_into_every_language(box):
    entries = {sdk: str(install(sdk, box.project).relative_to(box.project)) for sdk in SDKS}
    outputs = {sdk: ["shared", "shared", sdk] for sdk in SDKS}
    box.agent(PARENT)
    inputs = [word for sdk, entry in entries.items() for word in ("-i", f"{sdk}={entry}")]
    assert box.json("run", "agent.py", "--id", "r", *inputs)["output"] == outputs

    branches = box.lines("branches", "r")
    assert [(each["label"], each["output"], each["calls"]) for each in branches] == [
        (sdk, output, 3) for sdk, output in outputs.items()
    ]
    assert [each["label"] for each in box.lines("history", "r") if each["event"] == "branch_fork"] == list(SDKS)
    for branch in branches:
        assert box.json("show", branch["branch_id"])["isolation"]
        blamed = box.json("history", "r", "--blame", branch["seqs"]["start"])
        assert blamed["path"].startswith(f"{branch['label']}/") and blamed["line"]

    box.ctl("export", "r", "--fixture", "runs")
    assert box.json("verify", "agent.py", "r", "--runs-dir", "runs")["status"] == "passed"

    for sdk, entry in entries.items():
        original = (box.project / entry).read_text()
        box.write(entry, f"{original}\n{'#' if sdk == 'python' else '//'} edited\n")
        assert entry in box.error("verify", "agent.py", "r", "--runs-dir", "runs")
        rerun = box.json("branch-rerun", "r", sdk, "--source", entry)
        assert rerun["output"] == outputs[sdk] and rerun["isolation"]
        diff = box.ctl("history", "r", "--diff", rerun["source_commit"]).stdout
        assert entry in diff and " edited" in diff
        box.write(entry, original)
