"""The recorded clock and seeded randomness in launched runs: after kills, in forks, and from fixtures."""

import json
import time
from datetime import datetime

import pytest

from support import toolchains
from support.box import kill, until

# A program with no SDK. The `echo` model repeats each request, so a reading that differs on replay is a divergence.
SCRIPT = """
    import json, os, random, subprocess, sys, tempfile, time, urllib.request, uuid
    from datetime import datetime
    from kit import gate

    def ask(text):
        body = json.dumps({"model": "echo", "messages": [{"role": "user", "content": text}]}).encode()
        headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()

    seen = []
    for turn in range(3):
        time.sleep(0.01)
        child = subprocess.check_output([sys.executable, "-c", "import time, uuid; print(time.time(), uuid.uuid4())"])
        ids = [str(uuid.uuid4()), random.random(), os.path.basename(tempfile.mktemp()), child.decode().split()[1]]
        seen.append({"at": datetime.now().astimezone().isoformat(), "ids": ids, "child": child.decode()})
        if turn == 1 and "wait" in sys.argv:
            gate("second")
        ask(json.dumps(seen[-1]))
    print(json.dumps(seen))
"""


def seconds(reading):
    return datetime.fromisoformat(reading["at"]).timestamp()


def ids(*readings):
    return {each for reading in readings for each in reading["ids"]}


def printed(report):
    return json.loads(report["output"]) if isinstance(report["output"], str) else report["output"]


@pytest.fixture
def script(box):
    box.allow_gateway()
    box.write("agent.py", SCRIPT)
    return box


def test_a_script_resumes_at_the_present_and_its_fixture_verifies_on_another_date_and_zone(script):
    script.env["TZ"] = "JST-9"
    script.start("--", "wait")
    script.reach("second")
    killed_at = time.time()
    script.kill_agent()
    script.reach("second")
    script.open("second")
    seen = printed(script.json("wait", "r"))
    assert seconds(seen[0]) < killed_at < seconds(seen[1]) < seconds(seen[2]) < time.time()
    assert len(ids(*seen)) == 12 and seen[0]["at"].endswith("+09:00")

    script.ctl("export", "r", "--fixture", "fixtures")
    script.ctl("daemon", "stop")
    script.env["TZ"] = "EST5"
    script.ctl("verify", "agent.py", "r", "--runs-dir", "fixtures")


def test_a_fork_has_its_origins_ids_until_it_leaves_and_then_its_own(script):
    origin = printed(script.json("run", "agent.py", "--id", "r"))
    forked_at = time.time()
    plain = printed(script.json("fork", "r", "--at", 2, "--id", "plain"))
    given = printed(script.json("fork", "r", "--at", 2, "--id", "given", "--result", '"Yes"'))
    reused = printed(script.json("fork", "r", "--at", 2, "--id", "reused", "--reuse"))

    assert plain[0] == origin[0] and seconds(plain[1]) > forked_at
    assert given[:2] == reused[:2] == origin[:2] and seconds(given[2]) > forked_at
    assert len(ids(*origin, *plain, *given, *reused)) == 4 * (3 + 2 + 1 + 1)
    for fork in ("plain", "given"):
        script.ctl("verify", "agent.py", fork)


AGENT = """
    import random, threading, time, uuid

    def inside(seen):
        before = time.time()
        threading.Event().wait(0.002)
        effect(f"{uuid.uuid4()} {random.random()}")
        return time.time() - before

    async def main():
        seen = []
        for turn in range(40):
            seen.append([time.time(), str(uuid.uuid4()), random.random()])
            assert await chidori.step("work", inside, seen[-1]) >= 0.002
            if turn in (19, 29):
                gate(str(turn))
                await chidori.now()
        return seen
"""


def test_an_sdk_agent_replays_its_readings_through_kills_and_its_steps_stay_real(box):
    box.agent(AGENT)
    box.start()
    box.reach("19")
    box.kill_agent()
    box.reach("19")
    box.open("19")
    box.reach("29")
    kill(box.daemon.pid)
    box.open("29")
    seen = box.json("wait", "r")["output"]

    times = [at for at, _, _ in seen]
    assert times == sorted(set(times)) and time.time() - 100 < times[0]
    drawn = [word for line in box.effects() for word in line.split()] + [str(x) for each in seen for x in each[1:]]
    assert len(drawn) == len(set(drawn)) == 160
    box.ctl("verify", "agent.py", "r")


TIMED = """
    import select, subprocess, sys, time, uuid
    before = time.time()
    select.select([], [], [], 0.05)
    print(time.time() - before >= 0.05, uuid.uuid4(), flush=True)
    for _ in range(2):
        subprocess.run([sys.executable, "-c", "import uuid; print(uuid.uuid4())"])
"""


@pytest.mark.slow
def test_processes_have_streams_of_their_own_under_each_sandbox(box, backend):
    box.write("agent.py", TIMED)
    is_measured, *drawn = box.json("run", "agent.py", "--id", "r")["output"].split()
    assert is_measured == "False" and len(set(drawn)) == 3
    box.ctl("verify", "agent.py", "r")
    until(lambda: not list(box.home.glob("scratch/clock-*")))


@pytest.mark.slow
def test_the_real_clock_holds_for_the_run_and_its_forks_and_randomness_stays_seeded(box):
    box.write("agent.py", TIMED)
    assert box.json("run", "agent.py", "--id", "r", "--real-clock")["output"].startswith("True")
    box.ctl("verify", "agent.py", "r")
    assert box.json("fork", "r")["output"].startswith("True")


@pytest.mark.slow
def test_a_run_that_was_recorded_without_a_clock_replays_with_the_real_one(box):
    box.write("agent.py", "import os; print('CHIDORI_CLOCK' in os.environ)")
    box.ctl("run", "agent.py", "--id", "r")
    box.ctl("export", "r", "--fixture", "fixtures", "--verbatim")
    manifest = box.project / "fixtures/r/manifest.json"
    manifest.write_text(json.dumps({k: v for k, v in json.loads(manifest.read_text()).items() if k != "clock"}))
    box.edit("fixtures/r/output.json", "True", "False")
    box.ctl("import", "fixtures/r", "--id", "old")
    box.ctl("replay", "agent.py", "old")


@pytest.mark.slow
def test_branches_of_one_call_draw_different_ids(box):
    box.agent("import uuid\nasync def main():\n    return str(uuid.uuid4())", "branch.py")
    box.agent("async def main():\n    return [b.output for b in await chidori.branch([{'source': 'branch.py'}] * 2)]")
    assert len(set(box.json("run", "agent.py")["output"])) == 2


@pytest.mark.needs("node")
def test_the_python_and_node_children_of_a_command_replay(box):
    box.allow_gateway()
    box.env |= toolchains.environment("node")
    box.write("stamp.py", "import time, uuid; print(time.time(), uuid.uuid4())")
    ask = """
        const content = `${process.argv[2]} ${new Date().toISOString()} ${crypto.randomUUID()}`;
        const reply = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
          method: "POST",
          headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
          body: JSON.stringify({ model: "echo", messages: [{ role: "user", content }] }),
        });
        await reply.json();
        console.log(content, Date.now());
    """
    box.write("ask.mjs", ask)
    box.write("turns.sh", 'for turn in 1 2; do node ask.mjs "$(python -m stamp)"; done')
    words = box.json("exec", "--id", "r", "--", "sh", "turns.sh")["output"].split()
    assert len(set(words)) == 10
    box.ctl("verify", ".", "r")
