"""The standard library's tasks, pools and queues, in a run that is replayed or parked."""

import asyncio
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
import uvloop

from chidori_client import Client, chidori, sync
from chidori_client._concurrency.activity import current_activity
from support.box import PRELUDE, until

ITEMS = range(24)


def scatter_the_heap():
    """Make the next objects land at other addresses than in the pass before, as in another process."""

    async def filler():
        pass

    loop = asyncio.get_running_loop()
    fillers = [filler() for _ in range(200)]
    for coroutine in fillers:
        coroutine.close()
    scatter_the_heap.kept = random.sample([*fillers, *(asyncio.Future(loop=loop) for _ in range(200))], 200)


def double(n):
    return chidori.step("double", lambda n: 2 * n, n)


async def as_completed_under_a_semaphore():
    limit = asyncio.Semaphore(3)

    async def limited(n):
        async with limit:
            return await double(n)

    return [await each for each in asyncio.as_completed([limited(n) for n in ITEMS])]


async def the_sets_of_wait():
    done, _ = await asyncio.wait([asyncio.gather(double(n)) for n in ITEMS])
    return [done.pop().result(), *(each.result() for each in done)]


async def a_set_of_tasks():
    async def has_tasks_that_a_replay_skips():
        await asyncio.gather(asyncio.sleep(0), asyncio.sleep(0))

    await chidori.step("busy", has_tasks_that_a_replay_skips)
    return await asyncio.gather(*{asyncio.create_task(double(n)) for n in ITEMS})


async def the_cancels_of_a_task_group():
    cancelled = []

    async def member(n):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(n)

    try:
        async with asyncio.TaskGroup() as group:
            for n in ITEMS:
                group.create_task(member(n))
            raise KeyError(await double(1))
    except* KeyError:
        pass
    return cancelled


@pytest.mark.parametrize("loop_factory", [asyncio.new_event_loop, uvloop.new_event_loop])
@pytest.mark.parametrize(
    "work", [as_completed_under_a_semaphore, the_sets_of_wait, a_set_of_tasks, the_cancels_of_a_task_group]
)
def test_no_order_depends_on_the_addresses_of_tasks(attached, work, loop_factory):
    async def main():
        scatter_the_heap()
        return await work()

    async def run_and_replay():
        async with Client(attached.address, attached.box.token) as client, asyncio.timeout(20):
            first = await client.run(main, id=attached.id)
            assert len(first) == len(ITEMS)
            for _ in range(3):
                assert await client.replay(main, attached.id) == first

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        runner.run(run_and_replay())


def test_a_set_of_tasks_replays_on_a_loop_of_the_agents_own(attached):
    async def work():
        scatter_the_heap()
        return await a_set_of_tasks()

    def main():
        sync.chidori.now()
        return asyncio.run(work())

    assert attached.run(main) == attached.replay(main)


def test_a_script_with_no_sdk_starts_and_lists_its_tasks_in_the_order_given(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    script = """
        import asyncio, random
        from asyncio import as_completed, wait

        async def note(n):
            return n

        async def work():
            coroutines = {n: note(n) for n in random.sample(range(30), 30)}
            print([await each for each in as_completed([coroutines[n] for n in range(30)])])
            done, _ = await wait([asyncio.create_task(note(n)) for n in range(30)])
            print([task.result() for task in done])

        asyncio.run(work())
    """
    box.write("script.py", script)
    assert box.ctl("run", "script.py").stdout.splitlines()[1:] == [str(list(range(30)))] * 2


def in_a_shared_pool(work, pool=ThreadPoolExecutor(2)):  # noqa: B008
    list(pool.map(work, range(3)))


def in_a_multiprocessing_pool(work):
    with ThreadPool(2) as pool:
        pool.map(work, range(3))


def in_threads(work):
    for n in range(3):
        thread = threading.Thread(target=work, args=(n,))
        thread.start()
        thread.join()


async def in_the_loops_executor(work):
    await asyncio.gather(*(asyncio.get_running_loop().run_in_executor(None, work, n) for n in range(3)))


@pytest.mark.parametrize("spread", [in_a_shared_pool, in_a_multiprocessing_pool, in_threads, in_the_loops_executor])
def test_calls_from_a_steps_threads_are_recorded_under_that_step(attached, spread):
    def ask(n):
        sync.chidori.prompt(f"page {n}", model="echo")

    async def main():
        for name in ("first", "second"):
            await chidori.step(name, lambda: spread(ask))

    attached.run(main)
    records = attached.records()
    first, second = (record["seq"] for record in records if record["function"] == "step")
    assert [record["parent_seq"] for record in records if record["function"] == "prompt"] == [first] * 3 + [second] * 3
    attached.replay(main)


async def through_a_queue():
    queue = asyncio.Queue()

    async def answers():
        yield await queue.get()

    asking = asyncio.create_task(chidori.input("Go?"))
    asking.add_done_callback(queue.put_nowait)
    return await (await anext(answers()))


async def through_an_event():
    event = asyncio.Event()
    asking = asyncio.create_task(chidori.input("Go?"))
    asking.add_done_callback(lambda _: event.set())
    await event.wait()
    return await asking


async def through_as_completed():
    limit = asyncio.Semaphore(1)

    async def ask(really):
        async with limit:
            return await chidori.input("Go?") if really else None

    return next(filter(None, [await each for each in asyncio.as_completed([ask(True), ask(False)])]))


async def through_a_queue_in_a_step():
    return await chidori.step("ask", through_a_queue)


@pytest.mark.parametrize("main", [through_a_queue, through_an_event, through_as_completed, through_a_queue_in_a_step])
def test_a_run_that_waits_for_a_person_through_other_tasks_is_paused(attached, main):
    attached.run_until_paused(main)
    attached.answer("yes")
    assert attached.run(main) == "yes"


def test_blocking_code_that_waits_for_a_person_through_threads_is_paused(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("""
        import queue, threading
        from concurrent.futures import ThreadPoolExecutor, as_completed
        from chidori_client.sync import chidori

        def main():
            answers = queue.Queue()
            asking = threading.Thread(target=lambda: answers.put(chidori.input("First?")))
            asking.start()
            with ThreadPoolExecutor(2) as pool:
                jobs = [pool.submit(answers.get), pool.submit(gate, "busy")]
                first = [job.result() for job in as_completed(jobs)]
                asking.join()
                return [*filter(None, first), pool.submit(chidori.input, "Second?").result()]
    """)
    run_id = box.json("run", "agent.py", "--detach")["run_id"]
    box.reach("busy")
    assert until(lambda: (shown := box.json("show", run_id))["waits"] and shown)["status"] == "running"
    box.open("busy")
    for seq, answer in enumerate(("one", "two"), 1):
        until(lambda: box.json("show", run_id)["status"] == "paused")
        box.ctl("answer", run_id, answer, "--seq", seq)
    assert box.json("wait", run_id)["output"] == ["one", "two"]


async def woken_by_a_socket(wake):
    class Listener(asyncio.Protocol):
        def connection_lost(self, _):
            wake()

    ours, theirs = socket.socketpair()
    await asyncio.get_running_loop().create_connection(Listener, sock=ours)
    return theirs.close


async def woken_by_a_daemon_thread(wake):
    loop, release = asyncio.get_running_loop(), threading.Event()
    threading.Thread(target=lambda: release.wait() and loop.call_soon_threadsafe(wake), daemon=True).start()
    return release.set


@pytest.mark.parametrize("source", [woken_by_a_socket, woken_by_a_daemon_thread, None])
def test_a_run_is_not_idle_while_something_outside_its_tasks_can_wake_it(attached, source):
    shared, state = asyncio.Event(), {}

    async def main():
        event, loop = asyncio.Event() if source else shared, asyncio.get_running_loop()
        state["wake"] = await source(event.set) if source else lambda: loop.call_soon_threadsafe(event.set)
        state["activity"] = current_activity.get()
        asking = asyncio.create_task(chidori.input("Go?"))
        await event.wait()
        return await asking

    async def work(client):
        running = asyncio.create_task(client.run(main, id=attached.id))
        await asyncio.to_thread(until, lambda: state and attached.get().run.waits)
        assert not state["activity"].is_busy and not state["activity"].is_idle()
        state["wake"]()
        await asyncio.to_thread(until, lambda: attached.status == "paused")
        attached.answer("yes")
        return await running

    assert attached.with_client(work) == "yes"


def test_a_replay_waits_for_a_queue_that_the_run_handed_to_other_code(attached):
    jobs = asyncio.Queue()

    async def service():
        while True:
            activity, reply = await jobs.get()
            await asyncio.to_thread(until, lambda: not activity.is_busy)  # noqa: B023
            reply.put_nowait(activity.is_idle(is_replaying=True))

    async def main():
        asking, reply = asyncio.create_task(chidori.wait_signal("stop")), asyncio.Queue()
        await chidori.now()
        jobs.put_nowait((current_activity.get(), reply))
        seemed_idle = await reply.get()
        asking.cancel()
        return seemed_idle

    async def work(client):
        serving = asyncio.create_task(service())
        assert await client.run(main, id=attached.id) is False
        assert await client.replay(main, attached.id) is False
        serving.cancel()

    attached.with_client(work)


WAITS_FOR_A_SERVICE = """
import pathlib, queue, threading

async def main(input):
    event, loop = asyncio.Event(), asyncio.get_running_loop()
    asking = asyncio.create_task(chidori.input("Go?"))
    asking.add_done_callback(lambda _: event.set())
    jobs.put_nowait(lambda: loop.call_soon_threadsafe(event.set))
    await event.wait()
    effect("served")
    event.clear()
    await event.wait()
"""
SERVICE_IN_A_THREAD = """
def service():
    while wake := jobs.get():
        gate("busy")
        wake()

jobs = queue.Queue()
threading.Thread(target=service, daemon=True).start()
"""
WORKER_WITH_A_SERVICE = """
async def service():
    while wake := await jobs.get():
        pathlib.Path("at-busy").touch()
        while not os.path.exists("open-busy"):
            await asyncio.sleep(0.01)
        wake()

async def serve():
    async with Client() as client:
        await asyncio.gather(service(), client.serve({"served": main}))

jobs = asyncio.Queue()
asyncio.run(serve())
"""


@pytest.mark.parametrize("is_launched", [True, False])
def test_a_run_is_not_parked_until_other_code_in_its_process_has_answered_it(shared_box, tmp_path, is_launched):
    box, worker = shared_box.with_project(tmp_path), None
    if is_launched:
        box.agent(WAITS_FOR_A_SERVICE + SERVICE_IN_A_THREAD)
    else:
        box.write("worker.py", PRELUDE + WAITS_FOR_A_SERVICE + WORKER_WITH_A_SERVICE)
        worker = box.spawn("python", "worker.py")
    try:
        run_id = box.json("run", *(["agent.py"] if is_launched else ["--agent", "served"]), "--detach")["run_id"]
        box.reach("busy")
        until(lambda: box.json("show", run_id)["waits"])
        assert {box.json("show", run_id)["status"] for _ in range(5)} == {"running"}
        box.open("busy")
        until(lambda: box.json("show", run_id)["status"] == "paused")
        assert box.effects() == ["served"]
    finally:
        if worker:
            worker.kill()
            worker.communicate()
