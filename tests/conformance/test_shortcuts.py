"""Prefetch and the early start of steps save round trips, and change nothing else. A wiretap shows them in use."""

import json
import os
from contextlib import closing

import pytest

from chidori_proto.v1 import runs_pb2 as pb
from conformance.scenario import Scenario, each_sdk
from conformance.wiretap import Wiretap
from support.box import until

LAST = {"is": "last"}


@pytest.fixture
def wiretap(harness, tmp_path_factory):
    with closing(Wiretap(tmp_path_factory.mktemp("tap") / "socket", harness.box.daemon.address)) as wiretap:
        yield wiretap


def step(name, *do, **options):
    return {"op": "step", "name": name, "do": list(do) or [{"op": "value", "value": name}], **options}


def chain(name, length=3):
    """Return steps that each have the result before as an argument, so that any wrong result is a divergence."""
    return [step(f"{name}-{index}", args=[LAST]) for index in range(length)]


def effect(text):
    return {"op": "effect", "text": text}


def gate(name):
    return {"op": "gate", "name": name}


def sleep(seconds):
    return {"op": "sleep", "seconds": seconds}


def name_of(call):
    return json.loads(call.args).get("name")


def mixed_program(sdk):
    """Return one call of every kind that prefetch must treat with care, each after enough steps to be in a batch."""
    large = step("large", {"op": "value", "value": "x" * 1_100_000})
    twins = [step("twin", {"op": "value", "value": key}, key=key) for key in "ab"]
    cases = [
        {"op": "all", "each": [[twin] for twin in twins]},
        {"op": "try", "do": twins},
        {"op": "try", "do": [step("fails", {"op": "fail", "message": "no stock"})]},
        {"op": "tool", "name": "pay", "value": 1, "do": [effect("paid"), step("nested")]},
        {"op": "call", "function": "log", "args": {"message": "halfway"}},
        {"op": "call", "function": "patched", "args": {"name": "new"}},
        {"op": "stream", "text": "one two three", "model": "echo"},
        {"op": "try", "do": [large, step("reads", args=[LAST])]},
        {"op": "timeout", "seconds": 3600, "do": [step("in time")]},
    ]
    if sdk != "go":
        cases += [
            {"op": "race", "each": [[sleep(0.05), step("slow")], [step("fast"), step("faster")]]},
            {"op": "try", "mentions": "", "do": [{"op": "timeout", "seconds": 0.01, "do": [sleep(3600)]}]},
        ]
    return [op for index, case in enumerate(cases) for op in (*chain(f"before-{index}"), case)]


@each_sdk()
@pytest.mark.slow
def test_a_resume_takes_prefetched_outcomes_through_broken_streams(harness, wiretap, sdk):
    program = [*chain("early", 12), gate("in-a-batch"), *chain("late", 40), *mixed_program(sdk), *chain("last")]
    run = harness.new_run(sdk, Scenario([*program, gate("end"), step("live", effect("live"))]))
    run.open("in-a-batch")
    owner = harness.box.spawn("/bin/sleep", 600)
    first = harness.spawn(sdk, run.attach(owner.pid))
    run.reach("end")
    for process in (first, owner):
        process.kill()
        process.wait()
    (run.folder / "open-in-a-batch").unlink()
    run.open("end")

    second = harness.spawn(sdk, run.acquire(os.getpid()), address=wiretap.address)
    run.reach("in-a-batch")
    wiretap.cut()
    wiretap.cut_before(lambda message: message.taken.count and len(wiretap.bodies("open")) == 2)
    run.open("in-a-batch")
    harness.box.finish(second)

    assert run.output()[-1] is None and run.effects() == ["paid", "live"]
    assert len(wiretap.bodies("open")) >= 3
    asked = {name_of(call) or "" for call in wiretap.bodies("call")}
    assert sum(name.startswith(("early", "late")) for name in asked) < 15
    functions = [record.function for record in run.records()]
    assert functions.count("log") == functions.count("patched") == 1


CHANGES = {
    "args": (lambda op: [op | {"args": ["other"]}], "changed_call"),
    "key": (lambda op: [op | {"key": "other"}], "changed_call"),
    "end": (lambda op: [], "missing_call"),
}


@each_sdk()
@pytest.mark.slow
def test_a_divergence_inside_a_prefetch_batch_is_named_at_its_own_record(harness, wiretap, sdk):
    program = [step("same", args=["recorded"]) for _ in range(20)]
    run = harness.new_run(sdk, Scenario(program)).launch()
    run.advance()
    seq = run.records()[12].seq
    for changed, (change, kind) in CHANGES.items():
        wiretap.sent.clear()
        wiretap.received.clear()
        run.write([*program[:12], *change(program[12])])
        token = harness.runs.Acquire(pb.AcquireRequest(run_id=run.id, replay=True)).token
        harness.spawn(sdk, token, address=wiretap.address).communicate(timeout=90)

        found = wiretap.bodies("closed")[0].divergence
        assert (found.kind, found.seq) == (kind, seq), changed
        assert changed != "args" or (found.recorded, found.issued) == ('"recorded"', '"other"')
        assert seq in [entry.seq for entry in wiretap.bodies("stretch")[-1].entries]
        assert len(wiretap.bodies("call")) < 6


@each_sdk()
@pytest.mark.slow
def test_an_attached_runs_step_starts_early_and_runs_once_but_not_during_a_pause(harness, wiretap, sdk):
    steps = [step("resent", effect("resent"), gate("inside")), step("held", effect("held")), step("free")]
    tool = {"op": "tool", "name": "tool", "value": 1, "do": []}
    run = harness.new_run(sdk, Scenario([sleep(0), *steps, step("retried", retry={"attempts": 2, "backoff": 0}), tool]))
    wiretap.cut_before(lambda message: message.HasField("completion"))
    agent = harness.spawn_attached(sdk, run, address=wiretap.address)
    until(run.held)
    harness.runs.Pause(pb.PauseRequest(run_id=run.id))
    run.open("inside")
    until(lambda: "held" in map(name_of, wiretap.bodies("call")))
    assert run.effects() == ["resent"]
    harness.runs.Resume(pb.ResumeRequest(run_id=run.id))
    harness.box.finish(agent)

    assert run.output() == [None, None, None, "free", "retried", None]
    assert run.effects() == ["resent", "held"]
    assert len(wiretap.bodies("open")) >= 2
    assert {name_of(call) for call in wiretap.bodies("call") if call.started} == {"resent", "free"}
