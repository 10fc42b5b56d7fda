"""The rules of replay, one by one, through the SDK and a real daemon."""

import asyncio
import itertools
import random
import threading
from contextlib import suppress
from itertools import takewhile

import pytest
import uvloop

from chidori_client import Client, Diverged, InvalidCall, ProviderError, RunCancelled, chidori, sync
from chidori_client._net.multiplexer import Multiplexer
from chidori_proto.v1 import runs_pb2
from support.box import until
from support.provider import fails, says


def series(*names, ask=False):
    async def main():
        results = [await chidori.step(name, str.upper, name) for name in names]
        return [*results, await chidori.input("Go?")] if ask else results

    return main


async def jitter(*_):
    await asyncio.sleep(random.random() / 100)
    return random.getrandbits(32)


@pytest.mark.parametrize("loop_factory", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_each_task_gets_its_own_results_over_100_replays_on_a_busy_loop(attached, loop_factory):
    async def main():
        order = []

        async def task(name):
            for _ in range(2):
                call = chidori.step("same", jitter)
                for _ in range(3 * len(name)):  # Each wrapper puts more turns of the loop before the task.
                    call = asyncio.gather(call)
                order.append([name, await call])

        await asyncio.gather(task("a"), task("bb"), task("cccc"))
        return order

    async def never_rests():
        while True:
            await asyncio.sleep(0)

    async def record_and_replay():
        noise = asyncio.create_task(never_rests())
        async with Client(attached.address, attached.box.token) as client:
            recorded = await client.run(main, id=attached.id)
            replayed = await asyncio.gather(*(client.replay(main, attached.id) for _ in range(100)))
        noise.cancel()
        assert replayed == [recorded] * 100
        assert "call_soon" not in vars(asyncio.get_running_loop())

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(record_and_replay())


def test_keys_tell_identical_calls_apart_in_any_order(attached):
    def agent(keys):
        async def main():
            results = await asyncio.gather(*(chidori.step("same", jitter, key=key) for key in keys))
            return dict(zip(keys, results, strict=True))

        return main

    assert attached.run(agent("abc")) == attached.replay(agent("cab"))


def test_args_are_compared_as_json_values(attached):
    def agent(argument):
        async def main():
            return await chidori.step("s", jitter, argument)

        return main

    recorded = attached.run(agent({"a": 1, "b": [-0.0]}))
    assert attached.replay(agent({"b": [0], "a": 1.0})) == recorded
    with pytest.raises(Diverged, match=r"args\.args\[0\]\.a\n  \[-1-\]\{\+true\+\}"):
        attached.replay(agent({"a": True, "b": [0]}))


@pytest.mark.parametrize(
    ("main", "kind", "seq"),
    [
        (series("a", "x"), "changed_call", 2),
        (series("b"), "missing_call", 1),
        (series("a"), "missing_call", 2),
        (series("a", "b", "c"), "extra_call", 3),
    ],
)
def test_each_kind_of_divergence_is_named_and_a_finished_run_stays_as_it_is(attached, main, kind, seq):
    attached.run(series("a", "b"))
    before = attached.get()
    with pytest.raises(Diverged) as caught:
        attached.replay(main)
    assert (caught.value.kind, caught.value.seq) == (kind, seq)
    assert attached.get() == before


def test_the_same_calls_with_another_output_diverge(attached):
    async def changed():
        return [*await series("a")(), "more"]

    attached.run(series("a"))
    with pytest.raises(Diverged, match=r"changed_output(.|\n)*output\[1\]"):
        attached.replay(changed)


def test_a_long_prompt_diverges_with_a_short_diff(attached):
    def agent(word):
        async def main():
            await chidori.prompt(f"{'filler ' * 100_000}{word}{' filler' * 1000}", model="echo", max_tokens=1)

        return main

    attached.run(agent("before"))
    with pytest.raises(Diverged, match=r"filler \[-before-\]\{\+after\+\}") as caught:
        attached.replay(agent("after"))
    assert len(str(caught.value)) < 600


def test_an_agent_that_swallows_a_divergence_can_neither_go_on_nor_finish(attached):
    ran = []

    async def stubborn():
        for name in "xyz":
            with suppress(BaseException):
                await chidori.step(name, lambda entry: ran.append(entry), name)
        return "finished anyway"

    attached.run_until_paused(series("a", ask=True))
    with pytest.raises(Diverged):
        attached.run(stubborn)
    assert (attached.status, ran) == ("diverged", [])
    attached.answer("yes")
    assert attached.run(series("a", ask=True)) == ["A", "yes"]


def test_a_client_that_is_not_idle_diverges_after_the_grace_period(attached):
    async def busy():
        await asyncio.gather(asyncio.sleep(600), chidori.step("other", int))

    attached.run_until_paused(series("a", ask=True))
    with pytest.raises(Diverged, match="changed_call"):
        attached.run(busy)


def test_a_local_timer_longer_than_the_grace_period_is_no_divergence(attached):
    def agent(delay):
        async def main():
            await asyncio.sleep(delay)
            return await series("a")()

        return main

    assert attached.run(agent(0)) == attached.replay(agent(1.3))


def test_nothing_new_starts_until_every_record_is_claimed(attached):
    events = []

    async def late():
        await asyncio.sleep(0.1)
        events.append("claiming")
        return await series("a", ask=True)()

    async def main():
        return await asyncio.gather(chidori.step("new", lambda entry: events.append(entry), "started"), late())

    attached.run_until_paused(series("a", ask=True))
    attached.answer("yes")
    assert attached.run(main) == [None, ["A", "yes"]]
    assert events == ["claiming", "started"]


def test_lax_never_excuses_another_function(attached):
    async def main():
        return str(await chidori.uuid())

    attached.run(series("a"))
    assert attached.replay(series("b"), lax=True) == ["A"]
    with pytest.raises(Diverged, match="function"):
        attached.replay(main, lax=True)


def test_an_invalid_call_is_refused_at_once_and_never_recorded(attached):
    async def main():
        with pytest.raises(InvalidCall, match="max_tokens"):
            await chidori.prompt("hi", max_tokens=-1)
        return await series("a")()

    assert attached.run(main) == attached.replay(main)
    assert [record["function"] for record in attached.records()] == ["step"]


def test_notes_are_recorded_once_and_adding_one_breaks_nothing(attached):
    def agent(extra):
        async def main():
            if extra:
                chidori.log("added later")
            chidori.mark("start")
            await chidori.input("One?")
            await chidori.log("after one")
            await chidori.input("Two?")
            chidori.log("after two")

        return main

    attached.run_until_paused(agent(False))
    attached.answer("1")
    attached.run_until_paused(agent(True))
    attached.run_until_paused(agent(True))
    attached.answer("2")
    attached.run(agent(True))
    notes = [next(iter(record["args"].values())) for record in attached.records() if record["function"] != "input"]
    assert notes == ["start", "after one", "after two"]


def test_a_finished_step_stands_for_its_children(attached):
    bodies = []

    async def outer():
        bodies.append("outer")
        return await series("a", "b")()

    async def main():
        return await chidori.step("outer", outer)

    assert attached.run(main) == attached.replay(main) == ["A", "B"]
    assert bodies == ["outer"]
    assert [record.get("parent_seq") for record in attached.records()] == [None, 1, 1]


def wandering_body(effects, first_call):
    """A body that is not deterministic: its first call has other args each time."""
    attempts = itertools.count()

    async def body():
        await first_call(f"attempt {next(attempts)}")
        stable = await chidori.step("stable", lambda: effects.append("stable") or random.random())
        return [stable, await chidori.input("Go?")]

    async def main():
        return await chidori.step("body", body)

    return main


def test_a_step_that_runs_again_reuses_its_matching_children_and_goes_live_for_the_rest(attached):
    effects = []
    main = wandering_body(effects, lambda text: chidori.step("varies", lambda entry: effects.append(entry), text))
    attached.run_until_paused(main)
    attached.run_until_paused(main)
    attached.answer("yes")
    assert attached.run(main)[1] == "yes"
    assert effects == ["attempt 0", "stable", "attempt 1", "attempt 2"]


def test_a_step_that_would_leave_a_tool_behind_pauses_the_run(attached):
    effects = []

    @chidori.tool
    def send(text):
        effects.append(text)

    main = wandering_body(effects, send)
    attached.run_until_paused(main)
    attached.answer("yes")
    resolver = threading.Thread(
        target=lambda: (
            until(lambda: attached.status == "paused") and (effects.append("resolved"), attached.resolve(retry=True))
        )
    )
    resolver.start()
    assert attached.run(main)[1] == "yes"
    resolver.join()
    assert effects == ["attempt 0", "stable", "resolved", "attempt 1"]


def test_a_failed_step_that_was_set_aside_keeps_its_children_for_a_retry(attached):
    effects, attempts = [], itertools.count()

    async def inner():
        await chidori.step("paid", lambda entry: effects.append(entry), "paid")
        if "healed" not in effects:
            raise ConnectionError

    async def body():
        await chidori.step("varies", int, next(attempts))
        try:
            await chidori.step("inner", inner)
        finally:
            await chidori.input("Go?")

    async def main():
        await chidori.step("body", body)

    attached.run_until_paused(main)
    attached.answer("yes")
    with pytest.raises(ConnectionError):
        attached.run(main)
    effects.append("healed")
    attached.run(main, retry_failed=True)
    assert effects == ["paid", "healed"]


def test_a_timeout_passes_at_the_same_point_on_replay_and_a_cancelled_tool_says_it_may_have_happened(attached):
    @chidori.tool
    async def slow():
        await asyncio.sleep(600)

    async def main():
        async with chidori.timeout(600):
            done = await series("a")()
        try:
            async with chidori.timeout(4):
                await slow()
        except TimeoutError as error:
            return [*done, str(error)]

    assert attached.run(main) == attached.replay(main) == ["A", "timed out after 4 s"]
    assert attached.records()[-1]["may_have_happened"]
    assert any("may have happened" in warning for warning in attached.warnings())


def test_a_cancel_by_a_plain_timer_is_waited_for_on_replay(attached):
    async def main():
        with suppress(TimeoutError):
            await asyncio.wait_for(chidori.sleep(600), 0.2)
        return await series("a")()

    assert attached.run(main) == attached.replay(main)


def test_a_question_that_times_out_shows_and_one_without_a_default_raises(attached):
    async def main():
        with pytest.raises(TimeoutError):
            await chidori.input("Needed?", timeout=0)
        return await chidori.input("Optional?", default="no", timeout=0.05)

    assert attached.run(main) == "no"
    assert ["nobody answered" in warning for warning in attached.warnings()] == [True, True]


def test_a_retry_repeats_only_the_call_that_failed_the_run_and_the_repaired_run_replays(attached, provider):
    effects = []

    @chidori.tool
    def handled():
        effects.append("handled")
        raise LookupError

    async def main():
        with suppress(LookupError):
            await handled()
        try:
            return [await chidori.prompt(f"part {n}") for n in range(3)]
        finally:
            await chidori.tool(effects.append, name="cleanup")("cleanup")

    provider.will(says("one"), says("two"), fails(500, x_should_retry="false"), says("three"))
    for _ in range(2):  # The second time, the recorded failure is given back and nothing runs.
        with pytest.raises(ProviderError, match="HTTP 500"):
            attached.run(main, model="gpt-test")
    assert attached.run(main, retry_failed=True) == attached.replay(main) == ["one", "two", "three"]
    assert len(provider.requests) == 4
    assert effects == ["handled", "cleanup"]
    assert attached.records()[-1]["copy_of"] == 5


def test_a_retry_after_a_timeout_starts_the_deadline_afresh(attached):
    delays = iter([600, 0])

    async def main():
        async with chidori.timeout(4):
            return await chidori.step("slow once", lambda: asyncio.sleep(next(delays), "done"))

    with pytest.raises(TimeoutError):
        attached.run(main)
    assert attached.run(main, retry_failed=True) == "done"


def test_a_tool_that_is_running_when_the_agent_fails_is_let_finish(attached):
    started = asyncio.Event()

    @chidori.tool
    async def transfer():
        started.set()
        await asyncio.sleep(0.2)
        return "sent"

    async def breaks():
        await started.wait()
        raise ValueError

    async def main():
        await asyncio.gather(transfer(), chidori.step("breaks", breaks))

    with pytest.raises(ValueError):
        attached.run(main)
    assert attached.records()[0]["result"] == "sent"


def test_a_cancelled_run_stops_its_attached_agent(attached):
    async def main():
        await chidori.step("cancel", lambda: attached.runs.Cancel(runs_pb2.CancelRequest(run_id=attached.id)) and None)
        pytest.fail("the agent went on")

    for _ in range(2):
        with pytest.raises(RunCancelled):
            attached.run(main)


async def in_a_task_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(chidori.input("Go?"))


async def in_a_race():
    await asyncio.wait([asyncio.create_task(chidori.input("Go?")), asyncio.create_task(chidori.sleep(600))])


async def in_a_body():
    await chidori.step("outer", lambda: chidori.input("Go?"))


@pytest.mark.parametrize("main", [in_a_task_group, in_a_race, in_a_body])
def test_a_run_that_only_waits_on_host_calls_is_paused(attached, main):
    attached.run_until_paused(main)
    assert [wait.prompt for wait in attached.get().run.waits if wait.kind == "input"] == ["Go?"]


def test_many_runs_share_one_client(attached):
    async def main(n):
        return [await chidori.step("add", lambda a, b: a + b, n, k) for k in range(5)]

    async def all_at_once(client):
        return await asyncio.gather(*(client.run(main, n) for n in range(64)))

    assert attached.with_client(all_at_once) == [list(range(n, n + 5)) for n in range(64)]


def test_the_limit_on_open_calls_is_named_and_is_the_same_on_replay(attached):
    async def main():
        results = await asyncio.gather(*(chidori.uuid() for _ in range(1001)), return_exceptions=True)
        return [str(result) for result in results if isinstance(result, InvalidCall)]

    (refusal,) = attached.run(main)
    assert "limits.open_calls" in refusal
    assert attached.replay(main) == [refusal]


def counting(count, changed_at=None):
    async def main():
        results = []
        for number in range(count):
            chidori.log("at", number)
            results.append(
                await chidori.step("s", jitter if number % 100 == 0 else str, -1 if number == changed_at else number)
            )
        return [results, await chidori.input("Go?")]

    return main


def spy_on_messages(monkeypatch):
    sent, send = [], Multiplexer.send
    monkeypatch.setattr(
        Multiplexer, "send", lambda link, handle, messages: (sent.extend(messages), send(link, handle, messages))
    )
    return sent


def counting_blocking(count):
    @sync.chidori.tool
    def draw(number) -> tuple[int, float]:
        return number, random.random()

    def main():
        results = [sync.chidori.step("s", random.random) for _ in range(count // 2)]
        sync.chidori.mark("half")
        assert [draw(number)[:1] for number in range(count // 2)] == [(number,) for number in range(count // 2)]
        return [results, sync.chidori.input("Go?")]

    return main


@pytest.mark.parametrize("agent", [counting, counting_blocking])
def test_a_long_replay_is_sent_ahead_and_asks_for_few_of_its_calls(attached, monkeypatch, agent):
    attached.run_until_paused(agent(200))
    recorded = [record["result"] for record in attached.records() if record["function"] == "step"]
    attached.answer("yes")
    sent = spy_on_messages(monkeypatch)
    assert attached.run(agent(200)) == [recorded, "yes"]
    assert 0 < sum(message.call.function in ("step", "tool") for message in sent) < 10
    assert attached.get().run.replayed_calls == 201


def test_a_call_that_differs_inside_a_prefetch_batch_diverges_at_its_own_seq(attached):
    attached.run_until_paused(counting(100))
    with pytest.raises(Diverged, match="seq 122"):
        attached.run(counting(100, changed_at=60))


@pytest.mark.parametrize("changed_at", [None, 40])
def test_the_next_prefetch_batch_arrives_while_the_agent_works_through_this_one(attached, monkeypatch, changed_at):
    received, receive = [], Multiplexer._receive
    monkeypatch.setattr(Multiplexer, "_receive", lambda link, each: (received.append(each), receive(link, each)))

    def agent(is_replay):
        async def main():
            results = []
            for number in range(50):
                # The batches grow from 1 entry to 4 and 16, so step 10 is in the first one that has a successor.
                while is_replay and number == 10 and not any(message.upcoming.entries for message in received):
                    await asyncio.sleep(0.01)
                results.append(await chidori.step("s", random.randrange, 10**9 + (is_replay and number == changed_at)))
            return results

        return main

    recorded = attached.run(agent(is_replay=False))
    if changed_at:
        with pytest.raises(Diverged, match="seq 41"):
            attached.replay(agent(is_replay=True))
    else:
        assert attached.replay(agent(is_replay=True)) == recorded
    (upcoming,) = {tuple(entry.seq for entry in each.upcoming.entries) for each in received} - {()}
    assert upcoming == tuple(range(26, 50)) and sum(message.stretch.was_upcoming for message in received) == 1


def test_a_blocking_agents_mark_keeps_its_place_in_a_replay_that_is_sent_ahead(attached, monkeypatch):
    attached.run_until_paused(counting_blocking(200))
    attached.answer("yes")
    sent = spy_on_messages(monkeypatch)
    attached.run(counting_blocking(200))
    before = takewhile(lambda message: message.call.function != "mark", sent)
    assert sum(message.taken.count + (message.call.function == "step") for message in before) == 100
