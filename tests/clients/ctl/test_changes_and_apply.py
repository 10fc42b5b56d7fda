"""Taking a run's changes: `changes`, `apply` and `files`, and what `trace` and `show` say about them."""

import json
import os
import pty
import secrets
import shutil
import signal
import stat
import subprocess
from contextlib import suppress
from itertools import count

import grpc
import pytest

from chidori_proto.v1 import history_pb2
from chidori_proto.v1.history_pb2_grpc import HistoryStub

AGENT = """
    async def main(input):
        for line in input["lines"]:
            result = await chidori.exec(line)
            assert result.code == 0, result.stderr
"""
EVERY_KIND = r"""
    echo more >> text.txt; printf 'no newline' > new.txt; printf '\0\1\377' > data.bin; : > empty; chmod +x script
    rm gone.txt; rm -r old; rm link; ln -s /nowhere/at/all link; rm swap; mkdir swap; echo inside > swap/file
    rm -r was-folder; echo file > was-folder; rm was-link; echo plain > was-link
    mkdir -p deep/er; ln -s ../.. deep/er/up
    echo a > "$(printf 'not\377utf8')"; echo b > "$(printf 'new\nline')"; echo c > ./-rf; echo d > 'sp ace "é\'
    echo __redacted_NOT_A_SECRET__ > lookalike
"""
# This is `chidorictl`, which gets a SIGKILL just before the change to a folder whose number is its first argument.
KILLED_AT = """
import os, signal, sys
from chidorictl.main import main
left = int(sys.argv.pop(1))
def hook(event, args):
    global left
    if event in ("os.rename", "os.mkdir", "os.rmdir", "os.remove") and args[-1] != -1:
        left -= 1
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
main()
"""
SECRET = "sk-planted-Zq8Xw3Lm7Rt2Vb9Nc4"


class Project:
    """A folder `src` with some files, and one run that works on it."""

    def __init__(self, box):
        self.box, self.folder, self.id = box, box.project / "src", secrets.token_hex(6)
        for name in ("text.txt", "gone.txt", "script", "swap", "same.txt", "old/a/b.txt", "was-folder/file"):
            box.write(f"src/{name}", f"{name}\n")
        (self.folder / "data.bin").write_bytes(bytes(range(256)))
        (self.folder / "link").symlink_to("text.txt")
        (self.folder / "was-link").symlink_to("same.txt")

    def run(self, *lines, flags=(), env=None):
        self.box.agent(AGENT)
        self.box.write("input.json", json.dumps({"lines": lines}))
        arguments = ("--id", self.id, "--workspace", "src", "-i", "@input.json", *flags)
        return self.box.ctl("run", "agent.py", *arguments, env=env)

    def copy(self, name, after=""):
        """Return a copy of the folder, in which a shell line may have run."""
        copy = shutil.copytree(self.folder, self.box.project / name, symlinks=True)
        self.sh(after, copy)
        return copy

    def sh(self, line, folder=None, stdin=b""):
        env = self.box.env | {"GIT_CEILING_DIRECTORIES": str(self.box.project)}
        done = subprocess.run(["sh", "-ec", line], cwd=folder or self.folder, env=env, input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def commit_all(self):
        self.sh("git init -q -b main; git config user.name Me; git config user.email me@example.com")
        self.sh("git add -A; git commit -qm first")

    def changed(self, *flags):
        return {each["path"]: each["change"] for each in self.box.lines("changes", self.id, *flags)}

    def patch(self, *flags):
        process = self.box.spawn("chidorictl", "changes", self.id, *flags)
        return process.stdout.buffer.read()


def tree(folder):
    """Return each entry's content, target or kind, and each file's mode."""
    entries = {}
    for path in folder.rglob("*"):
        name, mode = str(path.relative_to(folder)), path.lstat().st_mode
        if stat.S_ISLNK(mode):
            entries[name] = os.readlink(path)
        elif ".git" not in path.parts:
            entries[name] = "folder" if stat.S_ISDIR(mode) else (path.read_bytes(), oct(mode))
    return entries


@pytest.fixture
def project(shared_box, tmp_path):
    umask = os.umask(0o022)
    yield Project(shared_box.with_project(tmp_path))
    os.umask(umask)


def test_the_patch_apply_and_extract_each_give_what_the_commands_would_have_made(project):
    box, before = project.box, tree(project.folder)
    project.run(EVERY_KIND, "mkdir -p hollow/inner; chmod 600 same.txt")
    assert tree(project.folder) == before
    expected = project.copy("expected", EVERY_KIND)
    patched = project.copy("patched")
    project.sh("git apply", patched, project.patch())
    assert tree(patched) == tree(expected)

    project.sh("mkdir -p hollow/inner; chmod 600 same.txt", expected)
    box.ctl("files", project.id, "-o", "fresh")
    box.ctl("files", project.id, "-o", project.copy("forced"), "--force")
    box.ctl("apply", project.id, "--to", project.copy("other"))
    assert tree(project.folder) == before
    first = box.json("apply", project.id)
    for name in ("fresh", "forced", "other", "src"):
        assert tree(box.project / name) == tree(expected), name
    again = box.json("apply", project.id)
    assert (again["changed"], again["already_applied"]) == (0, first["changed"])
    assert tree(project.folder) == tree(expected)
    assert box.ctl("files", project.id, "new\nline").stdout == "b\n"


def test_each_call_has_its_own_changes_and_its_own_files(project):
    box = project.box
    box.agent("""
        async def inner():
            await chidori.workspace.write("text.txt", "second\\n")
            await chidori.exec("rm gone.txt")
        async def main():
            await chidori.workspace.write("text.txt", "first\\n")
            await chidori.step("outer", inner)
            await chidori.exec("true")
            await chidori.call_agent("child.py", {})
            await chidori.branch([{"label": "one", "source": "branch.py"}])
    """)
    box.agent("async def main(): await chidori.workspace.write('child.txt', 'c')", "child.py")
    box.agent("async def main(): await chidori.workspace.write('branch.txt', 'b')", "branch.py")
    ran = box.ctl("run", "agent.py", "--id", project.id, "--workspace", "src")
    assert f"child.txt, gone.txt, text.txt (see `chidorictl changes {project.id}`)" in ran.stderr
    records = box.lines("trace", project.id)
    by_seq = {each["seq"]: each["changed_files"]["paths"] for each in records if "changed_files" in each}
    in_branch = records[-1]["seq"]
    assert by_seq == {1: ["text.txt"], 3: ["text.txt"], 4: ["gone.txt"], 7: ["child.txt"], in_branch: ["branch.txt"]}
    assert "[changed gone.txt]" in box.ctl("trace", project.id).stdout

    assert b"-first\n+second\n" in project.patch("--seq", 3)
    assert project.changed("--seq", 2) == {"gone.txt": "deleted", "text.txt": "modified"}
    assert project.changed("--seq", 5) == {}
    assert project.changed("--seq", 6) == {"child.txt": "added"}
    assert b"+b\n" in project.patch("--seq", in_branch)
    texts = [box.ctl("files", project.id, "text.txt", "--at", seq).stdout for seq in (0, 1, 2)]
    assert texts == ["text.txt\n", "first\n", "second\n"]
    assert "has no child.txt" in box.error("files", project.id, "child.txt", "--at", 5)
    assert box.ctl("files", project.id, "child.txt", "--at", 7).stdout == "c"
    assert box.ctl("files", project.id, "branch.txt", "--at", in_branch).stdout == "b"
    assert "no call with seq 99" in box.error("changes", project.id, "--seq", 99)
    box.ctl("report", project.id, "-o", "page.html")
    assert '["child.txt","gone.txt","text.txt"]' in (box.project / "page.html").read_text()


def test_only_changes_that_a_person_would_commit_are_shown(project):
    project.box.write("src/.gitignore", "__pycache__/\n*.log\n.venv/\n")
    project.box.write("src/.venv/lib.py", "old")
    project.box.write("src/tracked.log", "old")
    project.sh("git init -q; git add -f tracked.log")
    project.commit_all()
    project.run(
        "mkdir -p a/__pycache__ .cache; echo > a/__pycache__/x.pyc; echo > run.log; echo '*' > .cache/.gitignore",
        "touch text.txt; echo > /tmp/scratch; echo > .git/note; echo new > .venv/lib.py; echo > .venv/more || true",
        "echo new > tracked.log; echo x > brief; echo changed > same.txt",
        "rm brief; echo same.txt > same.txt",
    )
    assert project.changed() == {"tracked.log": "modified"}
    assert project.box.json("show", project.id)["changed_files"] == {"count": 1, "paths": ["tracked.log"]}
    assert ["changed_files" in each for each in project.box.lines("trace", project.id)] == [False, False, True, True]
    expected = tree(project.copy("expected", "echo new > tracked.log"))
    project.box.ctl("apply", project.id)
    assert tree(project.folder) == expected and not (project.folder / ".git/note").exists()


def test_an_environment_that_the_run_made_is_not_applied(project):
    project.run("mkdir -p .venv/bin; touch .venv/pyvenv.cfg .venv/bin/python; ln -s ../.venv old/.venv; echo > new.txt")
    expected = tree(project.copy("expected", "echo > new.txt"))
    patch = project.box.ctl("changes", project.id)
    assert "left out 3 files of a .venv" in patch.stderr and "new.txt" in patch.stdout and ".venv" not in patch.stdout
    assert "left out 3 files of a .venv" in project.box.ctl("apply", project.id).stderr
    assert tree(project.folder) == expected


def test_a_patch_cannot_control_a_terminal(project):
    project.run(r"""printf '\033[2Jhidden\rshown\n' > "$(printf 'a\033[31m')" """)
    ours, theirs = pty.openpty()
    for command in ("changes", "trace", "show", "files"):
        project.box.finish(project.box.spawn("chidorictl", command, project.id, stdout=theirs))
    os.close(theirs)
    printed = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            printed += piece
    assert rb"+\x1b[2Jhidden\rshown" in printed and b"\x1b" not in printed


@pytest.mark.parametrize(
    ("meanwhile", "message"),
    [
        ("echo mine > text.txt", "text.txt has changed"),
        ("echo mine > gone.txt", "gone.txt has changed"),
        ("rm text.txt", "text.txt was deleted"),
        ("echo mine > new.txt", "new.txt exists already"),
        ("mv text.txt ../outside; ln -s ../outside/text.txt text.txt", "text.txt has changed"),
        ("ln -s ../outside deep", "deep is a link"),
        ("echo mine > was-folder/mine", "was-folder is a folder with other files"),
    ],
)
def test_nothing_is_written_if_the_folder_changed_meanwhile(project, meanwhile, message):
    project.run(EVERY_KIND)
    project.sh(f"mkdir ../outside; {meanwhile}")
    before = tree(project.folder), tree(project.box.project / "outside")
    assert message in project.box.error("apply", project.id)
    assert (tree(project.folder), tree(project.box.project / "outside")) == before


def test_what_the_user_did_to_other_files_and_to_modes_stays(project):
    project.run("echo more >> text.txt; rm -r old; chmod +x script")
    project.sh("echo mine > same.txt; echo mine > old/mine; chmod 600 text.txt; chmod g+w script")
    expected = project.copy("expected", "echo more >> text.txt; rm -r old/a; chmod +x script")
    project.box.ctl("apply", project.id)
    assert tree(project.folder) == tree(expected)


@pytest.mark.parametrize("path", [".GIT/hooks/pre-commit", ".chidori-apply/plan.json"])
def test_a_name_that_belongs_to_git_or_to_apply_is_refused(project, path):
    project.run(f"echo more >> text.txt; mkdir -p $(dirname {path}); echo > {path}")
    before = tree(project.folder)
    assert path.partition("/")[0] in project.box.error("apply", project.id)
    assert tree(project.folder) == before
    project.sh("mkdir .git")
    assert "never written" in project.box.error("apply", project.id, "--to", "src/.git")


def killed_at(project, step, *arguments):
    """Run a command until it is killed at this step. Return False if it has fewer steps."""
    process = project.box.spawn("python", "-c", KILLED_AT, step, *arguments)
    _, stderr = process.communicate(timeout=90)
    assert process.returncode in (0, -signal.SIGKILL), stderr
    return process.returncode != 0


@pytest.mark.slow
def test_an_apply_that_is_killed_at_any_step_can_be_finished_or_undone(project):
    line = "echo more >> text.txt; rm swap; mkdir swap; echo > swap/a; rm -r was-folder; ln -s x was-folder"
    project.run(line)
    old, new, halfway = tree(project.folder), tree(project.copy("expected", line)), 0
    for step in count(1):
        folder = project.copy(f"killed-{step}")
        apply = ("apply", project.id, "--to", folder)
        if not killed_at(project, step, *apply):
            break
        if (folder / ".chidori-apply/plan.json").exists():
            halfway += 1
            project.box.ctl(*apply, "--undo")
            assert tree(folder) == old, step
            assert killed_at(project, step, *apply)
        project.box.ctl(*apply)
        assert tree(folder) == new, step
    assert halfway >= 9
    assert "nothing to undo" in project.box.error(*apply, "--undo")


@pytest.mark.slow
def test_an_undo_can_be_killed_too_and_never_loses_a_later_edit(project):
    project.run("echo more >> text.txt; rm swap; mkdir swap; echo > swap/a; rm -r was-folder; ln -s x was-folder")
    old, before_commit = tree(project.folder), 11
    for step in range(1, 10):
        assert killed_at(project, before_commit, "apply", project.id)
        assert killed_at(project, step, "apply", project.id, "--undo")
        project.box.ctl("apply", project.id, "--undo")
        assert tree(project.folder) == old, step

    assert killed_at(project, before_commit, "apply", project.id)
    project.sh("echo mine >> text.txt")
    assert "text.txt changed after an apply" in project.box.error("apply", project.id, "--undo")
    first, project.id = project.id, f"{project.id}-other"
    project.sh("mv text.txt ../mine.txt")
    project.run("echo > other.txt")
    assert f"apply {first}" in project.box.error("apply", project.id)
    project.box.ctl("apply", first, "--undo")
    assert tree(project.folder) == old


def test_a_conflict_names_the_command_that_merges(project):
    project.run("echo more >> text.txt")
    project.sh("echo mine > text.txt")
    assert f"chidorictl changes {project.id} | git apply --3way" in project.box.error("apply", project.id)


def test_apply_says_if_the_run_has_not_completed(project):
    box = project.box
    box.agent(AGENT)
    lines = json.dumps({"lines": ["echo half >> text.txt", "false"]})
    box.ctl("run", "agent.py", "--id", project.id, "--workspace", "src", "-i", lines, code=1)
    assert "has not completed (failed)" in box.ctl("apply", project.id).stderr
    assert (project.folder / "text.txt").read_text() == "text.txt\nhalf\n"


def test_a_secret_keeps_its_value_or_nothing_is_written(project):
    box, env = project.box, {"API_TOKEN": SECRET}
    box.write("src/config.ini", f"token = {SECRET}\n")
    project.run("echo debug = 1 >> config.ini", flags=("--env", "API_TOKEN"), env=env)
    before, printed = tree(project.folder), box.ctl("changes", project.id)
    assert SECRET not in printed.stdout and "placeholders in config.ini" in printed.stderr
    assert "set the variable API_TOKEN" in box.error("apply", project.id)
    assert "has changed" in box.error("apply", project.id, env={"API_TOKEN": "another-Value-9x8y7z"})
    assert "would lose the value" in box.error("files", project.id, "-o", "src", "--force")
    assert "placeholders" in box.ctl("files", project.id, "-o", "fresh").stderr
    assert tree(project.folder) == before
    assert "from API_TOKEN" in box.ctl("apply", project.id, env=env).stderr
    assert (project.folder / "config.ini").read_text() == f"token = {SECRET}\ndebug = 1\n"


def test_a_secret_that_the_agent_never_saw_stays_where_it_was_and_goes_nowhere_else(box):
    box.env["OPENAI_API_KEY"] = SECRET
    project = Project(box)
    box.write("src/config.ini", f"key = {SECRET}\n")
    project.run("sed -i 's/key =/url = https:example.com?/' config.ini")
    assert "never saw" in box.error("apply", project.id)
    assert "would lose the value" in box.error("files", project.id, "-o", "src", "--force")
    project.id = "moved"
    project.run("echo debug = 1 >> config.ini; mv config.ini settings.ini")
    assert "would lose the value" in box.error("files", project.id, "-o", "src", "--force")
    box.ctl("apply", project.id)
    assert (project.folder / "settings.ini").read_text() == f"key = {SECRET}\ndebug = 1\n"


COMMIT = "git -c user.name=Agent -c user.email=agent@example.com commit -q --no-verify"


@pytest.mark.parametrize("packing", ["true", "git repack -qdl; git pack-refs --all"], ids=["loose", "packed"])
def test_commits_come_out_as_a_branch_and_nothing_of_the_runs_git_is_run(project, packing):
    box, marker = project.box, project.box.project / "ran"
    project.commit_all()
    first = project.sh("git rev-parse HEAD")
    project.run(
        f"echo more >> text.txt; {COMMIT} -am one; git switch -qc side; echo > new.txt; git add .; {COMMIT} -m two",
        packing,
        f"git config core.fsmonitor 'touch {marker}'; git config uploadpack.packObjectsHook 'touch {marker}'",
        "echo /nowhere > .git/objects/info/alternates",
    )
    before = tree(project.folder)
    assert "exists already" in box.error("apply", project.id, "--branch", "main")
    assert "cannot be the name" in box.error("apply", project.id, "--branch", "a..b", code=2)
    assert "update-ref" in box.error("apply", project.id, "--branch", "main/below")
    assert tree(project.folder) == before
    tip = box.json("apply", project.id, "--branch", "fix")["commit"]
    assert box.json("apply", project.id, "--branch", "fix")["commit"] == tip == project.sh("git rev-parse fix")
    assert project.sh("git log --format=%s fix").split() == ["two", "one", "first"]
    assert project.sh("git rev-parse HEAD") == first and not marker.exists()
    assert project.sh("git fsck --strict --no-dangling; git reset -q fix; git status --short") == ""


def test_git_can_merge_the_patch_with_later_commits_and_a_shallow_clone_takes_the_branch(project):
    project.sh("seq 1 9 > text.txt")
    project.commit_all()
    project.sh('git commit -qm second --allow-empty; cd ..; mv src full; git clone -q --depth 1 "file://$PWD/full" src')
    project.run(f"sed -i s/9/nine/ text.txt; {COMMIT} -am nine")
    project.box.ctl("apply", project.id, "--to", clone := project.copy("clone"), "--branch", "fix")
    assert project.sh("git log --format=%s fix", clone).split() == ["nine", "second"]
    project.sh(f"sed -i s/7/seven/ text.txt; {COMMIT} -am seven; git apply --3way", stdin=project.patch())
    assert (project.folder / "text.txt").read_text().endswith("seven\n8\nnine\n")


def test_a_branch_needs_commits_that_git_finds_sound(project):
    project.commit_all()
    project.run("echo more >> text.txt")
    assert "no commits" in project.box.error("apply", project.id, "--branch", "fix")
    project.id += "-bad"
    project.run(r"""
        tree=$(printf '100644 blob %s\t.git\n' $(echo x | git hash-object -w --stdin) | git mktree)
        git update-ref HEAD $(git -c user.name=A -c user.email=a@example.com commit-tree -p HEAD -m bad $tree)
    """)
    assert "hasDotgit" in project.box.error("apply", project.id, "--branch", "fix")
    assert project.sh("git branch --list fix") == ""


def test_extracting_over_the_first_folder_keeps_the_users_edits_and_removes_what_the_run_deleted(project):
    project.run("mv gone.txt new.txt; rm swap; echo run > text.txt")
    project.sh("echo mine > same.txt; echo mine > swap; echo mine > text.txt")
    expected = project.copy("expected", "mv gone.txt new.txt; echo run > text.txt")
    assert "they stay" in project.box.ctl("files", project.id, "-o", "src", "--force").stderr
    assert tree(project.folder) == tree(expected)


def test_extracting_never_follows_a_link(project):
    project.run("echo run > text.txt")
    project.sh("mkdir ../out ../outside; echo mine > ../outside/text.txt; ln -s ../outside/text.txt ../outside ../out")
    project.sh("ln -s ../outside ../out/old")
    before = tree(project.box.project / "outside")
    assert "old is a link" in project.box.error("files", project.id, "-o", "out", "--force")
    project.sh("rm ../out/old")
    project.box.ctl("files", project.id, "-o", "out", "--force")
    assert (project.box.project / "out/text.txt").read_text() == "run\n"
    assert tree(project.box.project / "outside") == before


def test_a_call_that_changes_many_files_is_summed_up_in_a_line(project):
    project.run(
        "mkdir many; cd many; for i in $(seq 1000 3499); do echo $i > $i; done; head -c 5000000 /dev/urandom > z"
    )
    assert "[changed many/1000, many/1001 and 2,499 more]" in project.box.ctl("trace", project.id).stdout
    assert len(project.box.json("show", project.id)["changed_files"]["paths"]) == 10
    assert project.box.json("apply", project.id)["changed"] == 2501
    assert (project.folder / "many/z").stat().st_size == 5_000_000


def test_only_a_runs_own_contents_can_be_read_by_id(project):
    project.run("true")
    commit = project.box.json("show", project.id)["source_commit"]
    with project.box.channel() as channel, pytest.raises(grpc.RpcError, match="has had no file"):
        list(HistoryStub(channel).ReadContents(history_pb2.ReadContentsRequest(run_id=project.id, ids=[commit])))
