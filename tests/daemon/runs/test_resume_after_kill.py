"""A run goes on after its agent or its daemon is killed, and repeats nothing that was recorded."""

import os
import signal
import threading

import pytest

from support.box import is_alive, kill, kill_tree, until
from support.provider import once_set, says

CHARGE = """
    @chidori.tool{declaration}
    def charge(cents: int) -> str:
        effect(f"charge {{chidori.idempotency_key}}")
        gate("charged")
        return "receipt"

    async def main(input):
        try:
            return await charge(20)
        except Rejected:
            return "rejected"
"""

PIPELINE = """
    def work(n):
        effect(f"step {n}")
        if n == 2:
            gate("midway")
        return n * n

    async def main(input):
        return [await chidori.step("work", work, n) for n in range(4)]
"""


@pytest.mark.usefixtures("with_and_without_sandbox")
def test_a_killed_agent_is_restarted_and_repeats_only_the_interrupted_step(box):
    box.agent(PIPELINE)
    box.start()
    box.reach("midway")
    box.kill_agent()
    box.open("midway")
    result = box.json("wait", "r")
    assert (result["output"], result["replayed_calls"], result["live_calls"]) == ([0, 1, 4, 9], 2, 2)
    assert box.effects() == ["step 0", "step 1", "step 2", "step 2", "step 3"]


def test_a_run_resumes_at_boot_after_everything_was_killed(box):
    box.agent(PIPELINE)
    box.start()
    box.reach("midway")
    agent = box.agent_pid()
    kill(box.daemon.pid)
    kill_tree(agent)
    box.open("midway")
    box.ctl("daemon", "start")
    until(lambda: "step 3" in box.effects())
    assert box.json("wait", "r")["output"] == [0, 1, 4, 9]
    assert box.effects().count("step 1") == 1


@pytest.mark.usefixtures("with_and_without_sandbox")
def test_a_tool_that_outlives_the_daemon_is_not_in_doubt(box):
    box.allow("tool:charge")
    box.agent(CHARGE.format(declaration=""))
    waiting = box.spawn("chidorictl", "run", "agent.py", "--id", "r")
    box.reach("charged")
    crashed = box.daemon.pid
    kill(crashed)
    box.open("charged")
    assert box.finish(waiting).stdout == "r\nreceipt\n"  # It started the daemon again by itself.
    assert box.daemon.pid != crashed
    assert len(box.effects()) == 1
    assert box.json("show", "r")["epoch"] == 1


def test_a_prompt_in_flight_when_the_agent_dies_reaches_the_provider_once(box, provider):
    release = threading.Event()
    provider.will(once_set(release, says("paid once")))
    box.env |= provider.env
    box.agent('async def main(input): return await chidori.prompt("hi")')
    box.start("--model", "gpt-test")
    until(lambda: provider.requests)
    first = box.agent_pid()
    kill_tree(first)
    until(lambda: box.json("show", "r")["pid"] not in (first, None))
    release.set()
    assert box.json("wait", "r")["output"] == "paid once"
    assert len(provider.requests) == 1


def test_a_prompt_lost_with_the_daemon_is_sent_again_and_both_attempts_are_on_record(box, provider):
    provider.will(lambda exchange: exchange.wait_for_hangup(), says("second"))
    box.env |= provider.env
    box.agent('async def main(input): return await chidori.prompt("hi")')
    box.start("--model", "gpt-test")
    until(lambda: provider.requests)
    kill(box.daemon.pid)
    assert box.json("wait", "r")["output"] == "second"
    assert [attempt["error"] for attempt in box.json("trace", "r")["earlier_attempts"]] == ["interrupted"]


@pytest.mark.parametrize(
    ("resolution", "output", "charges"),
    [(["--result", '"found it"'], "found it", 1), (["--retry"], "receipt", 2), (["--fail"], "rejected", 1)],
)
def test_an_interrupted_tool_pauses_the_run_until_a_person_resolves_it(box, resolution, output, charges):
    box.allow("tool:charge")
    box.agent(CHARGE.format(declaration=""))
    box.start()
    box.reach("charged")
    box.kill_agent()
    box.open("charged")
    paused = box.json("wait", "r", code=4)
    assert [(wait["kind"], wait["details"]) for wait in paused["waits"]] == [("doubt", '{"cents":20}')]
    assert paused["next"][0].startswith("chidorictl resolve r")
    assert box.json("inbox")["seq"] == 1
    assert len(box.effects()) == 1
    box.ctl("resolve", "r", *resolution)
    assert box.json("wait", "r")["output"] == output
    assert len(box.effects()) == charges


def test_an_interrupted_idempotent_tool_runs_again_with_the_same_key(box):
    box.allow("tool:charge")
    box.agent(CHARGE.format(declaration="(idempotent=True)"))
    box.start()
    box.reach("charged")
    box.kill_agent()
    box.open("charged")
    assert box.json("wait", "r")["output"] == "receipt"
    box.ctl("run", "agent.py")
    first, second, other_run = box.effects()
    assert first == second != other_run


@pytest.mark.usefixtures("with_and_without_sandbox")
def test_a_frozen_agent_is_replaced(box):
    box.configure("runs.lease_ttl_s = 5")
    # A launched agent's lease can expire only after its first heartbeat, so the agent first works for a whole term.
    box.agent(PIPELINE.replace("effect(f", '__import__("time").sleep(2.5 if n < 2 else 0); effect(f'))
    box.start()
    box.reach("midway")
    frozen = box.agent_pid()
    os.killpg(frozen, signal.SIGSTOP)
    box.open("midway")
    assert box.json("wait", "r")["output"] == [0, 1, 4, 9]
    until(lambda: not is_alive(frozen))


def test_a_killed_attached_run_is_interrupted_and_chidorictl_takes_it_over(box):
    box.agent(PIPELINE)
    process = box.spawn("python", "agent.py", "--id", "r")
    box.reach("midway")
    kill(process.pid)
    until(lambda: box.json("show", "r")["status"] == "interrupted", timeout=15)  # well within the lease's term
    box.open("midway")
    assert box.json("resume", "r")["output"] == [0, 1, 4, 9]


@pytest.mark.parametrize("main", ["async", "blocking"])
def test_ctrl_c_leaves_an_attached_run_resumable(box, main):
    box.agent(
        {
            "async": """
                async def main(input):
                    async with chidori.timeout(600):
                        return await chidori.input("Name?")
            """,
            "blocking": """
                from chidori_client.sync import chidori
                def main(input):
                    with chidori.timeout(600):
                        return chidori.input("Name?")
            """,
        }[main]
    )
    process = box.spawn("python", "agent.py", "--id", "r")
    until(lambda: box.daemon and box.lines("inbox"))
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in box.finish(process, 130).stderr
    assert [record["state"] for record in box.lines("trace", "r")] == ["open", "open"]
    box.ctl("answer", "r", "Ada")
    assert box.finish(box.spawn("python", "agent.py", "--id", "r")).stdout == "Ada\n"


def test_an_attached_agent_restarts_a_crashed_daemon_and_carries_on(box):
    box.agent(PIPELINE)
    process = box.spawn("python", "agent.py", "--id", "r")
    box.reach("midway")
    kill(box.daemon.pid)
    box.open("midway")
    box.finish(process)
    assert box.effects() == ["step 0", "step 1", "step 2", "step 3"]
    assert [record["result"] for record in box.lines("trace", "r")] == [0, 1, 4, 9]


def test_a_graceful_stop_lets_a_tool_and_a_prompt_commit(box, provider):
    box.allow("tool:gate")
    release = threading.Event()
    provider.will(once_set(release, says("reply")))
    box.env |= provider.env
    box.agent("""
        async def main(input):
            return await asyncio.gather(chidori.prompt("hi"), chidori.tool(gate)("tool"))
    """)
    box.start("--model", "gpt-test")
    box.reach("tool")
    until(lambda: provider.requests)
    stopping = box.spawn("chidorictl", "daemon", "stop")
    until(lambda: '"stopping"' in box.log())
    box.open("tool")
    release.set()
    box.finish(stopping)
    assert box.json("wait", "r")["output"] == ["reply", None]
    assert len(provider.requests) == 1


def test_a_reconnect_in_mid_replay_loses_no_later_note(box):
    box.agent("""
        async def main():
            for number in range(20):
                await chidori.step("s", int, number)
                if number == 14 and first_time("died"):
                    os._exit(9)
                if number == 7 and os.path.exists("died"):
                    gate("replaying")
                chidori.log("tick")
    """)
    box.start()
    box.reach("replaying")
    kill(box.daemon.pid)
    box.ctl("daemon", "start")
    box.open("replaying")
    box.ctl("wait", "r")
    assert sum(record["function"] == "log" for record in box.lines("trace", "r")) == 20
