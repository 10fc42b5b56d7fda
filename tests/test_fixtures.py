"""Exporting runs, verifying and replaying code against them, and importing them."""

import asyncio
import gzip
import random
import shutil
import tarfile

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chidori_client import chidori, recordings
from chidori_journal.fixtures.sharing import Expander, Sharer
from chidori_journal.replay.divergence import first_difference
from support.box import Box
from support.original import original_run, pack
from support.provider import says

AGENT = """
    import json, pathlib
    import words

    @chidori.tool
    def publish(text):
        effect("published")

    async def main(input):
        # Read outside a step, so that a test can change what the agent does without changing its source.
        twist = pathlib.Path("twist").read_text() if os.path.exists("twist") else ""
        try:
            draft = await chidori.prompt(f"{words.VERB} {input['topic']}" + " twice" * (twist == "call"))
            if twist != "missing":
                await publish(draft)
            if twist == "extra":
                await chidori.uuid()
        except Exception:
            draft = "swallowed"
        if twist == "exit":
            os._exit(7)
        output = {"draft": draft, "id": chidori.run_id, "n": 1.0 if twist == "form" else 1}
        return output | {"draft": "other"} if twist == "output" else output
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    box = Box(tmp_path_factory.mktemp("recorded"))
    box.write("words.py", "VERB = 'Describe'\n")
    box.agent(AGENT)
    box.ctl("run", "agent.py", "--id", "first", "--model", "echo", "-i", "topic=tides")
    for folder in ("runs", "again"):
        box.ctl("export", "first", "--fixture", folder)
    box.close()
    (box.project / "effects").unlink()
    return box.project


@pytest.fixture
def checkout(box, recorded):
    shutil.copytree(recorded, box.project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return box


VERIFY = ("verify", "agent.py", "first", "--runs-dir", "runs")
REPLAY = ("replay", *VERIFY[1:])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_fixture_is_the_same_twice_and_verifies_without_touching_anything(checkout, provider):
    assert contents(checkout.project / "runs") == contents(checkout.project / "again")
    for path in [*checkout.project.glob("*.py"), *checkout.project.glob("runs/first/*")]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    before = contents(checkout.project)
    parallel = [checkout.spawn("chidorictl", *VERIFY, env=provider.env) for _ in range(3)]
    assert {checkout.finish(each).stdout for each in parallel} == {"first verified: 2 calls, none live\n"}
    assert (contents(checkout.project), contents(checkout.home), provider.requests) == (before, {}, [])


@pytest.mark.parametrize(
    ("twist", "kind", "diff"),
    [
        ("call", "changed_call", "Describe [-tides-]{+tides twice+}"),
        ("missing", "missing_call", ""),
        ("extra", "extra_call", ""),
        ("output", "changed_output", "[-Describe tides-]{+other+}"),
        ("form", "changed_output", "1.0"),
    ],
)
def test_each_kind_of_divergence_exits_with_3_even_if_the_agent_catches_it(checkout, twist, kind, diff):
    checkout.write("twist", twist)
    found = checkout.json(*VERIFY, code=3)["divergence"]
    assert found["kind"] == kind and diff in found["diff"] and not checkout.effects()


def test_verify_refuses_changed_source_and_replay_lets_a_refactor_pass(checkout):
    checkout.edit("words.py", "'Describe'", "'Desc' + 'ribe'")
    assert "source has changed since run first was recorded: words.py" in checkout.error(*VERIFY)
    checkout.ctl(*REPLAY)
    checkout.edit("words.py", "'Desc' + 'ribe'", "'Explain'")
    said = checkout.ctl(*REPLAY, code=3).stderr
    assert all(
        part in said for part in ("seq 1", "agent.py:16", "messages[0].content", "[-Describe-]{+Explain+} tides")
    )


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("records.jsonl", lambda data: data[:-20], "records.jsonl:2: not JSON"),
        ("records.jsonl", lambda data: data.partition(b"\n")[0], "the manifest counts 2"),
        ("manifest.json", lambda data: data.replace(b'"format": 2', b'"format": 99'), "upgrade it"),
        ("../../twist", lambda data: b"exit", "exited with code 7"),
    ],
    ids=["cut", "short", "newer", "crash"],
)
def test_anything_else_exits_with_1_and_says_what(checkout, name, damage, message):
    path = checkout.project / "runs/first" / name
    path.touch()
    path.write_bytes(damage(path.read_bytes()))
    assert message in checkout.ctl(*VERIFY, code=1).stderr


def test_unfinished_runs_export_once_they_hold_no_lease_and_show_what_a_deploy_would_break(box):
    box.agent("""
        async def main(input):
            await chidori.step("hold", gate, "hold")
            await chidori.step("kind", str, {"a": "same", "b": "old"}[input])
            await chidori.input("Go?")
    """)
    box.start("-i", '"a"')
    box.reach("hold")
    assert "still leased" in box.error("export", "r", "--fixture", "runs")
    box.open("hold")
    box.ctl("run", "agent.py", "--id", "other", "-i", '"b"', code=4)
    box.ctl("wait", "r", code=4)
    box.ctl("export", "r", "--fixture", "runs")
    assert "was paused" in box.error("verify", "agent.py", "r", "--runs-dir", "runs")
    box.ctl("replay", "agent.py", "r", "--runs-dir", "runs")
    box.edit("agent.py", '"old"', '"new"')
    tried = box.lines("replay", "agent.py", "--unfinished", code=3)
    assert {each["run_id"]: each["status"] for each in tried} == {"r": "passed", "other": "diverged"}
    assert box.json("show", "other")["status"] == "paused"


def round_trip(attached, folder):
    """Export the run, and make the test's run a copy that was imported from that."""
    original = attached.records()
    recordings.export(attached.runs, attached.id, folder)
    attached.id = recordings.store(attached.runs, recordings.read(folder), f"{attached.id}-copy").run.id
    keys = ("seq", "parent_seq", "function", "args", "result", "error", "state", "token_usage")
    assert [list(map(each.get, keys)) for each in attached.records()] == [
        list(map(each.get, keys)) for each in original
    ]


def test_races_cancels_streams_and_odd_values_survive_a_fixture(attached, tmp_path):
    async def after(seconds, value):
        await asyncio.sleep(seconds)
        return [value, await chidori.uuid()]

    async def main():
        order = []

        async def racer(seconds, value):
            order.append(await chidori.step("race", after, seconds, value))

        await asyncio.gather(racer(0.1, {"$from": [1], "n": [2**53 + 1, -0.0, 1.0]}), racer(0, bytes(range(256))))
        async with chidori.timeout(60):
            return [
                order,
                [delta.text async for delta in chidori.stream("a b c", model="echo")],
                chidori.random.random(),
            ]

    output = attached.run(main)
    round_trip(attached, tmp_path / "run")
    assert repr(attached.replay(main)) == repr(output)


@pytest.mark.parametrize("as_text", [False, True])
def test_a_long_conversation_takes_at_most_three_times_its_distinct_content(attached, provider, tmp_path, as_text):
    turns = [random.Random(turn).randbytes(500).hex() for turn in range(400)]
    provider.will(*map(says, turns[1::2]))

    async def main():
        messages = []
        for question in turns[::2]:
            messages.append({"role": "user", "content": question})
            lines = (str(message["content"]) for message in messages[-41:])
            transcript = "\n".join([f"Turn {len(messages)}", *lines, "Answer:"])
            messages.append((await chidori.respond(transcript if as_text else messages, model="m")).message)

    attached.run(main)
    recordings.export(attached.runs, attached.id, tmp_path / "run")
    assert sum(map(len, contents(tmp_path / "run").values())) < 3 * sum(map(len, turns))
    attached.id = recordings.store(attached.runs, recordings.read(tmp_path / "run"), f"{attached.id}-copy").run.id
    attached.replay(main)


LONG = st.lists(st.sampled_from(["a" * 150, "b" * 150, "é"]), max_size=4).map("".join)
SHAREABLE = st.recursive(
    LONG | st.sampled_from([1, 1.0, True]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["k", "$from", "$$from"]), inner),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(SHAREABLE, max_size=6))
def test_shared_values_expand_to_exactly_what_they_were(values):
    sharer, expander = Sharer(), Expander(value_bytes=10**6, total_bytes=10**7)
    for seq, value in enumerate(values):
        written = orjson.dumps({"seq": seq, "args": sharer.shrink(value, (seq, "args"))})
        assert repr(expander.expand(orjson.loads(written))["args"]) == repr(value)


def test_references_cannot_expand_past_the_limit():
    expander = Expander(value_bytes=10**5, total_bytes=10**9)
    expander.expand({"seq": 0, "args": ["x" * 100]})
    with pytest.raises(ValueError, match="past the limit"):
        for seq in range(1, 40):
            expander.expand({"seq": seq, "args": [{"$from": [seq - 1, "args"], "then": []}] * 10})


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [
        ("at 2026-01-05T10:00:00", "at 2026-01-06T11:30:00", "chidori.now()"),
        ("id 0b9c7f1e-5f0a-4c1b-9d7e-2f3a4b5c6d7e", "id 7e6d5c4b-3a2f-4e7d-9b1c-4a0f5e1f7c9b", "chidori.uuid()"),
        ("cats", "dogs", ""),
    ],
)
def test_a_diff_shows_just_the_changed_words_of_a_huge_prompt_and_what_they_look_like(old, new, hint):
    filler = " ".join(map(str, range(80_000)))
    found = first_difference(
        *(orjson.dumps(f"{filler} {a} {filler} {b} end") for a, b in ((old, "x"), (new, "y"))), "p"
    )
    first, second = found.diff.split("\n")
    assert f"[-{old.split()[-1]}-]{{+{new.split()[-1]}+}}" in first and second.endswith("79999 [-x-]{+y+} end")
    assert len(found.diff) < 300 and hint in found.hint and bool(hint) == bool(found.hint)
    assert "another model" in first_difference(b'{"model": "a"}', b'{"model": "b"}', "args").hint


def test_a_run_of_the_original_chidori_imports_from_an_archive(box):
    pack(box.project / "old.chidori-run.tar.gz", {f"old/{name}": text for name, text in original_run().items()})
    assert box.ctl("import", "old.chidori-run.tar.gz").stdout == "old\n"
    assert [(each["seq"], each.get("parent_seq")) for each in box.lines("trace", "old")] == [
        (1, None),
        (10_001, 1),
        (10_002, None),
    ]
    assert "prompt Hi" in box.ctl("trace", "old").stdout
    stats, branch = box.json("stats"), box.json("branches", "old")
    assert (stats["calls"], stats["token_usage"]["input_tokens"], stats["cost_usd"]) == (3, 7, None)
    assert (branch["label"], branch["output"], branch["calls"]) == ("plain", 42, 1)
    assert "--id" in box.error("import", "old.chidori-run.tar.gz")

    pack(box.project / "escapes.tar.gz", {"../evil.json": "{}"})
    assert "outside the archive" in box.error("import", "escapes.tar.gz")
    header = tarfile.TarInfo("big.json")
    header.size = 2**31
    (box.project / "huge.tar.gz").write_bytes(gzip.compress(header.tobuf()))
    assert "limit of 1 GiB" in box.error("import", "huge.tar.gz")


SUITE = """
    import os, sys
    from chidori_client import chidori

    async def main(input):
        return [await chidori.prompt(os.environ["WORD"] + input), await chidori.input("Go?")]

    def test_agent(chidori_replay):
        assert chidori_replay(main, "!", model="echo", answers=["yes"]) == ["one!", "yes"]

    def test_blocking_agent(chidori_replay):
        from chidori_client.sync import chidori
        assert chidori_replay(lambda: chidori.step("add", sum, [1, 2])) == 3
"""


def test_the_pytest_plugin_records_replays_and_costs_other_suites_nothing(box):
    def suite(*flags, word="one", code=0):
        return box.finish(box.spawn("python", "-m", "pytest", "-q", *flags, env={"WORD": word}), code).stdout

    box.write("test_plain.py", "import sys\ndef test(): assert not {'grpc', 'orjson'} & set(sys.modules)")
    suite("test_plain.py")
    box.write("test_it.py", SUITE)
    assert "there is no recording" in suite("test_it.py", code=1)
    suite("test_it.py", "--chidori-record")
    assert (box.project / "recordings/test_it/test_agent/records.jsonl").exists()
    suite("test_it.py")
    assert "[-one!-]{+two!+}" in suite("test_it.py", word="two", code=1)
    assert contents(box.home) == {}
