"""`chidorictl exec` runs any command. tests/real_agents has the same with real coding agents."""

import os
import shutil
import subprocess
import sys

import pytest

from chidorid.languages import installations
from support.provider import says

pytestmark = pytest.mark.needs("bwrap")

ASKS = """\
import json, os, sys, urllib.request

def ask(text):
    body = json.dumps({"model": "test-model", "messages": [{"role": "user", "content": text}]}).encode()
    headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

answer = ask(sys.argv[1] + open("TASK.md").read() + sys.stdin.read())
open("answer.txt", "w").write(answer)
print(answer)
"""


@pytest.fixture
def user(shared_box, tmp_path):
    """A user with a project and a home folder of their own, on the shared daemon."""
    (tmp_path / "project").mkdir()
    user = shared_box.with_project(tmp_path / "project")
    user.env["PATH"] = f"{tmp_path}/.local/bin:/usr/bin:/bin"
    (tmp_path / ".local/bin").mkdir(parents=True)
    return user


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def venv(folder):
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", folder], check=True)
    return folder


def piped(user, data, *args, code=0):
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    process = user.spawn("chidorictl", *args, stdin=reading)
    os.close(reading)
    return user.finish(process, code)


def test_a_console_script_keeps_its_own_environment_and_its_commands_find_the_projects(user, tmp_path):
    tool = venv(tmp_path / ".local/share/pipx/venvs/tool")
    next(tool.glob("lib/*/site-packages")).joinpath("own_package.py").write_text("")
    script = executable(
        tool / "bin/tool",
        f"#!{tool}/bin/python\nimport os, sys, own_package\nprint(sys.prefix)\n"
        "os.system('python -c \"import sys; print(sys.prefix)\"; helper')\n",
    )
    (tmp_path / ".local/bin/tool").symlink_to(script)
    executable(tmp_path / ".local/bin/helper", "#!/bin/sh\necho helped\n")
    venv(user.project / ".venv")
    user.write(".gitignore", ".venv/\n")
    assert user.ctl("exec", "--", "tool").stdout == f"{tool}\n{user.project}/.venv\nhelped\n"
    assert user.json("run", script)["output"].startswith(f"{tool}\n")


@pytest.mark.needs("node")
def test_a_global_npm_package_finds_its_dependencies(user, tmp_path):
    packages = tmp_path / ".local/lib/node_modules"
    script = executable(packages / "tool/bin/cli.js", "#!/usr/bin/env node\nconsole.log(require('other'))\n")
    executable(packages / "other/index.js", "module.exports = 'found'\n")
    (tmp_path / ".local/bin/tool").symlink_to(script)
    user.env["PATH"] += f":{os.path.dirname(shutil.which('node'))}"
    assert user.ctl("exec", "--", "tool").stdout == "found\n"


def test_rustup_finds_its_toolchains_although_the_home_folder_is_empty(user, tmp_path):
    executable(tmp_path / ".rustup/toolchains/stable/cargo", "#!/bin/sh\necho stable\n")
    executable(tmp_path / ".cargo/bin/cargo", "#!/bin/sh\n${RUSTUP_HOME:-$HOME/.rustup}/toolchains/stable/cargo\n")
    user.env["PATH"] = f"{tmp_path}/.cargo/bin:{user.env['PATH']}"
    assert user.ctl("exec", "--", "cargo").stdout == "stable\n"


def test_what_lies_beside_a_folder_of_the_path_stays_hidden(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in (".cargo/bin/cargo", ".cargo/credentials.toml", ".local/bin/x", ".local/share/keyring", "bin/y", "z"):
        executable(tmp_path / name, "")
    folders = [tmp_path / name for name in (".cargo/bin", ".local/bin", "bin")]
    assert installations.needed_by_path(map(str, [*folders, tmp_path, "/", ".", "/missing"])) == folders


def test_a_script_in_the_project_writes_to_the_copy_and_its_output_is_shown_when_it_fails(user):
    executable(user.project / "work.sh", "#!/bin/sh\necho new > made.txt; printf 'out'; echo trouble >&2; exit 7\n")
    result = user.ctl("exec", "--id", "failing", "--", "./work.sh", code=1)
    assert result.stdout == "out" and "the command exited with code 7: trouble" in result.stderr
    assert user.ctl("logs", "failing").stdout == "trouble\nout"
    assert user.ctl("files", "failing", "made.txt").stdout == "new\n" and not (user.project / "made.txt").exists()
    again = user.ctl("resume", "failing", "--retry-failed", code=1)
    assert again.stdout == "out" and "is gone" not in again.stderr


def test_a_pipeline_ends_when_its_reader_does(user):
    pipeline = "while true; do echo line; done 2>/dev/null | head -n 1"
    assert user.ctl("exec", "--", "timeout", "20", "bash", "-c", pipeline).stdout == "line\n"


def test_what_cannot_be_run_is_refused_with_the_cure(user, tmp_path):
    user.write("plain.sh", "true")
    for words, cure in [
        (["--", "no-such-tool"], "no command 'no-such-tool' on your PATH"),
        (["--", "ls -l"], "sh -c"),
        (["--", "plain.sh"], "./plain.sh"),
        (["--", "./plain.sh"], "chmod +x"),
        (["ls"], "after --"),
        ([], "after --"),
        (["--workspace", "/", "--", "ls"], "holds a home folder"),
    ]:
        assert cure in user.error("exec", *words, code=2)
    assert "home folder" in user.error("exec", "--", "ls", code=2, env={"HOME": str(user.project)})
    with (user.project / "huge").open("w") as file:
        file.truncate(2**28)
    assert "128 MiB a file" in user.error("exec", "--", "ls")


def test_a_command_that_needs_a_terminal_is_told_so(user):
    assert "it seems to need a terminal" in user.ctl("exec", "--", "stty", code=1).stderr


def test_piped_input_reaches_the_program_exactly_and_its_secrets_are_not_stored(user):
    user.env["MY_TOKEN"] = secret = "sk-live-9d8f7a6b5c4e3f2a1b"
    data = b"\xff\x00" + secret.encode()
    printed = piped(user, data, "exec", "--id", "binary", "--env", "MY_TOKEN", "--", "cksum").stdout
    assert printed.encode() == subprocess.run(["cksum"], input=data, capture_output=True, check=True).stdout
    assert secret not in user.ctl("show", "binary", "--json").stdout
    user.write("reads.py", "import sys; print(sys.stdin.read().upper())")
    assert piped(user, "é\n".encode(), "run", "reads.py").stdout.splitlines()[1] == "É"


def test_the_program_reads_a_pipe_however_long_the_input_is(user):
    with user.write("long.txt", "x" * 2**21).open() as stdin:
        process = user.spawn("chidorictl", "exec", "--", "sh", "-c", "test -p /dev/stdin && wc -c", stdin=stdin)
    assert user.finish(process).stdout == f"{2**21}\n"


def test_a_pipe_that_stays_open_and_silent_does_not_hang_the_command(user):
    reading, writing = os.pipe()
    result = user.finish(user.spawn("chidorictl", "exec", "--", "wc", "-c", stdin=reading))
    os.close(reading)
    os.close(writing)
    assert result.stdout == "0\n" and "--stdin waits for it" in result.stderr


def test_a_run_of_a_command_is_forked_and_is_verified_against_another_checkout(user, provider, tmp_path):
    user.write("agent.py", ASKS)
    user.write("TASK.md", "Count the sheep.\n")
    user.env["PATH"] += f":{os.path.dirname(os.path.realpath(sys.executable))}"
    provider.will(says("three"), says("four"))
    assert piped(user, b"Quickly.", "exec", "--id", "sheep", "--", "python3", "agent.py", "Hello. ").stdout == "three\n"
    assert user.ctl("fork", "sheep", "--id", "sheep2").stdout == "four\n"
    assert user.json("show", "sheep2")["agent"] == "python3"
    assert {each.body["messages"][0]["content"] for each in provider.requests} == {"Hello. Count the sheep.\nQuickly."}

    checkout = shutil.copytree(user.project, tmp_path / "checkout", ignore=shutil.ignore_patterns("*.sock"))
    user.ctl("export", "sheep", "--fixture", checkout / "runs")
    recorded = [checkout, "sheep", "--runs-dir", checkout / "runs"]
    user.ctl("verify", *recorded)
    assert "Goodbye" in user.ctl("replay", checkout, "sheep", "--", "python3", "agent.py", "Goodbye. ", code=3).stderr

    (checkout / "agent.py").write_text(f"# A refactor.\n{ASKS}")
    assert "+# A refactor." in user.ctl("verify", *recorded, code=3).stderr
    user.ctl("replay", checkout, "sheep")
    (checkout / "TASK.md").write_text("Count the goats.\n")
    assert "goats" in user.ctl("replay", checkout, "sheep", code=3).stderr
    assert "the project's folder" in user.error("replay", "agent.py", "sheep", code=2)
    assert len(provider.requests) == 2


def test_a_slow_command_of_a_pipeline_is_waited_for(user):
    writer = user.spawn("python", "-c", "print(input())", stdin=subprocess.PIPE, process_group=0)
    reader = user.spawn("chidorictl", "exec", "--", "cat", stdin=writer.stdout, process_group=writer.pid)
    assert "waiting for standard input to end" in reader.stderr.readline()
    writer.stdin.write("late\n")
    writer.stdin.flush()
    assert user.finish(reader).stdout == "late\n"


def test_a_shell_with_another_key_or_url_than_the_daemon_is_told_or_refused(box, provider):
    box.env |= provider.env | {"SHOP_API_KEY": "one"}
    # The daemon is started afresh, since the system does not show the variables of one that was forked warm.
    assert "note:" not in box.finish(box.spawn("chidorictl", "exec", "--", "true")).stderr

    other = {"OPENAI_API_KEY": "sk-another-account", "SHOP_API_KEY": "two"}
    said = box.ctl("exec", "--", "true", env=other).stderr
    assert "model calls use the daemon's OPENAI_API_KEY, and" in said
    assert "chidorictl daemon restart" in said
    assert "sk-another-account" not in said and provider.KEY not in said

    refused = box.ctl("exec", "--", "true", env={"OPENAI_BASE_URL": f"{provider.url}/own"}, code=1).stderr
    assert "another server than this shell's OPENAI_BASE_URL" in refused and len(box.lines("ls")) == 2


def test_a_command_on_the_path_that_hides_the_projects_own_is_pointed_out(user, tmp_path):
    executable(tmp_path / ".local/bin/tool", "#!/bin/sh\necho installed\n")
    own = executable(user.project / ".venv/bin/tool", "#!/bin/sh\necho own\n")

    hidden = user.ctl("exec", "--", "tool")
    assert hidden.stdout == "installed\n"
    assert "for the project's own, write .venv/bin/tool" in hidden.stderr

    activated = user.ctl("exec", "--", "tool", env={"PATH": f"{own.parent}:{user.env['PATH']}"})
    assert activated.stdout == "own\n"
    assert "project's own" not in activated.stderr
