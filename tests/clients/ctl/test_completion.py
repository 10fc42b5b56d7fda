"""Shell completion: what is offered, and what a real bash makes of it."""

import os
import pty
import select
import shutil

import pytest

from chidorictl import completing
from chidorid.operations import access
from support.box import until


def offered(answer):
    kind, *lines = answer.splitlines()
    return [line.partition("\t")[0] for line in lines] if kind == "words" else kind


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ap", ["approve", "apply"]),
        ("daemon st", ["start", "stop", "status"]),
        ("run a.py --bu", ["--budget"]),
        ("run ", "files"),
        ("run -i 'a=b c' --json ", "files"),
        ("run a.py --workspace ", "folders"),
        ("run a.py --id ", []),
        ("exec -- cat --n", "files"),
        ("ls --status pa", ["paused"]),
        ("ls --status=pa", ["paused"]),
        ("ls --status 'pa", ["paused"]),
        ("init -l ", ["python", "typescript", "go"]),
        ("schedule add n a.py --missed l", ["latest"]),
        ("completion z", ["zsh"]),
        ("nothing ", []),
        ("token nothing ", []),
    ],
)
def test_what_is_offered(line, expected):
    assert offered(completing.answer(f"chidorictl {line}")) == expected


def test_the_roles_offered_are_the_daemons():
    assert set(offered(completing.answer("chidorictl token create a --role "))) == set(access.ROLES)


def test_run_ids_come_from_a_running_daemon_and_none_is_started(box):
    def ids(line):
        return offered(box.ctl("__complete", f"chidorictl {line}").stdout)

    assert ids("show ") == ids("diff abcd ") == [] and not box.log()

    box.agent("async def main(input): return input['asks'] and await chidori.input('Sure?')")
    box.ctl("run", "agent.py", "--id", "007", "-i", "asks=false")
    box.ctl("run", "agent.py", "--id", "1e3", "-i", "asks=true", code=4)
    # A daemon that stalls is given up on, so each answer is waited for.
    assert until(lambda: ids("show ")) == ["1e3", "007"]
    assert until(lambda: ids("diff 1e3 0")) == until(lambda: ids("policy check p --run=0")) == ["007"]
    assert until(lambda: ids("answer ")) == ["1e3"]

    box.ctl("daemon", "stop")
    assert ids("show ") == [] and box.daemon is None


@pytest.mark.needs("bash")
def test_bash_completes_words_as_text(box):
    hostile = "a $(touch ran) `touch ran`;'*"
    (box.project / "runs" / hostile).mkdir(parents=True)
    (box.project / "runs/a\x1b[2J").mkdir()
    box.write("my agent.py", "")
    box.write("rc", box.ctl("completion", "bash").stdout + "PS1='ready> '\n")
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    box.spawn(shutil.which("bash"), "--rcfile", "rc", "-i", env={"TERM": "dumb"}, start_new_session=True, **streams)
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    until(lambda: shows(b"ready> "))
    # Ctrl-A goes back to the start of the line, so that bash prints the completed words and does not run them.
    typed = "chidorictl verif\tmy\t--runs-dir=runs a\t\x01printf '%s\\n' >words \x05; echo done$?\n"
    os.write(ours, typed.encode())
    until(lambda: shows(b"done0"))
    words = (box.project / "words").read_text().splitlines()
    assert words == ["chidorictl", "verify", "my agent.py", "--runs-dir=runs", hostile]
    assert not (box.project / "ran").exists()
    os.close(ours)
    os.close(theirs)
