"""A command can change only its private copy, within its run's policy and limits."""

import json
import os
import shutil
import socket
import subprocess
import sys
import zlib
from contextlib import suppress

import pytest

from chidori_client import Denied, InvalidCall, chidori
from chidori_journal.storage.lmdb.store import LmdbStore
from support.box import until

pytestmark = pytest.mark.slow

RUN_EACH = """
    async def main(input):
        results = []
        for line in input["lines"]:
            try:
                done = await chidori.exec(line, env=input.get("env"))
                results.append([done.code, done.stdout])
            except Exception as error:
                results.append([type(error).__name__, str(error)])
        return results
"""


def run_each(box, *lines, flags=(), **input):
    box.agent(RUN_EACH)
    box.write("input.json", json.dumps({"lines": lines, **input}))
    return box.json("run", "agent.py", "--input", "@input.json", *flags)["output"]


@pytest.fixture
def repository(box, tmp_path):
    """A git repository with a commit, a key file and an ignored folder."""
    folder = tmp_path / "repository"
    (folder / "vendor/package").mkdir(parents=True)
    for name, text in {
        ".gitignore": "vendor/\n",
        "code": "old\n",
        ".env": "K=1\n",
        "vendor/package/lib": "lib\n",
    }.items():
        (folder / name).write_text(text)
    for line in ("init -q", "add code .gitignore", "-c user.name=a -c user.email=a@example.com commit -qm first"):
        subprocess.run(["git", *line.split()], cwd=folder, check=True)
    return folder


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_git_and_ignored_folders_work_and_the_real_folder_does_not_change(box, backend, repository):
    before = contents_of(repository)
    results = run_each(
        box,
        "cat vendor/package/lib; git status --short",
        "echo new > code; git diff --stat | head -1; git commit -qam second",
        "git log --format=%s",
        f"cat .env || cat {repository}/.env",
        f"echo changed > vendor/package/lib; echo escaped >> {repository}/code",
        flags=("--workspace", repository),
    )
    assert results[:3] == [[0, "lib\n"], [0, " code | 2 +-\n"], [0, "second\nfirst\n"]]
    assert results[3] == [1, ""]
    assert contents_of(repository) == before


@pytest.mark.needs("bwrap")
def test_a_command_works_at_the_usual_path_and_its_changes_to_an_ignored_folder_are_kept(box, repository):
    if "--overlay" not in subprocess.run(["bwrap", "--help"], capture_output=True, text=True).stdout:
        pytest.skip("this bubblewrap has no overlays")
    (repository / "vendor/gone").write_text("")
    box.agent("""
        async def main():
            await chidori.exec("cd vendor; rm -r gone package; mkdir package; echo new > package/other")
            await chidori.input("Go on?")
            return (await chidori.exec("pwd; find vendor -type f")).stdout.split()
    """)
    box.ctl("run", "agent.py", "--id", "r", "--workspace", repository, code=4)
    box.ctl("daemon", "restart")
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == [str(repository), "vendor/package/other"]
    assert (repository / "vendor/gone").exists()


def test_the_projects_virtual_environment_is_the_one_that_runs(box, backend, repository):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repository / ".venv"], check=True)
    (next(repository.glob(".venv/lib/*/site-packages")) / "only_here.py").write_text("print('found')")
    (repository / ".gitignore").write_text(".venv/\n")
    assert run_each(box, "python -c 'import only_here'", flags=("--workspace", repository)) == [[0, "found\n"]]


def test_a_command_reaches_no_server_and_no_file_of_the_daemon(box, backend, site, tmp_path):
    port = site.url.rpartition(":")[2]
    connect = f"{sys.executable} -c \"import socket; socket.create_connection(('127.0.0.1', {port}))\""
    results = run_each(box, connect, f"cat {box.home}/operator.token", f"touch {box.project}/new", "env")
    assert [code for code, _ in results] == [1, 1, 1, 0] and not (box.project / "new").exists()
    assert "TOKEN" not in results[3][1] and "API_KEY" not in results[3][1]


def test_a_link_is_stored_as_a_link_and_never_followed(box, backend, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_text("private")
    box.agent(f"""
        async def main():
            await chidori.exec("mkdir was-folder; touch was-folder/private")
            await chidori.exec("rm -r was-folder; ln -s {outside} was-folder; ln -s {outside}/private link")
            try:
                await chidori.workspace.write("was-folder/private", "overwritten")
            except OSError as error:
                return [str(error), await chidori.workspace.list(), (await chidori.exec("readlink link")).stdout]
    """)
    error, listed, target = box.json("run", "agent.py")["output"]
    assert "is a link" in error and listed == [] and target == f"{outside}/private\n"
    assert (outside / "private").read_text() == "private"


def test_a_calls_variables_apply_only_inside_the_sandbox(box, backend, tmp_path):
    # The dynamic loader of any process that has these variables writes a file.
    env = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": str(tmp_path / "escaped")}
    assert run_each(box, "echo $LD_DEBUG", env=env)[0][1].endswith("files\n")
    assert not list(tmp_path.glob("escaped*"))


def test_a_secret_that_a_command_writes_or_prints_is_not_stored(box):
    secret = "sk-" + os.urandom(16).hex()
    box.agent("""
        async def main():
            key = os.environ["SERVICE_KEY"]
            printed = (await chidori.exec("echo $KEY | tee settings", env={"KEY": key})).stdout
            await chidori.input("Go on?")
            return [printed == key + "\\n", (await chidori.exec("cat settings")).stdout == printed]
    """)
    box.ctl("run", "agent.py", "--id", "r", "--env", "SERVICE_KEY", env={"SERVICE_KEY": secret}, code=4)
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == [True, True]
    box.ctl("files", "r", "-o", "out")
    assert (box.project / "out/settings").read_text() == "__redacted_SERVICE_KEY__\n"
    assert secret not in box.ctl("trace", "r", "--json").stdout


def test_a_secret_that_a_command_commits_is_not_stored_and_comes_out_in_no_branch(box, repository):
    secret = "sk-" + os.urandom(16).hex()
    box.agent("""
        async def main():
            await chidori.exec("echo $KEY > code; git commit -qam key", env={"KEY": os.environ["SERVICE_KEY"]})
            await chidori.input("Go on?")
            return (await chidori.exec("git show HEAD:code")).stdout == os.environ["SERVICE_KEY"] + "\\n"
    """)
    box.env["SERVICE_KEY"] = secret
    box.ctl("run", "agent.py", "--id", "r", "--env", "SERVICE_KEY", "--workspace", repository, code=4)
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] is True
    assert "SERVICE_KEY into git" in box.error("apply", "r", "--branch", "fix")
    box.ctl("daemon", "stop")
    store = LmdbStore(box.home / "store")
    stored = [store.blob(blob) for blob in set(store.blobs_of(store.run("r")))]
    store.close()
    for blob in list(stored):
        with suppress(zlib.error):
            stored.append(zlib.decompress(blob))
    assert any(blob.startswith(b"commit ") for blob in stored)
    assert not any(secret.encode() in blob for blob in stored)


@pytest.mark.parametrize("line", ["head -c 30000000 /dev/zero > large", "while :; do seq 99999 > f$((n += 1)); done"])
def test_a_command_that_writes_past_the_limit_fails_and_is_undone(box, line):
    box.configure("sandbox.workspace_mb = 10")
    (error, message), after = run_each(box, line, "ls")
    assert error == "LimitExceeded" and "sandbox.workspace_mb = 10" in message and after == [0, ""]


def test_a_limit_of_the_sandbox_is_told_from_an_exit_code_of_the_command(box):
    box.configure("sandbox.processes = 20")
    own, (error, message) = run_each(box, "exit 203", "for n in $(seq 40); do sleep 30 & done; wait")
    assert own == [203, ""] and error == "LimitExceeded" and "sandbox.processes" in message


ONLY_SRC = """
    [[rule]]
    target = ["workspace:write", "workspace:delete"]
    decision = "allow"
    args.path = { under = "src" }

    [[rule]]
    target = ["workspace:write", "workspace:delete"]
    decision = "deny"
"""


def test_a_command_may_write_only_what_the_workspace_calls_may(box):
    flags = ("--policy", box.write("policy.toml", ONLY_SRC))
    allowed, (error, message), after = run_each(box, "mkdir src; touch src/a", "touch src/b c", "ls -R", flags=flags)
    assert allowed == [0, ""] and error == "Denied" and "'c'" in message
    assert after == [0, ".:\nsrc\n\n./src:\na\n"]


def test_no_command_runs_where_policy_hides_a_file_or_the_run_is_untrusted(box):
    hiding = box.write("policy.toml", '[[rule]]\ntarget = "workspace:read"\ndecision = "deny"\nargs.path = "a"')
    for flags in (("--policy", hiding), ("--untrusted",)):
        assert run_each(box, "true", flags=flags)[0][0] == Denied.__name__


def test_input_folder_exit_code_and_long_output(attached):
    async def main():
        await chidori.workspace.write("inner/file", "")
        given = await chidori.exec(["sh", "-c", "cat; ls; echo no >&2; exit 3"], cwd="inner", stdin="in\n")
        assert (given.code, given.stdout, given.stderr) == (3, "in\nfile\n", "no\n")
        assert (await chidori.exec(["no-such-program"])).code == 127
        assert (await chidori.exec([""])).code == 127
        long = await chidori.exec("seq 1000000")
        assert long.truncated and long.stdout.startswith("1\n2\n") and long.stdout.endswith("\n1000000\n")
        assert len(long.stdout) < 2**21
        with pytest.raises(OSError, match="no folder"):
            await chidori.exec("true", cwd="missing")
        with pytest.raises(InvalidCall):
            await chidori.exec("true", cwd="..")
        await chidori.exec("mkfifo pipe")

    attached.run(main)
    assert any("pipes are not kept" in warning for warning in attached.warnings())


def test_a_command_cannot_lock_later_commands_out_of_the_workspace(box, backend):
    assert run_each(box, "touch kept; chmod 000 $TMPDIR .", "touch $TMPDIR/new && ls") == [[0, ""], [0, "kept\n"]]


@pytest.mark.parametrize("name, depth", [("d", 3000), ("d" * 200, 30)], ids=["many folders", "long names"])
def test_folders_that_are_too_deep_to_keep_leave_nothing_on_the_disk(box, name, depth):
    nest = f"import os; [(os.mkdir('{name}'), os.chdir('{name}')) for _ in range({depth})]; os.chmod('.', 0)"
    (error, message), after = run_each(box, f'{sys.executable} -c "{nest}"', "ls")
    assert error == "OSError" and "too long" in message and after == [0, ""]
    until(lambda: not any((box.home / "copies").iterdir()))


def run_with_secret(box, call):
    """Run an agent that makes a call, which must fail. Return the error's text, and the secret in `env`."""
    secret = "sk-" + os.urandom(16).hex()
    box.agent(f"""
        async def main():
            env = {{"KEY": os.environ["SERVICE_KEY"]}}
            try:
                await {call}
            except Exception as error:
                return str(error)
    """)
    done = box.json("run", "agent.py", "--id", "r", "--env", "SERVICE_KEY", env={"SERVICE_KEY": secret})
    return done["output"], secret


def test_the_output_that_a_timeout_quotes_is_not_cut_inside_a_secret(box):
    message, secret = run_with_secret(box, "chidori.exec('printf $KEY%01980d 0; sleep 60', env=env, timeout=6)")
    assert "it printed" in message and secret[-16:] not in box.ctl("trace", "r", "--json").stdout + message


@pytest.mark.parametrize("program", ["touch", "mkdir", "mkfifo"])
def test_a_command_that_names_a_file_after_a_secret_is_undone(box, program):
    message, secret = run_with_secret(box, f"chidori.exec('{program} cache-$KEY', env=env)")
    assert "cache-__redacted_SERVICE_KEY__" in message and "undone" in message
    assert secret.encode() not in (box.home / "store/data.mdb").read_bytes()


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["stream", "datagram"])
def test_a_command_reaches_no_unix_socket_of_the_host(box, backend, tmp_path_factory, kind):
    path = str(tmp_path_factory.mktemp("unix") / "s")
    if kind == socket.SOCK_STREAM:
        attempts = [f"socket(AF_UNIX).connect('{path}')"]
    else:
        senders = ("socket(AF_UNIX, SOCK_DGRAM)", "socket(AF_UNIX, SOCK_RAW)", "socketpair(AF_UNIX, SOCK_DGRAM)[0]")
        attempts = [f"{sender}.sendto(b'x', '{path}')" for sender in senders]
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind(path)
        if kind == socket.SOCK_STREAM:
            server.listen()
        lines = [f'{sys.executable} -c "from socket import *; {each}"' for each in ("socketpair()", *attempts)]
        assert [code for code, _ in run_each(box, *lines)] == [0] + [1] * len(attempts)


def test_a_command_sets_no_attribute_of_a_real_file_and_can_still_copy_with_modes(box, backend, repository):
    real = repository / "vendor/package/lib"
    mark = "import os; os.setxattr(os.open('vendor/package/lib', os.O_RDONLY), 'user.mark', b'1')"
    lines = f'{sys.executable} -c "{mark}"', "mkdir -m 750 a; cp -r --preserve=mode a b && stat -c %a b"
    assert run_each(box, *lines, flags=("--workspace", repository))[1] == [0, "750\n"]
    assert "user.mark" not in os.listxattr(real)


def test_a_command_can_read_the_files_that_name_the_system_as_pip_does(box, backend):
    line = "for file in /etc/debian_version /etc/lsb-release; do [ ! -e $file ] || cat $file || exit; done > /dev/null"
    assert run_each(box, line) == [[0, ""]]


def test_a_command_sets_the_times_of_its_own_files_only(box, backend, repository):
    real = [repository / "code", repository / "vendor/package/lib"]
    before = [path.stat().st_mtime_ns for path in real]
    own = "touch now; touch -d @5 new; ln -s new link; touch -h -d @7 link; cp -p new copy; stat -c %Y new link copy"
    lines = own, f"touch -c -d @9 {real[0]} vendor/package/lib", "touch -d @9 - 1< vendor/package/lib"
    assert run_each(box, *lines, flags=("--workspace", repository))[0] == [0, "5\n7\n5\n"]
    assert [path.stat().st_mtime_ns for path in real] == before


def test_a_command_can_open_its_input_by_name(box, backend):
    box.agent('async def main(): return (await chidori.exec("cat /dev/stdin", stdin="given")).stdout')
    assert box.json("run", "agent.py")["output"] == "given"


@pytest.mark.skipif(not shutil.which("chattr"), reason="chattr is not installed")
def test_a_command_sets_no_flag_of_a_real_file(box, backend, repository):
    def flags():
        return subprocess.run(["lsattr", repository / "vendor/package/lib"], capture_output=True).stdout

    before = flags()
    run_each(box, "chattr +d vendor/package/lib", flags=("--workspace", repository))
    assert flags() == before
