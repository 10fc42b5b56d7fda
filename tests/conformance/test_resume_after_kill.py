"""Every scenario ends as it should after its agent is killed, its daemon is killed, or its lease is lost."""

import os
import signal
import time

import pytest

from chidori_proto.v1 import runs_pb2 as pb
from conformance.harness import Harness
from conformance.scenario import SCENARIOS, Scenario, available_sdks, each_scenario, each_sdk, scenarios_of
from support.box import kill, until

SHORT_LEASE_S = 5


def held_at_one_gate(harness, sdk, scenario, *kinds):
    """Return a run with one closed gate, and that gate. `kinds` are the prefixes to look for, best first."""
    run = harness.new_run(sdk, scenario.with_gates())
    gates = run.scenario.gates()
    closed = next(gate for kind in kinds for gate in gates if gate.startswith(kind))
    run.open(*(gate for gate in gates if gate != closed))
    return run, closed


@pytest.mark.slow
@each_scenario()
def test_it_is_killed_and_resumed_at_every_call(harness, sdk, scenario):
    run = harness.new_run(sdk, scenario.with_gates()).launch()
    killed_at = [[]]
    while held := run.advance():
        # The daemon gives up on an agent that keeps dying in one place.
        if (position := [(record.seq, record.state) for record in run.records()]) not in killed_at:
            killed_at.append(position)
            kill(run.process_at(next(iter(held))))
        run.open(*run.held())
    run.finish()
    assert killed_at[-1] == [(record.seq, record.state) for record in run.records()]
    assert run.state.epoch >= len(killed_at) > 2
    assert run.doubts == scenario.unsafe_tools()


@each_sdk()
@pytest.mark.slow
def test_every_scenario_outlives_the_daemon(harness, sdk):
    runs = [held_at_one_gate(harness, sdk, each, "tool", "step", "between") for each in scenarios_of(sdk)]
    for run, gate in runs:
        run.launch().reach(gate)
    harness.kill_daemon()
    try:
        for run, gate in runs:
            run.open(gate)
        # A tool ends while there is no daemon to tell.
        until(lambda: all(run.effects() for run, _ in runs if run.scenario.name == "bodies"))
    finally:
        harness.start_daemon()
    for run, _ in runs:
        assert run.finish().doubts == 0


@each_scenario()
@pytest.mark.slow
def test_an_agent_that_lost_its_lease_starts_nothing_and_commits_nothing(harness, sdk, scenario):
    run, gate = held_at_one_gate(harness, sdk, scenario, "between")
    owner = harness.box.spawn("/bin/sleep", 600)
    zombie = harness.spawn(sdk, run.attach(owner.pid))
    os.kill(run.reach(gate), signal.SIGSTOP)
    owner.kill()
    owner.wait()

    successor = harness.spawn(sdk, run.acquire(os.getpid()))
    until(lambda: run.held().get(gate) == successor.pid)
    run.open(gate)
    zombie.send_signal(signal.SIGCONT)
    assert run.finish().state.epoch == 2
    harness.box.finish(successor)
    zombie.communicate(timeout=30)
    assert zombie.returncode != 0
    run.assert_nothing_repeated()


@pytest.fixture
def short_lease_harness(new_box, tmp_path):
    harness = Harness(new_box(tmp_path), f"runs.lease_ttl_s = {SHORT_LEASE_S}")
    yield harness
    harness.close()


@pytest.mark.slow
def test_a_blocked_agent_keeps_its_lease_and_a_frozen_one_is_replaced(short_lease_harness):
    """This tests all SDKs at once, because most of its time is spent waiting."""
    (bodies,) = [each for each in SCENARIOS if each.name == "bodies"]
    gates = dict(held_at_one_gate(short_lease_harness, sdk, bodies, "between") for sdk in available_sdks())
    pids = [run.launch().reach(gate) for run, gate in gates.items()]
    time.sleep(SHORT_LEASE_S * 1.3)  # Only waiting can show that a lease does not expire.
    for run, pid in zip(gates, pids, strict=True):
        assert (run.state.status, run.state.epoch) == (pb.STATUS_RUNNING, 1), run.sdk
        os.kill(pid, signal.SIGSTOP)
    for run, gate in gates.items():
        until(lambda run=run: run.state.epoch == 2)
        run.open(gate)
        run.finish()


def charge(gate, **options):
    body = [{"op": "effect", "text": gate, "keyed": True}, {"op": "gate", "name": gate}]
    return {"op": "try", "do": [{"op": "tool", "name": "charge", "value": 20, "do": body, **options}]}


@each_sdk()
def test_an_interrupted_tool_is_retried_with_its_key_or_resolved_by_a_person(harness, sdk):
    program = [charge("safe", idempotent=True), charge("landed"), charge("lost")]
    run = harness.new_run(sdk, Scenario(program)).launch()
    for gate, resolution in {"safe": {}, "landed": {"result": b'"r-1"'}, "lost": {"fail": "it never arrived"}}.items():
        kill(run.reach(gate))
        run.open(gate)
        if resolution:
            run.until_in_doubt()
            harness.runs.Resolve(pb.ResolveRequest(run_id=run.id, seq=run.state.waits[0].seq, **resolution))
    run.advance()
    assert run.output() == [None, "r-1", {"error": "Rejected", "message": "it never arrived"}]
    gates, keys = zip(*map(str.split, run.effects()), strict=True)
    assert gates == ("safe", "safe", "landed", "lost")
    assert keys[0] == keys[1] and len(set(keys)) == 3
