"""The blocking twin of the SDK, threads and forks."""

import contextvars
import inspect
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import chidori_client
from chidori_client import ChidoriError, Diverged
from chidori_client.sync import Client, chidori
from support.provider import calls_tool, says


@pytest.fixture
def client(attached):
    with Client(attached.address, attached.box.token) as client:
        yield client


def test_the_twins_have_the_same_calls():
    def names(api):
        return {name for name in dir(type(api)) if not name.startswith("_")}

    assert names(chidori) == names(chidori_client.chidori)


def test_every_call_works_blocking_and_bodies_run_on_the_callers_thread(client, attached, provider):
    threads = set()

    @chidori.tool(idempotent=True)
    def add(a: int, b: int = 1) -> int:
        threads.add(threading.current_thread())
        return chidori.step("nested", lambda: threads.add(threading.current_thread()) or a + b)

    def main(input):
        chidori.log("start")
        chidori.sleep(0.01)
        stream = chidori.stream("one two", model="echo")
        return [
            add(input),
            chidori.prompt("sum", model="gpt-test", tools=[add]),
            [delta.text for delta in stream],
            stream.response.text,
            chidori.respond("hi", model="echo").stop_reason,
            chidori.input("Go?", default="yes", timeout=0),
            [chidori.now(), chidori.uuid(), chidori.random.random()],
        ]

    provider.will(calls_tool("add", '{"a": 2, "b": 3}'), says("five"))
    output = client.run(main, 1, id=attached.id)
    assert output[:6] == [2, "five", ["one ", "two"], "one two", "end_turn", "yes"]
    assert client.replay(main, attached.id) == output
    assert threads == {threading.current_thread()}
    assert str(inspect.signature(add)) == "(a: int, b: int = 1) -> int"


@pytest.mark.parametrize("local_work_s", [0, 0.4])
def test_a_blocking_timeout_is_the_same_on_replay_wherever_it_passes(client, attached, local_work_s):
    def agent(delay):
        def main():
            try:
                with chidori.timeout(0.2):
                    time.sleep(delay)
                    chidori.sleep(600)
            except TimeoutError:
                return chidori.step("after", lambda: "late")

        return main

    assert client.run(agent(local_work_s), id=attached.id) == "late"
    assert client.replay(agent(0), attached.id) == client.replay(agent(0.1), attached.id) == "late"


def test_threads_with_keys_get_their_own_results(client, attached):
    def main():
        def work(n):
            return chidori.step("same", time.perf_counter_ns, key=str(n))

        with ThreadPoolExecutor(8) as pool:
            futures = [pool.submit(contextvars.copy_context().run, work, n) for n in range(8)]
            return [future.result() for future in futures]

    output = client.run(main, id=attached.id)
    assert [client.replay(main, attached.id) for _ in range(10)] == [output] * 10


def test_a_blocking_agent_pauses_and_diverges_like_an_async_one(client, attached):
    attached.run_until_paused(lambda: chidori.input("Go?"))
    with pytest.raises(Diverged):
        client.run(lambda: chidori.input("Other?"), id=attached.id)


def test_misuse_is_explained(attached):
    async def main():
        chidori.now()

    with pytest.raises(ChidoriError, match="no run is active"):
        chidori.now()
    with pytest.raises(ChidoriError, match="blocking API cannot be used in async code"):
        attached.run(main)


def test_a_forked_process_fails_at_once_and_its_parent_goes_on(box):
    box.write(
        "forks.py",
        """
        import os
        from chidori_client import ChidoriError
        from chidori_client.sync import Client, chidori

        def in_a_fork(action):
            if pid := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            try:
                action()
            except ChidoriError as error:
                os._exit(7 if "forked" in str(error) else 1)
            os._exit(0)

        def main():
            return [in_a_fork(chidori.now), chidori.step("still works", int)]

        print(in_a_fork(lambda: Client().run(lambda: chidori.now())))
        with Client() as client:
            print(client.run(main), in_a_fork(lambda: client.run(main)), in_a_fork(lambda: Client().run(main)))
        """,
    )
    assert box.finish(box.spawn("python", "forks.py")).stdout == "0\n[7, 0] 7 7\n"


def test_what_a_blocking_agent_does_while_ctrl_c_unwinds_it_is_not_recorded(box):
    box.agent("""
        from chidori_client.sync import chidori
        def main():
            try:
                chidori.step("hold", gate, "hold")
                return chidori.step("next", str, "done")
            finally:
                chidori.step("tidy", effect, "tidy")
    """)
    agent = box.spawn("python", "agent.py", "--id", "r")
    box.reach("hold")
    agent.send_signal(signal.SIGINT)
    box.finish(agent, 130)
    box.open("hold")
    assert box.json("resume", "r")["output"] == "done"
    assert box.effects() == ["tidy"]
