"""A run's own files."""

import pytest

from chidori_client import InvalidCall, chidori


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
