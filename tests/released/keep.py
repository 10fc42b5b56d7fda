"""`make release-data`: keep what this version stores, and its public names, for every later version's tests."""

import json
import lzma
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from chidori_proto.release import VERSION
from released import surface
from support.box import Box, until

HERE = Path(__file__).parent
VIEWS = [
    *(["show", run] for run in ("done", "failed", "forked", "waiting", "done-op8-branch-1")),
    *(["trace", run] for run in ("done", "failed", "forked", "waiting")),
    *([command, "done"] for command in ("files", "branches", "history")),
    ["ls"],
]


def record(box, python):
    def ctl(*args, code=0):
        box.finish(box.spawn(python, "-m", "chidorictl", *args), code)

    shutil.copytree(HERE / "project", box.project, dirs_exist_ok=True)
    ctl("run", "agent.py", "--id", "done", "--model", "echo", code=4)
    for command in (["approve", "done"], ["signal", "done", "news", '"late"']):
        ctl(*command)
    until(lambda: [wait["kind"] for wait in box.json("show", "done")["waits"]] == ["input"])
    ctl("answer", "done", "yes")
    ctl("wait", "done")
    ctl("fork", "done", "--at", "3", "--id", "forked", "--result", '"given"', code=4)
    ctl("cancel", "forked")
    ctl("run", "child.py", "--id", "failed", code=1)
    attached = box.spawn(python, "attached.py", "waiting")
    until(lambda: any(run["run_id"] == "waiting" and run["status"] == "paused" for run in box.lines("ls")))
    attached.kill()
    until(lambda: not box.json("show", "waiting")["pid"])


def main():
    folder = HERE / VERSION
    folder.mkdir()  # What a release has kept is never replaced.
    with tempfile.TemporaryDirectory(prefix="release-") as root:
        box = Box(Path(root))
        box.without_sandbox()  # The stored runs must go on in later tests, on machines with any sandbox or none.
        box.configure(f'mirror.url = "{root}/mirror"')
        Path(root, "venv").symlink_to(sys.prefix)  # A run keeps its interpreter's path, and this one says nothing.
        try:
            record(box, Path(root, "venv/bin/python"))
            views = [{"command": view, "printed": box.lines(*view)} for view in VIEWS]
            box.ctl("export", "done", "--fixture", folder / "runs")
            box.ctl("backup", "backup")
            box.ctl("daemon", "stop")
        finally:
            box.close()
        (folder / "views.jsonl").write_text("".join(f"{json.dumps(view)}\n" for view in views))
        (folder / "backup.xz").write_bytes(lzma.compress((box.project / "backup").read_bytes()))
        with tarfile.open(folder / "mirror.tar.xz", "w:xz") as archive:
            archive.add(Path(root, "mirror"), "mirror")
        (folder / "data.mdb.xz").write_bytes(lzma.compress((box.home / "store/data.mdb").read_bytes()))
    (folder / "names.txt").write_text("".join(f"{name}\n" for name in sorted(surface.names())))


main()
