"""What the commands print, and how they refuse."""

import json
import signal

import psutil
import pytest

from support.provider import says
from support.terminal import Terminal

ASKS = """
    async def main(input):
        await chidori.step("prepare", print, "said by the agent")
        return await chidori.input("Publish?", choices=["yes", "no"], default="no", details="the draft")
"""


@pytest.mark.parametrize(("keys", "answer"), [("yes\n", "yes"), ("\n", "no"), ("what\nyes\n", "yes")])
def test_run_shows_progress_and_asks_on_a_terminal(box, keys, answer):
    box.agent(ASKS)
    terminal = Terminal(box, "chidorictl", "run", "agent.py", "--id", "r")
    terminal.expect("step prepare")
    terminal.expect("the draft")
    terminal.expect("Publish? [yes/no]")
    terminal.type(keys)
    assert box.finish(terminal.process).stdout == f"r\n{answer}\n"


def test_end_of_input_at_a_question_is_no_answer(box):
    box.agent(ASKS)
    terminal = Terminal(box, "chidorictl", "run", "agent.py", "--id", "r")
    terminal.expect("Publish? [yes/no]")
    terminal.type("\x04")
    box.finish(terminal.process, 4)
    shown = box.ctl("show", "r").stdout
    assert "paused" in shown and "chidorictl answer r --seq 2 yes|no" in shown


def test_python_agent_asks_on_a_terminal_too(box):
    box.agent(ASKS)
    terminal = Terminal(box, "python", "agent.py")
    terminal.expect("Publish? [yes/no]")
    terminal.type("yes\n")
    assert box.finish(terminal.process).stdout == "said by the agent\nyes\n"


def test_ctrl_c_leaves_a_launched_run_going(box):
    box.agent('async def main(input): gate("working"); return "done"')
    process = box.spawn("chidorictl", "run", "agent.py", "--id", "r")
    box.reach("working")
    assert process.stdout.readline() == "r\n"  # The command knows by now that the run has started.
    process.send_signal(signal.SIGINT)
    assert "chidorictl wait r" in box.finish(process, 130).stderr
    box.open("working")
    assert box.ctl("wait", "r").stdout == "done\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], {}),
        (["[1, 2]"], [1, 2]),
        (
            ['{"url": "a=b"}', "n=3", "v=1.10", "zip=007", "on=true", "s=x=y"],
            {"url": "a=b", "n": 3, "v": "1.10", "zip": "007", "on": True, "s": "x=y"},
        ),
        (["@windows.json"], {"name": "Zoë"}),
    ],
)
def test_input_is_json_pairs_or_a_file(shared_box, words, expected):
    shared_box.agent("async def main(input): return input", "identity.py")
    (shared_box.project / "windows.json").write_bytes('\ufeff\r\n{\r\n"name": "Zoë"}\r\n\r\n'.encode())
    assert (
        shared_box.json("run", "identity.py", *(part for word in words for part in ("-i", word)))["output"] == expected
    )


@pytest.mark.parametrize(
    ("args", "code", "complaint"),
    [
        (["run", "absent.py"], 1, "absent.py is missing"),
        (["run", "."], 1, "a folder"),
        (["run", "broken.py"], 1, "broken.py:2"),
        (["run", "notes.txt"], 1, "no runner for notes.txt"),
        (["run", "fine.py", "-i", "{oops"], 2, "not valid JSON"),
        (["run", "fine.py", "-i", '{"a": [NaN]}'], 2, "input.a[0]"),
        (["run", "fine.py", "-i", f'{{"n": {2**64}}}'], 2, "input.n"),
        (["run", "fine.py", "-i", "@absent.json"], 2, "cannot read absent.json"),
        (["run", "fine.py", "--model", "nobody:model"], 1, "unknown model"),
        (["run", "fine.py", "--id", "../x"], 1, "a run id has"),
        (["run", "fine.py", "--env", "UNSET"], 2, "UNSET"),
        (["run", "fine.py", "--frobnicate"], 2, "--frobnicate"),
        (["show", "no-such-run"], 1, "no run 'no-such-run'"),
        (["show", "x" * 1000], 1, "no run"),
        (["resolve", "any"], 2, "exactly one"),
        (["ls", "--status", "asleep"], 2, "sleeping"),
    ],
)
def test_bad_input_gets_a_short_error_and_starts_nothing(shared_box, args, code, complaint):
    shared_box.agent("async def main(input): pass", "fine.py")
    shared_box.write("broken.py", "x = 1\ndef main(:\n")
    shared_box.write("notes.txt", "")
    runs = shared_box.json("stats")["runs"]
    assert complaint in shared_box.error(*args, code=code)
    assert shared_box.json("stats")["runs"] == runs


@pytest.mark.parametrize(
    ("source", "complaint", "site"),
    [
        ("\nimport not_installed", "not_installed", "early.py:2"),
        ("from chidori_client import run\nmain = 1", "without calling run(main)", None),
    ],
)
def test_an_agent_that_breaks_before_it_opens_its_run_fails_at_once(shared_box, source, complaint, site):
    shared_box.write("early.py", source)
    failed = shared_box.json("run", "early.py", code=1)
    assert complaint in failed["error"]
    assert (failed["site"], failed["epoch"]) == (site, 1)


def test_an_environment_without_the_sdk_is_explained(shared_box, tmp_path):
    shared_box.finish(shared_box.spawn("python", "-m", "venv", "--without-pip", tmp_path / "bare"))
    shared_box.agent("async def main(input): pass", "fine.py")
    assert "pip install" in shared_box.error("run", "fine.py", env={"VIRTUAL_ENV": str(tmp_path / "bare")})


def test_input_that_would_be_lost_or_turn_into_text_is_a_usage_error(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("def main(input):\n    return input")
    assert "'b=2'" in box.error("run", "agent.py", "-i", "a=1", "b=2", code=2)
    assert "'b=2'" in box.error("dev", "agent.py", "-i", "a=1", "b=2", "--", "own", code=2)
    for pair in ("dry_run=False", "limit=None", "tags=['a']", "doc=@agent.py"):
        assert "or for text" in box.error("run", "agent.py", "-i", pair, code=2)
    words = ("-i", "a=false", "-i", 'b="False"', "-i", "c=[draft] title", "--", "d=4")
    assert box.json("run", "agent.py", *words)["output"] == {"a": False, "b": "False", "c": "[draft] title"}


def test_ls_show_trace_logs_and_stats_agree(box, provider):
    box.env |= provider.env
    box.configure("prices.known = { input = 1000.0, output = 2000.0 }")
    provider.will(says("cut", finish="length"))
    box.agent("""
        async def ask(model):
            return await chidori.prompt("hi", model=model)

        async def main(input):
            print("printed")
            chidori.log("starting", {"n": 1})
            return await chidori.step("outer", ask, input["model"])
    """)
    assert "cut off at max_tokens" in box.ctl("run", "agent.py", "--id", "run-known", "-i", "model=known").stderr
    box.ctl("run", "agent.py", "--id", "run-unpriced", "-i", "model=unpriced")

    assert [(run["run_id"], run["cost_usd"]) for run in box.lines("ls")] == [
        ("run-unpriced", None),
        ("run-known", 0.02),
    ]
    assert "unknown" in box.ctl("ls", "-n", "1").stdout
    assert box.lines("ls", "--status", "failed") == []
    shown = box.ctl("show", "run-known").stdout
    assert "$0.0200" in shown and "cut off at max_tokens (agent.py:6)" in shown

    note, outer, prompt = box.lines("trace", "run-known")
    assert (note["function"], outer["args"], outer["result"]) == ("log", {"name": "outer", "args": ["known"]}, "cut")
    assert not {"parent_seq", "token_usage", "error"} & outer.keys()
    assert (prompt["parent_seq"], prompt["token_usage"]["input_tokens"], prompt["cost_usd"]) == (2, 10, 0.02)
    assert "  prompt hi" in box.ctl("trace", "run-known").stdout
    assert box.ctl("logs", "run-known").stdout.endswith(' starting {"n":1}\nprinted\n')

    totals = box.json("stats")
    assert (totals["runs"], totals["calls"], totals["cost_usd"], totals["known_cost_usd"]) == (2, 6, None, 0.02)
    assert "$0.0200 + unknown" in box.ctl("stats").stdout
    assert box.json("stats", "run-known")["cost_usd"] == 0.02


def test_trace_follows_a_run_to_its_end(box):
    box.agent("""
        async def main(input):
            await chidori.step("first", int)
            await chidori.step("second", gate, "second")
    """)
    box.start()
    following = box.spawn("chidorictl", "trace", "r", "--follow", "--json")
    assert json.loads(following.stdout.readline())["seq"] == 1
    box.open("second")
    assert json.loads(box.finish(following).stdout)["seq"] == 2


def test_output_is_utf_8_in_any_locale(attached):
    attached.run(lambda: "Zoë")
    box = attached.box
    assert "Zoë" in box.finish(box.spawn("chidorictl", "show", attached.id, env={"PYTHONIOENCODING": "ascii"})).stdout


def test_recorded_text_cannot_drive_the_terminal(shared_box):
    shared_box.agent(
        """
        async def main(input):
            text = "\\x1b]0;title\\x07\\x9b2J[bold]"
            print(text)
            chidori.log(text)
            await chidori.step(text, str, text)
            await chidori.input(text, details=text)
        """,
        "hostile.py",
    )
    started = shared_box.ctl("run", "hostile.py", "--id", "hostile", code=4)
    commands = [
        ["show", "hostile"],
        ["trace", "hostile"],
        ["logs", "hostile"],
        ["inbox"],
        ["trace", "hostile", "--json"],
    ]
    for text in [started.stderr, *(shared_box.ctl(*command).stdout for command in commands)]:
        assert "title" in text and not {"\x1b", "\x07", "\x9b"} & set(text)


@pytest.mark.slow
def test_a_100_mb_journal_is_traced_in_bounded_memory(box, tmp_path):
    box.agent("""
        async def main(input):
            for n in range(200):
                await chidori.step("blob", lambda n: os.urandom(2**18).hex(), n)
    """)
    box.ctl("run", "agent.py", "--id", "r")
    box.ctl("daemon", "restart")
    daemon = psutil.Process(box.daemon.pid)

    def private_bytes(process):  # The store's map is the kernel's cache, not the daemon's memory.
        memory = process.memory_info()
        return memory.rss - getattr(memory, "shared", 0)

    tracing = box.spawn("chidorictl", "trace", "r", "--json")
    client, at_rest = psutil.Process(tracing.pid), private_bytes(daemon)
    total = peak = 0
    for _ in range(199):
        peak = max(peak, private_bytes(client), private_bytes(daemon) - at_rest)
        total += len(tracing.stdout.readline())
    assert total + len(tracing.stdout.readline()) > 100 * 2**20
    assert peak < 70 * 2**20
    box.finish(tracing)
