"""Concurrent agents, crashed at every position of their journal."""

import asyncio
import os
import random

import orjson
import pytest

from chidori_journal.replay.cursor import Cursor
from chidori_journal.storage.memory import MemoryStore
from chidorid.runs.journal import RunJournal
from simulation import programs
from simulation.clock import VirtualLoop, WallClock
from simulation.world import World
from support.implementations import STORES, open_store

SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", "2")))
FAULTS = ["agent", "daemon", "daemon after the sync", "both", "connection"]


@pytest.fixture(params=STORES)
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr("chidorid.clock.time", WallClock)
    store = open_store(request, tmp_path / "store")
    yield store
    store.close()


def simulate(store, seed, faults):
    """Play one run to its end, check the promises, and return the length of its journal."""

    async def play():
        program = programs.generate(random.Random(seed), flaky=seed % 2)
        world = World(store, seed, program, faults)
        output = await world.play()
        for view in world.views:
            assert view == output[: len(view)], "a process saw something other than what the last one saw"
        if set(faults.values()) <= {"agent", "connection"} and not seed % 2:
            assert set(world.outside.requests.values()) <= {1}, "a reply was paid for twice"
        length, effects = world.position, (world.outside.charges.total(), world.outside.requests.total())
        closed = await world.replay()
        assert not isinstance(closed, Exception), closed
        assert orjson.loads(closed.output) == output
        assert (world.position, (world.outside.charges.total(), world.outside.requests.total())) == (length, effects)
        assert not world.outside.broken, world.outside.broken
        return length

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        try:
            return runner.run(play())
        except AssertionError as error:
            error.add_note(f"simulate(store, {seed}, {faults})")
            raise


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_promises_hold_with_a_crash_at_every_position(store, seed, fault, capsys):
    if isinstance(store, MemoryStore):  # In the same time, other agents find more than the same ones on another store.
        seed += len(SEEDS)
    for position in range(1, simulate(store, seed, {}) + 1):
        simulate(store, seed, {position: fault})
    assert "internal error" not in capsys.readouterr().out


# The last seed retries a run whose step dropped children that it had set aside, which few others reach.
@pytest.mark.parametrize("seed", [*range(1000, 1000 + 30 * len(SEEDS)), 51335])
def test_the_promises_hold_when_crashes_pile_up(store, seed, capsys):
    rng = random.Random(seed)
    rate = rng.choice([0.02, 0.05, 0.15])
    simulate(store, seed, {position: rng.choice(FAULTS) for position in range(1, 200) if rng.random() < rate})
    assert "internal error" not in capsys.readouterr().out


def answer_before_the_commit(monkeypatch):
    def at_once(self, callback):
        asyncio.get_running_loop().call_soon(callback)

    monkeypatch.setattr(RunJournal, "after_commit", at_once)


def release_in_seq_order(monkeypatch):
    release = Cursor._release

    def sorted_release(self, scope):
        scope.outcomes = type(scope.outcomes)(sorted(scope.outcomes, key=lambda record: record.seq))
        release(self, scope)

    monkeypatch.setattr(Cursor, "_release", sorted_release)


def take_every_tool_for_safe(monkeypatch):
    monkeypatch.setattr("chidorid.effects.agent_functions.Tool.is_unsafe", lambda self, args, idempotent: False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (answer_before_the_commit, "on disk"),
        (release_in_seq_order, "diverged|saw something other"),
        (take_every_tool_for_safe, "charged twice"),
    ],
)
def test_the_simulation_notices_a_broken_rule(store, monkeypatch, sabotage, complaint):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(0, 40, 2):
            for position in range(1, 60, 2):
                simulate(store, seed, {position: "agent"})
