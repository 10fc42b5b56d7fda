"""An agent that keeps dying is given up on, unless each try keeps what the one before it did."""

import json
import textwrap
import threading
from dataclasses import replace

import pytest

from chidori_journal.model.state import Placement
from chidori_journal.replay.ledger import Ledger
from chidorid.scheduling import crash_loops
from support import stores
from support.box import PRELUDE, until

ASK = """
import json, urllib.request

def post(text):
    body = json.dumps({"model": "house-model", "messages": [{"role": "user", "content": text}]}).encode()
    key = {"authorization": f"Bearer {chidori.gateway.api_key}"}
    urllib.request.urlopen(urllib.request.Request(f"{chidori.gateway.openai_base_url}/chat/completions", body, key))

async def through_gateway(text):
    await asyncio.to_thread(post, text)

async def through_sdk(text):
    await chidori.prompt(text, model="house-model")

async def main(input):
    return await chidori.step("work", work)
"""


@pytest.fixture
def project(shared_box, tmp_path):
    return shared_box.with_project(tmp_path)


def run_until_given_up(box, provider, work):
    """Return the run's id. A loop that goes on past three requests is cancelled, and fails the test."""
    box.agent(ASK + textwrap.dedent(work))
    run_id = box.json("run", "agent.py", "--detach")["run_id"]
    until(lambda: len(provider.requests) > 3 or box.json("show", run_id)["status"] == "failed")
    assert "failed already" in box.error("cancel", run_id)
    assert len(provider.requests) == 3
    return run_id


@pytest.mark.parametrize("ask", ["through_sdk", "through_gateway"])
def test_a_step_that_asks_something_new_and_dies_is_given_up_on(project, provider, ask):
    work = f"""
        async def work():
            await {ask}(str(host_pid()))
            os._exit(7)
    """
    run_id = run_until_given_up(project, provider, work)
    failed = project.json("show", run_id)
    assert (failed["error_type"], failed["restarts"]) == ("chidori.Crashed", 2)
    assert "2 (the last because its process exited with code 7)" in project.ctl("show", run_id).stdout
    assert "failed (2 restarts)" in project.ctl("ls", "-n", 1).stdout


def test_a_request_in_flight_that_the_next_try_discards_does_not_keep_the_loop_going(project, provider):
    def crash_the_agent(exchange):
        project.open(exchange.body["messages"][0]["content"])
        test_is_over.wait(60)

    test_is_over = threading.Event()
    provider.will(*[crash_the_agent] * 9)
    work = """
        import threading

        async def work():
            threading.Thread(target=lambda: (gate(host_pid()), os._exit(7))).start()
            await through_sdk(str(host_pid()))
    """
    run_until_given_up(project, provider, work)
    test_is_over.set()


@pytest.mark.parametrize("ask", ["through_sdk", "through_gateway"])
def test_a_step_that_reuses_its_calls_may_crash_after_each(project, provider, ask):
    work = f"""
        async def work():
            for n in range(4):
                await {ask}(str(n))
                if first_time(f"crashed-{{n}}"):
                    os._exit(7)
    """
    project.agent(ASK + textwrap.dedent(work))
    said = project.ctl("run", "agent.py").stderr
    assert "restart 4: its process exited with code 7" in said and len(provider.requests) == 4


def test_a_run_that_kills_each_of_its_workers_backs_off(project, provider):
    worker = """
        async def work():
            await through_sdk(str(host_pid()))
            os._exit(7)

        async def serve():
            async with Client() as client:
                await client.serve({"deadly": main}, version="1")

        asyncio.run(serve())
    """
    project.write("worker.py", PRELUDE + ASK + textwrap.dedent(worker))
    run_id = project.json("run", "--agent", "deadly", "--detach")["run_id"]
    for _ in range(2):
        project.finish(project.spawn("python", "worker.py"), code=7)
    until(lambda: project.json("show", run_id)["restarts"] == 2)
    project.ctl("cancel", run_id, "--force")
    logged = [json.loads(line) for line in project.log().splitlines() if '"no progress"' in line]
    assert [each["backoff_s"] for each in logged if each["run"] == run_id] == [0.25, 0.5]


def test_a_workers_run_is_given_up_on_after_ten_tries():
    state, ledger, verdicts = replace(stores.state(1, "r"), placement=Placement(served=True)), Ledger(), []
    for _ in range(10):
        state = crash_loops.crash_counted(state, ledger, reused_optional_replies=0)
        verdicts.append(crash_loops.should_give_up(state, ledger, []))
    assert verdicts == [False] * 9 + [True]


def test_three_tries_without_progress_fail_the_run_and_a_retry_revives_it(box):
    box.agent("""
        async def main(input):
            effect("start")
            if not os.path.exists("fixed"):
                print("last words")
                os._exit(7)
            return "alive"
    """)
    failed = box.json("run", "agent.py", "--id", "r", code=1)
    assert "no progress in 3 tries" in failed["error"] and "code 7" in failed["error"]
    assert box.effects() == ["start"] * 3
    assert "last words" in box.ctl("show", "r").stdout
    box.write("fixed", "")
    assert box.json("resume", "r", "--retry-failed")["output"] == "alive"


def test_an_agent_that_makes_progress_may_crash_any_number_of_times(box):
    box.agent("""
        async def main(input):
            for n in range(5):
                if await chidori.step("pid", lambda n: host_pid(), n) == host_pid():
                    os.kill(os.getpid(), 9)
            return "done"
    """)
    result = box.json("run", "agent.py")
    assert (result["output"], result["epoch"]) == ("done", 6)
