"""The agents with no SDK in examples/bare, and what is captured of a shell script."""

import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from chidori_common import capture
from support import toolchains
from support.box import until
from support.provider import fails, once_set, says

BARE = toolchains.ROOT / "examples" / "bare"


@pytest.fixture(
    params=[
        pytest.param("shell", marks=pytest.mark.needs("grpcurl")),
        pytest.param("java", marks=[pytest.mark.needs("java"), pytest.mark.timeout(600)]),
    ]
)
def entry(request, box, provider):
    """The agent, in a project of its own, under the sandbox."""
    box.env |= provider.env
    if request.param == "shell":
        program, name = "grpcurl", "agent.sh"
        shutil.copytree(BARE / "shell", box.project, dirs_exist_ok=True)
    else:
        program, name = "java", "agent"
        subprocess.run([BARE / "java" / "build"], check=True)
        shutil.copy(BARE / "java" / "target" / name, box.project)
    found = Path(shutil.which(program, path=box.env["PATH"]))  # which may be a link
    box.configure(f'sandbox.read = ["{found.parent}", "{found.resolve().parents[1]}"]\nruns.park_after_s = 0')
    return name


def start(box, entry, *flags, code=0):
    return box.json("run", entry, "-i", '"Say hello"', "--model", "openai:test-model", "--id", "r", *flags, code=code)


def test_it_resumes_after_a_kill_on_its_recorded_source(box, provider, entry):
    released = threading.Event()
    provider.will(once_set(released, says("Hello")))
    start(box, entry, "--detach")
    until(lambda: provider.requests)
    for name in (entry, "chidori.sh"):
        box.write(name, "exit 9")
    os.killpg(box.agent_pid(), signal.SIGKILL)
    until(lambda: box.json("show", "r")["epoch"] == 2)
    released.set()

    assert box.json("wait", "r", code=4)["waits"][0]["prompt"] == "Publish it?"
    until(lambda: not box.json("show", "r")["pid"])  # It is parked.
    box.ctl("answer", "r", "yes")
    report = box.json("wait", "r")
    ticket, reply, _ = (record["result"] for record in box.lines("trace", "r"))
    assert report["output"] == {"ticket": ticket, "reply": reply, "verdict": "yes"}
    assert reply["content"][0]["text"] == "Hello" and report["isolation"]
    logs = box.ctl("logs", "r").stdout
    assert len(provider.requests) == logs.count("drawing a ticket") == 1
    assert "another process" not in logs  # Being parked is no error.


@pytest.mark.slow
def test_it_passes_its_drill(box, provider, entry):
    provider.will(says("Hello"))
    start(box, entry, code=4)
    box.ctl("answer", "r", "yes")
    box.ctl("wait", "r")
    assert box.drill(entry, "r")["positions"] == 4


def test_a_failed_call_fails_the_run(box, provider, entry):
    provider.will(fails(400, 'no "such" model'))
    report = start(box, entry, code=1)
    assert report["error_type"] == "chidori.ProviderError" and 'no "such" model' in report["error"]


@pytest.mark.parametrize(
    "line",
    [
        ". ./lib/my.sh",
        "source lib/my.sh  # and a remark",
        '. "$(dirname "$0")/lib/my.sh"',
        ". $(dirname $0)/lib/my.sh",
        '. "`dirname $0`"/lib/my.sh',
        'source "$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)/lib/my.sh"',
        '[ -n "$X" ] && . "${0%/*}/lib/my.sh"; echo done',
        "if true; then . \"$HERE\"/'lib/my.sh'; fi",
        '  . "$CHIDORI_PINNED_ROOT/lib/../lib/my.sh" argument',
    ],
)
def test_sourced_files_are_captured_and_so_are_theirs(tmp_path, line):
    files = {"agent": f"#!/usr/bin/env bash\n{line}\n", "lib/my.sh": '. "$DIR/my words.sh"', "lib/my words.sh": ""}
    (tmp_path / "lib").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert sorted(capture.capture(tmp_path / "agent", tmp_path).files) == sorted(files)


@pytest.mark.parametrize(("text", "flaw"), [("#!/bin/sh\r\n:\r\n", "CRLF"), ("\ufeff#!/bin/sh\n:\n", "byte order")])
def test_a_script_from_windows_is_refused_with_a_command_that_cures_it(tmp_path, text, flaw):
    script = tmp_path / "my agent"
    script.write_bytes(text.encode())
    with pytest.raises(capture.BadSource, match=flaw) as refusal:
        capture.capture(script, tmp_path)
    subprocess.run(str(refusal.value).partition("run: ")[2], shell=True, check=True)
    assert capture.capture(script, tmp_path).files["my agent"] == b"#!/bin/sh\n:\n"


def test_what_is_secret_outside_or_not_sourced_is_left_out(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    for name in ("outside.sh", "project/.env", "project/old.sh", "project/target"):
        (tmp_path / name).touch()
    lines = [". ./.env", ". ../outside.sh", "# . ./old.sh", "cp -r . target", ". ./absent.sh", '. "$1"', ". agent.sh"]
    (root / "agent.sh").write_text("\n".join(lines))
    assert list(capture.capture(root / "agent.sh", root).files) == ["agent.sh"]
