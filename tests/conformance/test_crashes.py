"""Every scenario with its agent killed, its daemon killed, and its lease lost."""

import os
import signal
import time

import pytest

from chidori_proto.v1 import runs_pb2 as pb
from conformance.scenario import SCENARIOS, Scenario, available_sdks, each_scenario, each_sdk, scenarios_of
from conformance.stage import Stage
from support.box import kill, until

SHORT_LEASE_S = 2


def held_at_one_gate(stage, sdk, scenario, *kinds):
    """A play with one closed gate: the first of the first of these kinds that it has."""
    play = stage.play(sdk, scenario.with_gates())
    gates = play.scenario.gates()
    closed = next(gate for kind in kinds for gate in gates if gate.startswith(kind))
    play.open(*(gate for gate in gates if gate != closed))
    return play, closed


@each_scenario()
def test_it_is_killed_and_resumed_at_every_call(stage, sdk, scenario):
    play = stage.play(sdk, scenario.with_gates()).launch()
    killed_at = [[]]
    while held := play.advance():
        # The daemon gives up on an agent that keeps dying in one place.
        if (position := [(record.seq, record.state) for record in play.records()]) not in killed_at:
            killed_at.append(position)
            kill(play.process_at(next(iter(held))))
        play.open(*play.held())
    play.finish()
    assert killed_at[-1] == [(record.seq, record.state) for record in play.records()]
    assert play.run.epoch >= len(killed_at) > 2
    assert play.doubts == scenario.unsafe_tools()


@each_sdk()
def test_every_scenario_outlives_the_daemon(stage, sdk):
    plays = [held_at_one_gate(stage, sdk, each, "tool", "step", "between") for each in scenarios_of(sdk)]
    for play, gate in plays:
        play.launch().reach(gate)
    stage.kill_daemon()
    try:
        for play, gate in plays:
            play.open(gate)
        # A tool ends while there is no daemon to tell.
        until(lambda: all(play.effects() for play, _ in plays if play.scenario.name == "bodies"))
    finally:
        stage.start_daemon()
    for play, _ in plays:
        assert play.finish().doubts == 0


@each_scenario()
def test_an_agent_that_lost_its_lease_starts_nothing_and_commits_nothing(stage, sdk, scenario):
    play, gate = held_at_one_gate(stage, sdk, scenario, "between")
    owner = stage.box.spawn("/bin/sleep", 600)
    zombie = stage.spawn(sdk, play.attach(owner.pid))
    os.kill(play.reach(gate), signal.SIGSTOP)
    owner.kill()
    owner.wait()

    successor = stage.spawn(sdk, play.acquire(os.getpid()))
    until(lambda: play.held().get(gate) == successor.pid)
    play.open(gate)
    zombie.send_signal(signal.SIGCONT)
    assert play.finish().run.epoch == 2
    stage.box.finish(successor)
    zombie.communicate(timeout=30)
    assert zombie.returncode != 0
    play.assert_nothing_repeated()


@pytest.fixture
def hasty_stage(new_box, tmp_path):
    stage = Stage(new_box(tmp_path), f"runs.lease_ttl_s = {SHORT_LEASE_S}")
    yield stage
    stage.close()


def test_a_blocked_agent_keeps_its_lease_and_a_frozen_one_is_replaced(hasty_stage):
    """All SDKs at once, since it is mostly waiting."""
    (bodies,) = [each for each in SCENARIOS if each.name == "bodies"]
    gates = dict(held_at_one_gate(hasty_stage, sdk, bodies, "between") for sdk in available_sdks())
    pids = [play.launch().reach(gate) for play, gate in gates.items()]
    time.sleep(SHORT_LEASE_S * 1.5)  # That nothing happens can only be waited for.
    for play, pid in zip(gates, pids, strict=True):
        assert (play.run.status, play.run.epoch) == (pb.STATUS_RUNNING, 1), play.sdk
        os.kill(pid, signal.SIGSTOP)
    for play, gate in gates.items():
        until(lambda play=play: play.run.epoch == 2)
        play.open(gate)
        play.finish()


def charge(gate, **options):
    body = [{"op": "effect", "text": gate, "keyed": True}, {"op": "gate", "name": gate}]
    return {"op": "try", "do": [{"op": "tool", "name": "charge", "value": 20, "do": body, **options}]}


@each_sdk()
def test_an_interrupted_tool_is_retried_with_its_key_or_settled_by_a_person(stage, sdk):
    program = [charge("safe", idempotent=True), charge("landed"), charge("lost")]
    play = stage.play(sdk, Scenario(program)).launch()
    for gate, resolution in {"safe": {}, "landed": {"result": b'"r-1"'}, "lost": {"fail": "it never arrived"}}.items():
        kill(play.reach(gate))
        play.open(gate)
        if resolution:
            play.until_in_doubt()
            stage.runs.Resolve(pb.ResolveRequest(run_id=play.id, seq=play.run.waits[0].seq, **resolution))
    play.advance()
    assert play.output() == [None, "r-1", {"error": "Rejected", "message": "it never arrived"}]
    gates, keys = zip(*map(str.split, play.effects()), strict=True)
    assert gates == ("safe", "safe", "landed", "lost")
    assert keys[0] == keys[1] and len(set(keys)) == 3
