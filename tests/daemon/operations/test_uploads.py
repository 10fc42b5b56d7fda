"""What the clients upload from a folder, and which workspaces the daemon refuses to start a run with."""

import os
import subprocess
from contextlib import closing
from pathlib import Path

import grpc
import pytest

from chidori_client.tooling import Upload
from chidori_journal.model.facts import HostFolder
from chidori_journal.model.files import Manifest
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_proto.v1 import common_pb2, runs_pb2
from chidori_proto.v1.common_pb2 import FILE_KIND_FOLDER, FILE_KIND_LINK, File

SDK = Path(__file__).parents[3] / "clients" / "typescript"
CLIENTS = ["chidorictl", pytest.param("typescript", marks=pytest.mark.needs("node"))]


def shell(folder, script):
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def upload(box, client, folder, env=None):
    """Queue a run on the folder. Return what the client warned of, the host folder, and each entry with its content."""
    env = {"GIT_CONFIG_GLOBAL": os.devnull} | (env or {})
    if client == "chidorictl":
        printed = box.ctl("run", "--agent", "a", "--id", "r", "--detach", "--workspace", folder, env=env)
    else:
        subprocess.run([SDK / "scripts/setup"], check=True)
        program = f"""
            import {{ Client }} from "{SDK}/dist/index.js";
            const client = new Client();
            await client.start("a", {{}}, {{ id: "r", workspace: "{folder}" }});
            await client.close();"""
        printed = box.finish(box.spawn("/usr/bin/env", "node", box.write("start.mjs", program), env=env))
    box.ctl("daemon", "stop")
    with closing(LmdbStore(box.home / "store")) as store:
        inputs = store.run("r").inputs
        entries = Manifest.decode(store.blob(inputs.workspace)).entries
        contents = {path: (file, file.blob and store.blob(file.blob)) for path, file in entries.items()}
    return printed.stderr, inputs.host_folder, contents


@pytest.mark.parametrize("client", CLIENTS)
def test_modes_times_links_empty_folders_and_odd_names_are_kept(box, client):
    folder = box.write("tree/run.sh", "true").parent
    box.write("outside/private", "not to be read")
    shell(folder, "chmod 4750 run.sh; mkdir -p empty/deep; chmod 755 empty; ln -s ../outside out; mkfifo pipe")
    os.utime(folder / "run.sh", ns=(0, 1_600_000_000_123_456_789))
    (folder / os.fsdecode(b"\xc3\xa9\xff")).mkdir(mode=0o700)
    (folder / os.fsdecode(b"\xc3\xa9\xff/-a\nb")).write_text("odd")
    (folder / "dangling").symlink_to(os.fsdecode(b"/no/\xfe"))
    warning, host_folder, entries = upload(box, client, folder)
    assert {path: (file.kind, content) for path, (file, content) in entries.items()} == {
        "run.sh": ("file", b"true"),
        "empty/deep": ("folder", ""),
        "out": ("link", b"../outside"),
        "dangling": ("link", b"/no/\xfe"),
        "é\0ff": ("folder", ""),
        "é\0ff/-a\nb": ("file", b"odd"),
    }
    script, _ = entries["run.sh"]
    assert (script.mode, script.modified_ns, entries["é\0ff"][0].mode) == (0o750, 1_600_000_000_123_456_789, 0o700)
    assert "1 special (pipe)" in warning and host_folder == HostFolder(str(folder))


@pytest.mark.parametrize("client", CLIENTS)
def test_the_shallowest_ignored_folders_are_named_but_no_caches_or_keys(box, client):
    folder = box.write("tree/.gitignore", "out/\nzz/\n__pycache__/\n.aws/\n.env\n").parent
    for name in ("zz/a", "__pycache__/a", ".aws/config", "settings/.env", *(f"p{n:02}/out/a" for n in range(70))):
        box.write(f"tree/{name}", "")
    for number in range(70):
        box.write(f"tree/p{number:02}/kept", "")
    warning, host_folder, _ = upload(box, client, folder)
    assert host_folder.ignored_folders == ("zz", *(f"p{number:02}/out" for number in range(63)))
    assert "only 64 of the 71" in warning


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("options", "then"),
    [("", "git update-index --split-index"), ("--object-format=sha256", "git worktree add -q --detach ../tree")],
    ids=["repository", "worktree"],
)
def test_git_works_in_a_copy_of_the_workspace(box, client, options, then):
    real = box.write("real/a.txt", "one\n").parent
    shell(
        real, f"git init -q {options}; git config user.name 'A \"B\" C'; git remote add origin https://u:pw@example.com"
    )
    shell(real, f"touch .npmrc; git add .; git -c user.email=a@b commit -qm first; git tag v1; {then}")
    folder = box.project / "tree" if "worktree" in then else real
    shell(folder, "echo two >> a.txt")
    _, host_folder, entries = upload(box, client, folder)
    assert host_folder.git_objects == str(real / ".git/objects")
    assert b"example.com" not in entries[".git/config"][1] and not any("hooks" in path for path in entries)

    copy = box.project / "copy"
    for path, (file, content) in entries.items():
        (copy / path if file.is_folder else (copy / path).parent).mkdir(parents=True, exist_ok=True)
        if not file.is_folder:
            (copy / path).write_bytes(content)
    (copy / ".git/host-objects").symlink_to(host_folder.git_objects)
    assert shell(copy, "git status --short") == " M a.txt\n"  # The key file is left out, but is not taken for deleted.
    assert shell(copy, "git commit -qam second; git log --format=%an:%s v1..") == 'A "B" C:second\n'
    assert shell(folder, "git log --format=%s; git ls-files -t") == "first\nH .npmrc\nH a.txt\n"


def test_a_worker_cannot_name_a_folder_of_the_host(box):
    token = box.json("token", "create", "w", "--role", "worker")["token"]
    _, host_folder, entries = upload(box, "chidorictl", box.write("tree/a", "").parent, {"CHIDORI_TOKEN": token})
    assert host_folder is None and list(entries) == ["a"]


def test_a_daemon_on_another_host_gets_no_host_folder_and_no_git_folder(tmp_path):
    shell(tmp_path, "git init -q; touch a")
    sending, start = Upload(tmp_path, is_local=False), runs_pb2.StartRequest()
    list(sending.requests())
    sending.fill(start)
    assert [file.path for file in start.workspace] == ["a"] and not start.HasField("host_folder")


def entry(path, content=b"x", **fields):
    return File(path=path, **fields), content


LINK = entry("a", kind=FILE_KIND_LINK)
FOLDER = entry("a/b", None, kind=FILE_KIND_FOLDER)


@pytest.mark.parametrize(
    ("entries", "host_folder", "message"),
    [
        ([LINK, entry("a/b")], None, "a is a link"),
        ([LINK, FOLDER], None, "a is a link"),
        ([FOLDER, LINK], None, "a is a folder"),
        ([entry("a/b"), FOLDER], None, "a/b is a file"),
        ([entry(".", None, kind=FILE_KIND_FOLDER)], None, "is a folder"),
        ([entry("/tmp/a")], None, "would leave"),
        ([entry("\0ff/../../a")], None, "would leave"),
        ([entry("\x002e\x002e/a")], None, "not UTF-8"),
        ([entry("\0c3\0a9")], None, "not UTF-8"),
        ([entry("\0ff" * 256)], None, "over the limit"),
        ([entry("a", mode=0o4755)], None, "mode"),
        ([entry("a", kind=9)], None, "kind"),
        ([entry("a", kind=FILE_KIND_FOLDER)], None, "no id"),
        ([entry("a", b"", kind=FILE_KIND_LINK)], None, "target"),
        ([entry("a", b"b\0", kind=FILE_KIND_LINK)], None, "target"),
        ([], {"path": "project"}, "absolute"),
        ([], {"path": "/project/.."}, "absolute"),
        ([], {"path": "/project", "git_objects": "objects"}, "absolute"),
        ([], {"path": "/project", "ignored_folders": ["../a"]}, "would leave"),
        ([], {"path": "/project", "ignored_folders": [".git/a"]}, "outside .git"),
        ([], {"path": "/project", "ignored_folders": ["a", "a/b"]}, "lies in another"),
        ([], {"path": "/project", "ignored_folders": map(str, range(65))}, "more than 64"),
        ([LINK], {"path": "/project", "ignored_folders": ["a/b"]}, "a is a link"),
        ([entry(".git", kind=FILE_KIND_LINK)], {"path": "/project", "git_objects": "/objects"}, ".git is a link"),
    ],
)
def test_a_workspace_that_could_leave_its_tree_is_refused(attached, entries, host_folder, message):
    start = runs_pb2.StartRequest(id=attached.id, agent="a", queue=True, input=b"1")
    for file, content in entries:
        start.workspace.append(file)
        if content is not None:
            (start.workspace[-1].id,) = attached.runs.Upload(runs_pb2.UploadRequest(contents=[content])).ids
    if host_folder:
        start.host_folder.CopyFrom(common_pb2.HostFolder(**host_folder))
    with pytest.raises(grpc.RpcError) as refused:
        attached.runs.Start(start)
    assert refused.value.code() is grpc.StatusCode.INVALID_ARGUMENT and message in refused.value.details()
    assert not attached.exists()
