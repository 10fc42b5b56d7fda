"""Fanning out into branches, and working with them afterwards."""

import json
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chidori_journal.model.ranges import reserve
from chidori_proto.v1 import branch_pb2, common_pb2, host_call_pb2, runs_pb2
from chidori_proto.v1.branch_pb2_grpc import BranchStub
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub
from support.box import kill, kill_tree, until

PARENT = """
    async def main(input):
        await chidori.workspace.write("anchor", "shared")
        outcomes = await chidori.branch(input["variants"], concurrency=input.get("concurrency", 1))
        return {"outcomes": outcomes, "anchor": await chidori.workspace.read("anchor")}
"""
STRATEGY = """
    async def main(input):
        name = input["name"]
        await chidori.step("start", effect, f"start {name}")
        anchor = await chidori.workspace.read("anchor")
        await chidori.workspace.write("anchor", name)
        if input.get("hold"):
            await chidori.step("hold", gate, name)
        if input.get("ask"):
            name = await chidori.input("Name?")
        if input.get("fail"):
            raise ValueError("no good")
        await chidori.step("end", effect, f"end {name}")
        return await chidori.prompt(f"{anchor} {name}")
"""


def start(box, concurrency=1, **variants):
    box.agent(PARENT)
    box.agent(STRATEGY, "strategy.py")
    given = [{"label": name, "source": "strategy.py", "input": {"name": name, **how}} for name, how in variants.items()]
    box.start("--model", "echo", "-i", json.dumps({"variants": given, "concurrency": concurrency}))


def outcomes(box, key):
    return [outcome[key] for outcome in box.json("wait", "r")["output"]["outcomes"]]


def statuses(box):
    return [branch["status"] for branch in box.lines("branches", "r")]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 50_000), st.integers(1, 16), st.integers(1, 20_000)), max_size=12))
def test_ranges_never_overlap_each_other_or_the_parents_seqs(forks):
    counter, spans = 0, []
    for calls, count, width in forks:
        spans.append((counter + 1, (counter := counter + calls + 1) + 1))
        reserved = reserve(counter, count=count, width=width)
        assert [len(each) for each in reserved] == [width] * count
        spans += [(each.start, each.stop) for each in reserved]
        counter = reserved[-1].stop - 1
    assert all(before[1] <= after[0] for before, after in pairwise(spans))


def test_branches_start_from_the_anchor_and_come_back_in_variant_order(box):
    start(box, 2, slow={"hold": True}, quick={}, asks={"ask": True}, breaks={"fail": True})
    until(lambda: statuses(box) == ["running", "completed", "paused", "failed"])
    box.open("slow")
    run = box.json("wait", "r")
    slow, quick, asks, breaks = run["output"]["outcomes"]
    assert (slow["output"], quick["output"], run["output"]["anchor"]) == ("shared slow", "shared quick", "shared")
    assert (asks["pending_prompt"], breaks["error"]) == ("Name?", "ValueError: no good")
    assert quick["branch_id"] == "r-op2-branch-1"
    assert box.effects().index("end quick") < box.effects().index("start asks")  # two at a time

    records = box.lines("trace", "r")
    assert [each["seq"] for each in records if each.get("child_id") == quick["branch_id"]] == [*range(50_001, 50_006)]
    assert {each["parent_seq"] for each in records if "child_id" in each} == {2}
    assert (records[-1]["seq"], run["calls"], run["token_usage"]["output_tokens"]) == (80_001, len(records), 4)
    assert [each["run_id"] for each in box.lines("ls")] == ["r"]

    assert box.json("branch-resume", "r", "asks", "--value", "late")["output"] == "shared late"
    assert outcomes(box, "status") == ["completed", "completed", "paused", "failed"]


def test_a_kill_in_mid_fan_out_keeps_finished_branches_and_resumes_the_others(box):
    start(box, a={}, b={"hold": True}, c={})
    box.reach("b")
    agents = [box.agent_pid(), box.agent_pid("r-op2-branch-1")]
    kill(box.daemon.pid)
    for pid in agents:
        kill_tree(pid)
    box.open("b")
    assert outcomes(box, "output") == ["shared a", "shared b", "shared c"]
    assert box.effects() == [f"{moment} {name}" for name in "abc" for moment in ("start", "end")]


def test_two_concurrent_calls_get_ranges_of_their_own_and_a_replay_starts_no_branch(box):
    box.agent("async def main(input):\n    effect('ran')\n    return await chidori.step('same', str, input)", "s.py")
    box.agent("""
        async def main():
            calls = (chidori.branch([{"source": "s.py", "input": each} for each in pair]) for pair in ("ab", "cd"))
            found = await asyncio.gather(*calls)
            await chidori.input("Go?")
            return [outcome.output for outcomes in found for outcome in outcomes]
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    (box.project / "s.py").unlink()
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == list("abcd")
    assert [branch["seqs"]["start"] for branch in box.lines("branches", "r")] == [20_001, 30_001, 60_001, 70_001]
    assert len(box.effects()) == 4
    assert "give the id" in box.error("branch-rerun", "r", "branch-0")


def test_a_branch_that_outgrows_its_range_fails_the_call_and_corrupts_nothing(box):
    box.configure("limits.branch_width = 3")
    box.agent("async def main(calls):\n    return [await chidori.uuid() for _ in range(calls)]", "s.py")
    box.agent("""
        async def main():
            try:
                await chidori.branch([{"source": "s.py", "input": calls} for calls in (3, 4, 1)])
            except RangeExceeded as error:
                return await chidori.step("after", str, str(error))
    """)
    assert "limits.branch_width" in box.json("run", "agent.py", "--id", "r")["output"]
    assert statuses(box) == ["completed", "failed", "cancelled"]
    assert [record["seq"] for record in box.lines("trace", "r")] == [1, *range(10, 16), 19]


def test_a_bad_variant_costs_nothing_and_a_nested_branch_fails_alone(box):
    box.agent("async def main():\n    effect('ran')", "good.py")
    box.agent("async def main():\n    await chidori.branch([{'source': 'good.py'}])", "nests.py")
    box.write("broken.py", "def (")
    box.agent("""
        async def main():
            errors = []
            for bad in ({"source": "typo.py"}, {"source": "broken.py"}, {"source": "../x.py"}, {"sorce": "good.py"}):
                try:
                    await chidori.branch([{"source": "good.py"}, bad])
                except InvalidCall as error:
                    errors.append(str(error))
            return [errors, await chidori.branch([{"source": "nests.py"}, {"source": "good.py"}])]
    """)
    errors, (nests, good) = box.json("run", "agent.py", "--id", "r")["output"]
    for error, cause in zip(errors, ("is missing", "broken.py:1", "outside", "needs a source"), strict=True):
        assert cause in error
    assert "cannot branch again" in nests["error"] and good["status"] == "completed"
    assert (box.effects(), len(box.lines("trace", "r"))) == (["ran"], 1)


def test_a_rerun_starts_from_the_same_anchor_and_changes_nothing_that_was(box):
    start(box, a={})
    before = box.json("wait", "r"), box.lines("trace", "r")
    assert "unchanged" in box.error("branch-edit", "r", "a", env={"EDITOR": "false"})
    box.ctl("branch-edit", "r", "a", env={"EDITOR": "sed -i 's/{anchor} {name}/{anchor} edited/'"})
    assert box.json("branch-rerun", "r", "a")["output"] == "shared edited"
    box.agent("async def main(input):\n    return input", "other.py")
    assert box.json("branch-rerun", "r", "0", "--source", "other.py")["output"] == {"name": "a"}
    outputs = [attempt["output"] for attempt in box.json("branches", "r")["attempts"]]
    assert outputs == ["shared a", "shared edited", {"name": "a"}]
    assert (box.json("wait", "r"), box.lines("trace", "r")) == before
    assert "edited" not in (box.project / "strategy.py").read_text()


def test_cancelling_the_parent_stops_its_branches(box):
    start(box, a={"hold": True}, b={})
    box.reach_in_step("a")
    box.ctl("cancel", "r")
    assert statuses(box) == ["cancelled", "cancelled"]


def test_a_remote_agent_sends_the_files_through_the_branch_service(attached):
    code = b"from chidori_client import run\nrun(lambda input: input * 2)"
    started = attached.runs.Start(runs_pb2.StartRequest(id=attached.id, attach=runs_pb2.Owner(host="elsewhere")))
    variant = branch_pb2.Variant(
        source="s.py", input=b"21", files=common_pb2.Source(entry="s.py", files={"s.py": code})
    )
    with attached.box.channel() as channel:
        assert HostCallStub(channel).Open(host_call_pb2.OpenRequest(token=started.token)).send_sources
        answer = BranchStub(channel).FanOut(branch_pb2.FanOutRequest(token=started.token, variants=[variant]))
    assert [(each.label, each.status, each.output) for each in answer.outcomes] == [("branch-0", "completed", b"42")]


@pytest.mark.slow
def test_sixteen_branches_over_100_mb_add_under_2_mb(box):
    (box.project / "big").mkdir()
    for number in range(100):
        (box.project / f"big/{number}").write_bytes(random.Random(number).randbytes(10**6))
    box.agent(
        "async def main(k):\n    await chidori.workspace.write('0', str(len(await chidori.workspace.read(k))))", "s.py"
    )
    box.agent("""
        async def main():
            await chidori.input("Go?")
            await chidori.branch([{"source": "s.py", "input": str(k)} for k in range(16)], concurrency=3)
    """)
    box.ctl("run", "agent.py", "--id", "r", "--workspace", "big", code=4)
    before = box.json("daemon", "status")["store_bytes"]
    box.ctl("answer", "r", "yes")
    box.ctl("wait", "r")
    assert before > 10**8 and box.json("daemon", "status")["store_bytes"] - before < 2 * 10**6
    assert box.ctl("files", "r-op2-branch-15", "0").stdout == "1000000"


def test_an_edited_copy_has_its_own_prompts_and_captures_what_it_newly_imports(box):
    box.write("chidori.toml", 'include = ["*.md"]')
    box.write("p.md", "recorded")
    box.agent("async def main():\n    return [open('p.md').read(), await chidori.input('Go?')]", "s.py")
    box.agent("async def main():\n    await chidori.branch([{'label': 'x', 'source': 's.py'}])")
    box.ctl("run", "agent.py", "--id", "r")
    box.write("p.md", "deployed since")
    box.write("extra.py", "")
    editor = box.write("editor.sh", 'sed -i "1i import extra" "$1"; printf edited > "${1%s.py}p.md"')
    box.ctl("branch-edit", "r", "x", env={"EDITOR": f"sh {editor}"})
    rerun = box.json("branch-rerun", "r", "x", code=4)
    assert "extra.py" in box.json("history", "r", "--show", rerun["source_commit"])["files"]
    assert box.json("branch-resume", "r", "x", "--value", "b")["output"] == ["edited", "b"]
    assert box.json("answer", "r-op1-branch-0", "a")["run_id"] == "r-op1-branch-0"
    assert box.json("wait", "r-op1-branch-0")["output"] == ["recorded", "a"]
