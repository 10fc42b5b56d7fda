"""A run's own files."""

import shutil

import pytest

from chidori_client import InvalidCall, chidori
from chidori_common.capture import BadSource, capture
from support import seed


def test_files_come_back_as_written_live_and_on_replay(attached):
    files = chidori.workspace

    async def main():
        await files.write("notes/a.md", "één\r\n")
        await files.write("./notes//b.bin", bytes(range(256)))
        before = await files.read("notes/a.md")
        await files.write("notes/a.md", "two")
        with pytest.raises(FileNotFoundError):
            await files.read("missing")
        with pytest.raises(OSError, match="notes is a folder"):
            await files.write("notes", "")
        listed = await files.list("notes")
        gone = [await files.delete("notes/a.md"), await files.delete("notes/a.md")]
        return [before, await files.read("notes/b.bin"), listed, gone, await files.list()]

    expected = ["één\r\n", bytes(range(256)), ["notes/a.md", "notes/b.bin"], [True, False], ["notes/b.bin"]]
    assert attached.run(main) == attached.replay(main) == expected


def test_a_file_is_read_as_text_however_it_was_written(attached):
    async def main():
        await chidori.workspace.write("a", "é".encode())
        return [await chidori.workspace.read("a"), await chidori.workspace.read("a", binary=True)]

    assert attached.run(main) == attached.replay(main) == ["é", "é".encode()]


@pytest.mark.parametrize("path", ["../up", "/etc/passwd", "a/../../up", "a\0b", "x" * 300])
def test_a_path_cannot_leave_it(attached, path):
    async def main():
        await chidori.workspace.write(path, "text")

    with pytest.raises(InvalidCall):
        attached.run(main)
    assert attached.records() == []


def test_it_is_filled_from_a_folder_kept_across_a_restart_and_extracted(box):
    box.write("seed/docs/a.txt", "alpha")
    box.write("seed/.env", "KEY=hunter2")
    (box.project / "seed/link").symlink_to("/etc/hostname")
    box.agent("""
        async def main():
            await chidori.workspace.write("b.txt", await chidori.workspace.read("docs/a.txt") + "!")
            await chidori.input("Go?")
            return await chidori.workspace.read("b.txt")
    """)
    assert "left out" in box.ctl("run", "agent.py", "--id", "r", "--workspace", "seed", code=4).stderr
    box.write("seed/docs/a.txt", "changed since")
    box.ctl("daemon", "restart")
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == "alpha!"
    assert [file["path"] for file in box.lines("files", "r")] == ["b.txt", "docs/a.txt"]
    assert box.ctl("files", "r", "docs/a.txt").stdout == "alpha"
    box.ctl("files", "r", "--extract", "out")
    assert (box.project / "out/b.txt").read_text() == "alpha!"
    assert "--force" in box.error("files", "r", "--extract", "out")


async def listing():
    return await chidori.workspace.list()


def test_key_files_and_what_git_ignores_are_left_out_unless_included(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("async def main(): return await chidori.workspace.list()")
    seed.make(tmp_path / "seed")
    assert box.json("run", "agent.py", "--workspace", "seed")["output"] == seed.TAKEN
    flags = ["--workspace", "seed", "--include", seed.INCLUDE[0], "--include", f"seed/{seed.INCLUDE[1]}"]
    assert box.json("run", "agent.py", *flags)["output"] == sorted(seed.TAKEN + seed.INCLUDE)
    assert seed.SUMMARY in box.ctl("run", "agent.py", "--workspace", "seed").stderr
    assert "no such path" in box.error("run", "agent.py", "--workspace", "seed", "--include", "../agent.py")


def test_a_daemons_folder_in_the_project_is_left_out(box):
    box.agent("async def main(): return await chidori.workspace.list()")
    box.write("other/daemon.lock", "")
    box.write("other/store/data.mdb", "the runs of another daemon")
    result = box.ctl("run", "agent.py", "--workspace", box.home.parent)
    assert "project/agent.py" in result.stdout and "data.mdb" not in result.stdout and "home/" not in result.stdout
    assert "2 with keys (home/, project/other/)" in result.stderr


def test_the_sdk_leaves_out_the_same_and_an_included_folder_brings_no_keys(attached, tmp_path, caplog):
    (seed.make(tmp_path) / "build/.env").touch()
    listed = attached.run(listing, workspace=tmp_path, include=["build"])
    assert listed == sorted([*seed.TAKEN, "build/other.txt", "build/out.txt"])
    assert "14 with keys" in caplog.text and "2 git-ignored" in caplog.text


@pytest.mark.parametrize(
    ("folder", "expected"),
    [("src", ["credentials.py"]), ("build", ["other.txt", "out.txt"]), ("plain", [".gitignore", "a"])],
    ids=["inside a repository", "ignored as a whole", "in no repository"],
)
def test_the_rules_are_those_that_apply_to_the_folder(attached, tmp_path, folder, expected):
    project = seed.make(tmp_path)
    if folder == "plain":
        shutil.rmtree(project / ".git")
        (project / folder).mkdir()
        for name in (".gitignore", "a", "b"):
            (project / folder / name).write_text("b")
    assert attached.run(listing, workspace=project / folder) == expected


def test_without_git_a_folder_that_has_ignore_rules_is_refused(attached, tmp_path, monkeypatch):
    seed.make(tmp_path)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InvalidCall, match="install git"):
        attached.run(listing, workspace=tmp_path)
    assert attached.run(listing, workspace=tmp_path / "tls") == ["cert.pem"]


def test_a_source_takes_no_key_file_that_a_glob_matches(tmp_path):
    (seed.make(tmp_path) / "chidori.toml").write_text('include = ["tls/*", "deploy/*", ".aws/*"]')
    (tmp_path / "agent.py").touch()
    assert sorted(capture(tmp_path / "agent.py", tmp_path).files) == ["agent.py", "tls/cert.pem"]
    (tmp_path / "agent.go").write_text("package main\n\n//go:embed tls\nvar files embed.FS\n")
    with pytest.raises(BadSource, match=r"server\.pem holds keys"):
        capture(tmp_path / "agent.go", tmp_path)
