"""The rules by which a queue chooses the next run. They do no I/O, so they are called directly."""

import random
from dataclasses import replace
from itertools import count

from chidori_common.quantities import parse_budget, parse_rate
from chidorid.capacity import concurrency_for
from chidorid.runs.gating.rolling import RollingTotal
from chidorid.scheduling.queues.entries import Entry, Stage
from chidorid.scheduling.queues.queue import Park, Queue


class Driver:
    """Does to a queue what the dispatcher would."""

    def __init__(self, concurrency, **limits):
        self.queue = Queue(concurrency=concurrency, **limits)
        self.served_agents = set()
        self._numbers = count(1)
        self._entries = {}

    def add(self, run_id, key="", *, parent="", **fields):
        number = next(self._numbers)
        facts = {"is_new": not parent, "is_awaited": bool(parent), "needs_key": bool(key) and not parent} | fields
        self._put(Entry(run_id, number, Stage.WAITING, key=key, since_ms=number, parent_id=parent, **facts))

    def set(self, run_id, stage):
        self._put(replace(self._entries[run_id], stage=stage))

    def finish(self, run_id):
        self.queue.remove(run_id)
        return self.dispatch()

    def dispatch(self):
        """Return the ids of the runs that start, and `-id` for each that is parked."""
        done = []
        while action := self.queue.next(lambda target: target[0] in self.served_agents):
            entry = action.entry
            if isinstance(action, Park):
                self.set(entry.id, Stage.RESTING)
                done.append(f"-{entry.id}")
            else:
                key = {"needs_key": False, "holds_key": entry.counts_for_key}
                self._put(replace(entry, stage=Stage.WORKING, is_new=False, **key))
                done.append(entry.id)
        return done

    def drain(self):
        """Finish each run as soon as it has started, and return the order in which they did."""
        order = self.dispatch()
        for run_id in order:
            order += self.finish(run_id)
        return order

    def _put(self, entry):
        self._entries[entry.id] = entry
        self.queue.put(entry)


def test_a_key_with_1000_runs_delays_a_key_with_one_by_one_turn():
    driver = Driver(1)
    for number in range(1000):
        driver.add(f"a{number}", "a")
    assert driver.dispatch() == ["a0"]
    driver.add("b", "b")
    assert driver.finish("a0") + driver.finish("a1") + driver.finish("b") == ["a1", "b", "a2"]


def test_priority_comes_first_then_keys_in_turn_then_runs_that_have_begun_then_age():
    driver = Driver(1)
    driver.add("low", "c", priority=-1)
    driver.add("a1", "a")
    driver.add("a2", "a")
    driver.add("woken", "a", is_new=False, needs_key=False, holds_key=True)
    driver.add("b1", "b")
    driver.add("b2", "b")
    driver.add("high", "b", priority=5)
    assert driver.drain() == ["high", "woken", "b1", "a1", "b2", "a2", "low"]


def test_a_parked_run_gives_up_its_slot_and_keeps_its_key():
    driver = Driver(1, per_key=1)
    for run_id in ("a1", "a2", "b1"):
        driver.add(run_id, run_id[0])
    assert driver.dispatch() == ["a1"]
    driver.set("a1", Stage.RESTING)
    assert driver.dispatch() == ["b1"]
    assert driver.finish("b1") == []
    driver.set("a1", Stage.WAITING)
    assert driver.dispatch() == ["a1"]
    assert driver.finish("a1") == ["a2"]


def test_a_key_over_its_rate_holds_up_no_other_and_is_not_asked_about_again_until_its_time():
    over, asked = {"a"}, []
    driver = Driver(5, is_over_rate=lambda key: asked.append(key) or key in over)
    driver.add("a1", "a")
    driver.add("b1", "b")
    assert driver.dispatch() + driver.dispatch() == ["b1"]
    assert asked.count("a") == 1
    over.clear()
    driver.queue.rate_passed("a")
    assert driver.dispatch() == ["a1"]


def test_a_parent_lends_its_slot_to_one_child_at_a_time_and_gets_it_back():
    driver = Driver(1, per_key=1)
    driver.add("parent", "k")
    driver.add("other")
    assert driver.dispatch() == ["parent"]
    driver.add("first", "k", parent="parent")
    driver.add("second", "k", parent="parent")
    assert driver.dispatch() == ["first"]
    driver.add("grandchild", "k", parent="first")
    assert driver.dispatch() == ["grandchild"]
    assert driver.queue.running_count() == 1
    assert [driver.finish(each) for each in ("grandchild", "first", "second", "parent")] == [
        [],
        ["second"],
        [],
        ["other"],
    ]


def test_a_woken_parent_shares_the_slot_of_its_working_child():
    driver = Driver(1)
    driver.add("child", parent="parent")
    assert driver.dispatch() == ["child"]
    driver.add("other")
    driver.add("parent", is_new=False)
    assert driver.dispatch() == ["parent"]


def test_actors_that_block_on_each_other_all_start_although_another_family_works():
    driver = Driver(2)
    driver.add("parent")
    driver.add("slow")
    driver.add("other")
    assert driver.dispatch() == ["parent", "slow"]
    driver.add("listener", parent="parent")
    driver.add("speaker", parent="parent")
    assert driver.dispatch() == ["listener"]
    driver.set("listener", Stage.BLOCKED)
    assert driver.dispatch() == ["speaker"]
    assert driver.finish("slow") == []  # The queue is still full.


def test_a_queue_whose_runs_are_all_blocked_starts_only_a_run_that_one_waits_for():
    driver = Driver(1)
    driver.add("waiter")
    driver.add("other")
    driver.add("wanted", is_awaited=True)
    assert driver.dispatch() == ["waiter"]
    driver.set("waiter", Stage.BLOCKED)
    assert driver.dispatch() == ["wanted"]


def test_the_longest_idle_run_is_parked_only_for_a_run_that_can_use_its_slot():
    driver = Driver(2, per_key=1)
    driver.add("a1", "a")
    driver.add("b1", "b")
    driver.dispatch()
    driver.set("b1", Stage.IDLE)
    driver.set("a1", Stage.IDLE)
    driver.add("a2", "a")
    driver.add("unserved", target=("agent", ""))
    assert driver.dispatch() == []
    driver.add("c1", "c")
    assert driver.dispatch() == ["-b1", "c1"]


def test_a_run_with_no_worker_holds_up_no_other_and_workers_are_free_of_the_hosts_limit():
    driver = Driver(1, limits_workers=False)
    driver.served_agents = {"here"}
    driver.add("unserved", target=("gone", ""))
    for run_id in ("launched1", "launched2"):
        driver.add(run_id)
    for run_id in ("served1", "served2"):
        driver.add(run_id, target=("here", ""))
    assert driver.dispatch() == ["launched1", "served1", "served2"]


def test_limits_hold_and_every_run_finishes_whatever_the_order_of_events():
    for seed in range(30):
        rng, driver = random.Random(seed), Driver(3, per_key=2)
        queue, parked = driver.queue, []
        for number in range(60):
            driver.add(str(number), rng.choice("abc"), priority=rng.choice((0, 0, 1)))
        for _ in range(2000):
            driver.dispatch()
            working = [entry.id for entry in queue if entry.stage is Stage.WORKING]
            assert len(working) <= 3 and all(len(queue.holders_of(key)) <= 2 for key in "abc")
            if parked and (not working or rng.random() < 0.3):
                driver.set(parked.pop(0), Stage.WAITING)
            elif working and rng.random() < 0.3:
                parked.append(rng.choice(working))
                driver.set(parked[-1], Stage.RESTING)
            elif working:
                queue.remove(rng.choice(working))
            else:
                break
        assert (queue.entries, queue.depth, queue.new_count) == ({}, 0, 0)


def test_a_rate_counts_the_period_that_ends_now():
    rate, starts = parse_rate("2/s"), RollingTotal()
    starts = starts.plus(1, rate, 100).plus(1, rate, 900)
    assert [starts.below_limit_at_ms(rate, now) for now in (900, 1099, 1100)] == [1100, 1100, 0]
    budget = parse_budget("5 USD/s")
    assert RollingTotal().plus(1, budget, 0).plus(7, budget, 300).below_limit_at_ms(budget, 400) == 1300


def test_a_large_rate_is_never_exceeded_and_takes_little_room():
    rate, total, times = parse_rate("500/s"), RollingTotal(), []
    for now in range(3000):
        if not total.below_limit_at_ms(rate, now):
            total = total.plus(1, rate, now)
            times.append(now)
    assert all(later - earlier >= 1000 for earlier, later in zip(times, times[500:], strict=False))
    assert len(times) == 1500 and len(total.parts) <= 201


def test_the_default_concurrency_follows_the_scarcer_of_cores_and_memory():
    gib = 2**30
    assert [concurrency_for(*host) for host in ((2, 64 * gib), (64, 4 * gib), (1, gib / 2))] == [32, 16, 8]
