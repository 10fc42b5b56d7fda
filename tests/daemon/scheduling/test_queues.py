"""Queues, with real processes and workers. test_queue_rules.py has the finer rules."""

import threading
from datetime import datetime

import pytest

from support.box import PRELUDE, kill, until
from support.provider import once_set, says

CONFIG = """
    prices."openai:m" = { input = 0, output = 2e5 }  # A reply of five tokens costs a dollar.
    runs.park_after_s = 3600  # `listen` then keeps its process, unless another run needs the slot.
    [queues.one]
    concurrency = 1
    [queues.family]
    concurrency = 1
    per_key = 1
    [queues.rejecting]
    per_key = 1
    when_busy = "reject"
    max_depth = 2
    [queues.replacing]
    per_key = 1
    when_busy = "replace"
    [queues.paced]
    starts_per_key = "1/2s"
    [queues.thrifty]
    budget_per_key = "0.5 USD/3s"
    [queues.daily]
    budget_per_key = "5 USD/day"
"""

WORKER = """
async def note(name):
    await chidori.step("note", effect, name)

async def hold(name):
    await note(name)
    async def wait():
        await asyncio.to_thread(gate, name)
    await chidori.step("hold", wait)

async def ask(name):
    await note(name)
    await chidori.wait_signal("go")

async def listen(name):
    await note(name)
    while True:
        await chidori.wait_signal("go", timeout=600)

async def spend(name):
    return await chidori.prompt(name, model="openai:" + ("unlisted" if "unpriced" in name else "m"), max_tokens=5)

async def serve():
    async with Client() as client:
        agents = {each.__name__: each for each in (note, hold, ask, listen, spend)}
        await client.serve(agents, concurrency=int(sys.argv[1]))

asyncio.run(serve())
"""


def start_worker(box, room=8):
    box.write("worker.py", f"{PRELUDE}\nimport sys\n{WORKER}")
    return box.spawn("python", "worker.py", room)


def queue(box, agent, run_id, *flags):
    return box.json("run", "--agent", agent, "--id", run_id, "-i", f'"{run_id}"', "--detach", *flags)


def held_by(box):
    return {run["run_id"]: run["held_by"] for run in box.lines("ls") if run["held_by"]}


def status(box, run_id):
    return box.json("show", run_id)["status"]


def stats(box, name):
    return next(each for each in box.lines("queues") if each["name"] == name)


@pytest.fixture(scope="module")
def service(new_box, tmp_path_factory, _provider):
    """A daemon with the queues above, and one worker."""
    box = new_box(tmp_path_factory.mktemp("queues"))
    box.env |= _provider.env
    box.configure(CONFIG)
    box.ctl("daemon", "start")
    start_worker(box)
    yield box
    box.close()


def test_every_limit_holds_through_a_kill_and_follows_a_reload(box):
    box.configure("[queues.q]\nconcurrency = 1\nper_key = 1\n[queues.rated]\nstarts_per_key = '1/h'")
    box.agent("async def main(name): await chidori.step('note', effect, name)")
    box.ctl("daemon", "start")
    start_worker(box)
    for run_id in ("rated1", "rated2"):
        queue(box, "note", run_id, "--queue", "rated", "--key", "r")
    box.ctl("wait", "rated1")
    queue(box, "ask", "a1", "--queue", "q", "--key", "a")
    box.ctl("wait", "a1", code=4)
    queue(box, "hold", "busy", "--queue", "q")
    box.reach("busy")
    queue(box, "note", "a2", "--queue", "q", "--key", "a")
    box.ctl("run", "agent.py", "--id", "launched", "-i", '"launched"', "--queue", "q", "--detach")
    queue(box, "note", "urgent", "--queue", "q", "--priority", "1")
    queue(box, "note", "later", "--after", "1h")
    expected = {"rated2": "starts_per_key", "a2": "per_key", "later": "delay"}
    waited_ms = stats(box, "q")["oldest_wait_ms"]

    kill(box.daemon.pid)
    box.ctl("daemon", "start")
    until(lambda: held_by(box) == expected | {"launched": "concurrency", "urgent": "concurrency"})
    found = stats(box, "q")
    assert (found["running"], found["depth"]) == (1, 3) and found["oldest_wait_ms"] > waited_ms
    assert "key 'a' is busy with run a1" in box.ctl("show", "a2").stdout
    assert "pending (held by concurrency)" in box.ctl("ls").stdout
    box.open("busy")
    box.ctl("wait", "launched")
    assert box.effects() == ["rated1", "a1", "busy", "urgent", "launched"]

    box.configure("[queues.q]\nper_key = 2\nstarts_per_key = 'often'")
    assert "config.toml:3: queues.q.starts_per_key: 'often' is not a rate" in box.error("daemon", "reload")
    assert held_by(box) == expected
    box.configure("[queues.q]\nper_key = 2")
    box.ctl("daemon", "reload")
    box.ctl("wait", "a2")
    box.ctl("wait", "rated2")  # Its queue is gone, so it has moved to the one for workers.
    assert "there is no queue 'rated'; there are default, q, workers" in box.error(
        "run", "agent.py", "--queue", "rated"
    )


def test_nested_sub_agents_finish_in_a_queue_of_one(service):
    service.agent("""
        async def main(depth):
            return await chidori.call_agent("agent.py", depth - 1) + 1 if depth else 0
    """)
    assert service.json("run", "agent.py", "-i", "2", "--queue", "family", "--key", "k")["output"] == 2


@pytest.mark.slow
def test_branches_and_actors_that_wait_for_each_other_finish_in_a_queue_of_one(service):
    service.agent(
        """
        async def main(role):
            if role == "listener":
                return (await chidori.wait_signal("word")).payload
            if role == "speaker":
                return await chidori.actors.send("listener", "word", "hello")
            if role == "branch":
                effect("team branch begins")
                await chidori.sleep(0.1)
                return effect("team branch ends")
            listener = await chidori.actors.spawn("team.py", "listener", name="listener")
            await chidori.actors.spawn("team.py", "speaker")
            heard = (await listener.join()).output
            await chidori.branch([{"source": "team.py", "input": "branch"}] * 2, concurrency=2)
            return heard
        """,
        "team.py",
    )
    service.ctl("run", "team.py", "--id", "team", "-i", '"lead"', "--queue", "family", "--detach")
    assert until(lambda: service.json("show", "team")["output"]) == "hello"
    assert [each.split()[-1] for each in service.effects() if each.startswith("team")] == ["begins", "ends"] * 2


def test_an_idle_run_gives_up_its_slot_to_a_command_that_waits(service, tmp_path):
    queue(service, "listen", "idle", "--queue", "one")
    until(lambda: status(service, "idle") == "paused")
    assert service.with_project(tmp_path).ctl("exec", "--queue", "one", "--", "echo", "ran").stdout == "ran\n"
    assert service.json("show", "idle")["pid"] is None
    service.ctl("cancel", "idle")


@pytest.mark.slow
def test_an_idle_run_gives_up_its_room_on_a_full_worker(box):
    box.configure("runs.park_after_s = 3600")
    box.ctl("daemon", "start")
    start_worker(box, room=1)
    queue(box, "listen", "idle")
    until(lambda: status(box, "idle") == "paused")
    queue(box, "note", "next")
    assert box.json("wait", "next")["status"] == "completed"


@pytest.mark.slow
def test_queues_that_share_a_worker_take_turns(box):
    box.configure("[queues.bulk]\n[queues.support]")
    for run_id in ("bulk1", "bulk2", "bulk3"):
        queue(box, "note", run_id, "--queue", "bulk", "--key", "importer")
    queue(box, "note", "support1", "--queue", "support", "--key", "customer")
    start_worker(box, room=1)
    until(lambda: len(box.effects()) == 4)
    assert box.effects() == ["bulk1", "support1", "bulk2", "bulk3"]


def test_a_busy_key_or_a_full_queue_rejects_a_start_but_not_its_repetition(service):
    def start(run_id, key):
        return "run", "--agent", "absent", "--id", run_id, "--detach", "--queue", "rejecting", "--key", key

    service.ctl(*start("first", "a"))
    service.ctl(*start("first", "a"))
    assert "key 'a' is busy with run first" in service.error(*start("refused", "a"))
    service.ctl(*start("second", "b"))
    assert "queue rejecting is full" in service.error(*start("refused", "c"))
    assert "no run" in service.error("show", "refused")
    service.ctl("cancel", "first")
    service.ctl(*start("third", "a"))


@pytest.mark.parametrize("flag", ["--key", "--queue"])
def test_an_empty_key_or_queue_is_refused(shared_box, flag):
    assert "it is empty" in shared_box.error("run", "--agent", "a", flag, "", "--detach", code=2)


def test_a_new_run_replaces_the_older_run_of_its_key(service):
    queue(service, "ask", "old", "--queue", "replacing", "--key", "k")
    service.ctl("wait", "old", code=4)
    queue(service, "note", "never", "--queue", "replacing", "--key", "k", "--after", "1h")
    queue(service, "note", "new", "--queue", "replacing", "--key", "k")
    service.ctl("wait", "new")
    assert [status(service, each) for each in ("old", "never")] == ["cancelled", "cancelled"]
    assert "never" not in service.effects()


def test_a_workers_token_cannot_replace_a_launched_run(service):
    place = "--queue", "replacing", "--key", "operator's", "--detach"
    service.agent("async def main(): pass", "launched.py")
    service.ctl("run", "launched.py", "--id", "kept", "--after", "1h", *place)
    token = service.json("token", "create", "replacer", "--role", "worker")["token"]
    as_worker = {"CHIDORI_ADDR": service.daemon.address, "CHIDORI_TOKEN": token}
    assert "cannot reach" in service.error("run", "--agent", "note", *place, env=as_worker)
    assert status(service, "kept") == "pending"


def test_a_delayed_run_and_a_key_over_its_rate_start_by_themselves(service):
    queue(service, "note", "paced1", "--queue", "paced", "--key", "k")
    queue(service, "note", "paced2", "--queue", "paced", "--key", "k", "--after", "200ms")
    assert service.json("wait", "paced2")["status"] == "completed"
    assert "is not a duration" in service.error("run", "--agent", "note", "--after", "soon", code=2)


def test_the_runs_of_a_key_share_its_budget_and_go_on_when_the_period_has_passed(service, provider):
    answer = threading.Event()
    provider.will(once_set(answer, says("ok")))
    queue(service, "spend", "spend1", "--queue", "thrifty", "--key", "k")
    until(lambda: provider.requests)
    queue(service, "spend", "spend2", "--queue", "thrifty", "--key", "k")
    until(lambda: [wait["kind"] for wait in service.json("show", "spend2")["waits"]] == ["turn"])
    assert held_by(service)["spend2"] == "budget_per_key"
    assert "its key's budget is reserved for requests in flight" in service.ctl("show", "spend2").stdout
    queue(service, "spend", "unrelated", "--queue", "thrifty", "--key", "other")
    service.ctl("wait", "unrelated")
    assert len(provider.requests) == 2
    answer.set()
    ended_at = datetime.fromisoformat(service.json("wait", "spend2")["updated_at"])
    first_sent_at = datetime.fromisoformat(service.json("trace", "spend1")["timestamp"])
    assert (ended_at - first_sent_at).total_seconds() >= 3


def test_a_model_with_no_price_cannot_get_round_a_keys_budget(service, provider):
    queue(service, "spend", "unpriced1", "--queue", "daily", "--key", "k")
    service.ctl("wait", "unpriced1")
    queue(service, "spend", "unpriced2", "--queue", "daily", "--key", "k")
    assert "has no known price" in service.json("wait", "unpriced2", code=4)["reason"]
    assert len(provider.requests) == 1


@pytest.mark.slow
def test_a_keys_spending_outlasts_a_kill_and_a_higher_budget_wakes_its_runs(box, provider):
    config = """
        prices."openai:m" = { input = 0, output = 2e5 }
        queues.q.budget_per_key = "%s USD/day"
    """
    box.env |= provider.env
    box.configure(config % 0.5)
    box.agent('async def main(): return [await chidori.prompt(each, model="openai:m") for each in "ab"]')
    box.start("--queue", "q", "--key", "customer-7")
    until(lambda: status(box, "r") == "sleeping")
    kill(box.daemon.pid)
    assert "its key has spent $1.0000 of 0.5 USD/day" in box.json("show", "r")["reason"]
    assert queue(box, "note", "next", "--queue", "q", "--key", "customer-7")["status"] == "pending"
    start_worker(box)
    until(lambda: held_by(box).get("next") == "budget_per_key")
    assert len(provider.requests) == 1
    box.configure(config % 5)
    box.ctl("daemon", "reload")
    assert [box.json("wait", each)["status"] for each in ("r", "next")] == ["completed", "completed"]
