"""What a Python or Node process sees when it is given a clock file. No daemon takes part: a test writes the file."""

import json
import os
import subprocess
import sys
import textwrap
import time

import pytest

from chidori_journal.model.entries import ClockSet
from chidorid.languages.clock_files import ClockFile, time_zone
from support import toolchains

START = 1_000_000_000  # 2001-09-09 01:46:40 UTC
# More interpreters to try, separated by spaces.
PYTHONS = [sys.executable, *os.environ.get("MORE_PYTHONS", "").split()]


class Launch:
    """The environment of one launch."""

    def __init__(self, folder, seed="aa", at_ms=START * 1000, zone="UTC", program="sh", **env):
        self.folder, self.file = folder, ClockFile.of(folder, os.urandom(8).hex())
        self.env = {"PATH": toolchains.environment()["PATH"], "TMPDIR": str(folder), "TZ": "UTC", **env}
        start = ClockSet(0, at_ms, seed, zone)
        self.file.create(start)
        self.env |= self.file.variables(start, program, self.env, {})

    def run(self, *argv):
        done = subprocess.run(argv, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def python(self, code, python=sys.executable):
        prelude = "import json, time\ndef show(*values): print(json.dumps(values, default=str), flush=True)\n"
        return json.loads(self.run(python, "-c", prelude + textwrap.dedent(code)))

    def node(self, code):
        prelude = "const show = (...values) => console.log(JSON.stringify(values));\n"
        return json.loads(self.run("node", "--input-type=module", "-e", prelude + code))


@pytest.fixture
def launch(tmp_path):
    return Launch(tmp_path)


@pytest.fixture(params=PYTHONS, ids=range(len(PYTHONS)))
def python(request):
    return request.param


def test_every_way_to_read_the_clock_gives_the_recorded_time_and_zone(tmp_path, python):
    code = """
        import logging, warnings
        from datetime import date, datetime, timezone
        warnings.simplefilter("ignore")
        show(
            int(time.time()), time.time_ns() // 10**9, time.strftime("%H:%M"), time.gmtime().tm_hour, time.ctime(),
            time.asctime(), date.today(), datetime.today().hour, datetime.now().hour, datetime.utcnow().hour,
            datetime.now(timezone.utc).isoformat(timespec="seconds"),
            logging.Formatter("%(asctime)s").format(logging.makeLogRecord({})),
        )
    """
    assert Launch(tmp_path, zone="JST-9").python(code, python) == [
        *(START, START, "10:46", 1, "Sun Sep  9 10:46:40 2001", "Sun Sep  9 10:46:40 2001", "2001-09-09", 10, 10, 1),
        *("2001-09-09T01:46:40+00:00", "2001-09-09 10:46:40,000"),
    ]


def test_classes_and_functions_behave_as_the_real_ones(launch, python):
    code = """
        import _datetime, asyncio, copy, datetime, inspect, pickle, random, uuid
        from unittest import mock
        class Stamp(datetime.datetime): pass
        class Holder: clock, draw = time.time, random.random
        now = datetime.datetime.now()
        assert type(now) is _datetime.datetime and type(Stamp.today()) is Stamp
        assert type(Stamp.now()) is Stamp and pickle.loads(pickle.dumps(now)) == now
        for each in (time.time, time.sleep, random.random, random.seed, uuid.uuid4, asyncio.sleep):
            assert pickle.loads(pickle.dumps(each)) is copy.deepcopy(each) is each
        assert pickle.loads(pickle.dumps(datetime.datetime.now))().year == 2001
        assert inspect.iscoroutinefunction(asyncio.sleep) and time.time.__name__ == "time"
        assert list(inspect.signature(random.randint).parameters) == ["a", "b"]
        with mock.patch("time.time", return_value=5):
            assert time.time() == 5
        before = time.time()
        show(int(Holder().clock()), Holder().draw() < 1, 1 / (time.time() - before) > 0)
    """
    assert launch.python(code, python) == [START, True, True]


def test_pydantic_takes_the_functions_as_factories_and_grpc_keeps_its_deadlines(launch):
    code = """
        import grpc._channel, pydantic
        from datetime import datetime
        class Event(pydantic.BaseModel):
            at: datetime = pydantic.Field(default_factory=datetime.now)
            stamp: float = pydantic.Field(default_factory=time.time)
        event = Event.model_validate_json(Event().model_dump_json(), strict=True)
        show(event.at.year, int(event.stamp), grpc._channel._deadline(5))
    """
    year, stamp, deadline = launch.python(code)
    assert (year, stamp) == (2001, START) and deadline == pytest.approx(time.time(), abs=60)


def test_only_the_programs_own_sleeps_move_the_clock(launch, python):
    code = """
        import asyncio, logging, subprocess, threading
        def spin():
            while True:
                time.sleep(0.001), time.time()
        async def overlap():
            await asyncio.gather(asyncio.sleep(0.02), asyncio.sleep(0.03))
        threading.Thread(target=spin, daemon=True).start()
        subprocess.run(["sleep", "0.05"], timeout=30)
        logging.makeLogRecord({})
        first = time.time_ns()
        time.sleep(0.01)
        asyncio.run(overlap())
        show(first, time.time_ns())
    """
    assert launch.python(code, python) == [START * 10**9 + 1000, START * 10**9 + 40_002_000]


@pytest.mark.parametrize("body", ["pass", "threading.Event().wait(0.05)", "subprocess.run(['sleep', '0.05'])"])
def test_a_loop_that_waits_on_the_clock_ends_and_not_early(launch, body):
    code = f"""
        import subprocess, threading
        began, deadline = time.monotonic(), time.time() + 0.2
        while time.time() < deadline:
            {body}
        show(time.monotonic() - began)
    """
    assert 0.2 <= launch.python(code)[0] < 20


def test_a_shell_loop_that_waits_on_the_clock_ends(launch):
    is_later = f"{sys.executable} -c 'import sys, time; sys.exit(time.time() < {START + 1})'"
    assert launch.run("sh", "-c", f"until {is_later}; do sleep 0.4; done; echo ended") == "ended\n"


@pytest.mark.parametrize(("program", "is_measured"), [("sh", False), (sys.executable, True)])
def test_a_command_of_an_agent_starts_at_the_instant_and_can_time_its_work(tmp_path, program, is_measured):
    launch = Launch(tmp_path, program=program)
    launch.file.update(seq=1, at_ms=(START + 5) * 1000)
    code = "import select; t = time.time(); select.select([], [], [], 0.05); show(t, time.time() - t >= 0.05)"
    assert launch.python(code) == [START + 5.000001, is_measured]


DRAWS = """
    import os, random, secrets, tempfile, uuid
    name = os.path.basename(tempfile.mkdtemp())
    os.rmdir(name)
    real = [secrets.token_hex(), os.urandom(9).hex()]
    show([random.random(), random.randint(0, 10**12), str(uuid.uuid4()), name], real)
"""


def test_each_process_and_each_seed_has_a_stream_that_repeats(tmp_path, python):
    def two_processes(seed):
        launch = Launch(tmp_path, seed)
        return [launch.python(DRAWS, python) for _ in range(2)]

    first, again, other = two_processes("aa"), two_processes("aa"), two_processes("bb")
    assert [seeded for seeded, _ in first] == [seeded for seeded, _ in again]
    distinct = [value for seeded, real in first + other for value in seeded + real] + again[0][1]
    assert len(set(distinct)) == len(distinct)


def test_forked_processes_draw_their_own_ids(tmp_path, python):
    code = """
        import multiprocessing, random, uuid
        context = multiprocessing.get_context("fork")
        drawn = context.SimpleQueue()
        def draw(): drawn.put(str(uuid.uuid4())), drawn.put(random.random())
        for _ in range(2):
            child = context.Process(target=draw)
            child.start(), child.join()
        draw()
        show(*(drawn.get() for _ in range(6)))
    """
    drawn = Launch(tmp_path).python(code, python)
    assert len(set(drawn)) == 6 and Launch(tmp_path).python(code, python) == drawn


def test_a_seed_or_state_of_the_programs_own_gives_what_it_always_did(launch, python):
    code = """
        import random
        state, first = random.getstate(), random.random()
        random.seed(7)
        seeded = [random.random(), random.gauss(0, 1), random.sample(range(9), 3)]
        random.setstate(state)
        show(seeded, random.random() == first)
    """
    seeded, is_restored = launch.python(code, python)
    del launch.env["CHIDORI_CLOCK"]
    assert is_restored and launch.python(code, python)[0] == seeded


def test_the_users_own_sitecustomize_still_runs(tmp_path, python):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("MARK = 'own'")
    code = "import sitecustomize, sys; show(sitecustomize.MARK, int(time.time()), 'python_site' in str(sys.path))"
    assert Launch(tmp_path, PYTHONPATH=str(tmp_path / "own")).python(code, python) == ["own", START, False]


def test_a_test_suite_and_its_children_have_the_real_clock(launch, python):
    (launch.folder / "test_it.py").write_text(
        "import os, subprocess, sys\n"
        "subprocess.run([sys.executable, '-c', 'import time; print(time.time())'])\n"
        "import time; print(time.time(), flush=True); os._exit(0)"
    )
    for arguments in (["test_it.py"], ["-m", "unittest", "test_it"]):
        assert min(map(float, launch.run(python, *arguments).split())) > START + 10**8


def test_libraries_that_set_the_clock_themselves_find_what_they_expect(launch, python):
    # time-machine imports its compiled part by this name, and freezegun replaces the functions that modules hold.
    (launch.folder / "_time_machine.py").touch()
    code = """
        import datetime, inspect, sys
        for module in list(sys.modules.values()):
            if module is not time and vars(module).get("monotonic_ns") is time.monotonic_ns:
                module.monotonic_ns = lambda: 0
        time.monotonic_ns = lambda: 0
        recorded = time.time(), time.time(), datetime.datetime.now().year
        import _time_machine
        show(recorded[2], inspect.isbuiltin(time.time), inspect.isbuiltin(datetime.datetime.now))
    """
    assert launch.python(code, python) == [2001, True, True]


def test_all_is_real_in_other_processes_once_an_sdk_has_opened_the_run(tmp_path):
    def draw():
        launch = Launch(tmp_path)
        launch.file.update(has_sdk=True)
        return launch.python("import uuid; show(time.time(), uuid.uuid4())")

    (at, first), (_, second) = draw(), draw()
    assert at > START + 10**8 and first != second


@pytest.mark.parametrize(
    ("given", "zone"),
    [
        ("Europe/Paris", "Europe/Paris"),
        (":Etc/GMT+3", "Etc/GMT+3"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "CET-1CEST,M3.5.0,M10.5.0/3"),
        ("/no/such/zoneinfo/Asia/Tokyo", "Asia/Tokyo"),
        ("", "UTC"),
        ("Europe/../../secret", ""),
    ],
)
def test_a_time_zone_is_recorded_by_its_name_or_rule(given, zone):
    assert time_zone({"TZ": given}) == zone


@pytest.mark.needs("node")
class TestNode:
    def test_dates_are_recorded_and_are_ordinary_dates(self, tmp_path):
        code = """
            import { isDate } from "node:util/types";
            class Stamp extends Date {}
            const now = new Date();
            const checks = [now instanceof Date, isDate(now), new Stamp() instanceof Stamp, now.constructor === Date];
            show(Date.now(), +structuredClone(now), +new Stamp(), now.getHours(), Date().slice(0, 15), +new Date(5),
                new Intl.DateTimeFormat("en", { year: "numeric" }).format(), checks.every(Boolean));
        """
        seen = Launch(tmp_path, zone="Asia/Tokyo").node(code)
        assert seen == [START * 1000, START * 1000, START * 1000, 10, "Sun Sep 09 2001", 5, "2001", True]

    def test_sleeps_move_the_clock_and_loops_that_wait_on_it_end(self, launch):
        code = """
            import { setTimeout as delay } from "node:timers/promises";
            import { promisify } from "node:util";
            setTimeout(() => {}, 1).unref();
            await Promise.all([delay(20), new Promise((resolve) => setTimeout(resolve, 30))]);
            await promisify(setTimeout)(10);
            const slept = Date.now();
            const began = performance.now();
            while (Date.now() < slept + 50);
            const busyMs = performance.now() - began;
            await new Promise((resolve) => setInterval(() => Date.now() > slept + 150 && resolve(), 20));
            show(slept, busyMs);
            process.exit();
        """
        slept, busy_ms = launch.node(code)
        assert slept == START * 1000 + 40 and busy_ms >= 49

    def test_each_process_and_each_seed_has_a_stream_that_repeats(self, tmp_path):
        code = """
            import { randomBytes, randomUUID } from "node:crypto";
            import fs from "node:fs";
            import { mkdtemp } from "node:fs/promises";
            const names = [fs.mkdtempSync("t"), await mkdtemp("t")];
            names.push(await new Promise((resolve) => fs.mkdtemp("t", (_, path) => resolve(path))));
            for (const name of names) fs.rmdirSync(name);
            show([Math.random(), randomUUID(), crypto.randomUUID(), ...names], [randomBytes(9).toString("hex")]);
        """

        def two_processes(seed):
            launch = Launch(tmp_path, seed)
            return [launch.node(code) for _ in range(2)]

        first, again, other = two_processes("aa"), two_processes("aa"), two_processes("bb")
        assert [seeded for seeded, _ in first] == [seeded for seeded, _ in again]
        distinct = [value for seeded, real in first + other for value in seeded + real] + again[0][1]
        assert len(set(distinct)) == len(distinct)

    def test_a_command_of_an_agent_starts_at_the_instant_and_can_time_its_work(self, launch):
        launch.file.update(seq=1)
        timed = "t = Date.now(); child_process.execSync('sleep 0.05'); console.log(t, Date.now() - t >= 50)"
        command = f"child_process.execFileSync('node', ['-e', {json.dumps(timed)}], {{ stdio: 'inherit' }})"
        assert launch.run("node", "-e", f"{timed}; {command}") == f"{START * 1000} false\n{START * 1000} true\n"

    def test_the_users_options_hold_and_a_test_suite_has_the_real_clock(self, tmp_path):
        launch = Launch(tmp_path, NODE_OPTIONS="--title=own")
        assert launch.node("show(process.title, Date.now())") == ["own", START * 1000]
        (tmp_path / "sum.test.js").write_text("console.log(Date.now())")
        assert int(launch.run("node", "sum.test.js")) > (START + 10**8) * 1000
