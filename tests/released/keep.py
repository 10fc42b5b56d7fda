"""`make release-data`: keep what this version stores, shows and makes public, for every later version's tests.

To try it out, name another folder: `python -m released.keep FOLDER`.
"""

import json
import lzma
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_proto.release import VERSION
from released import scenarios, surface
from support.box import Box
from support.postgres import Postgres, programs_folder

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# These have the whole programs of the docs, and the commands that run them.
DOCUMENTED = (
    *("README.md", "docs/tutorial.md", "docs/typescript.md", "docs/go.md"),
    *("examples/branching", "examples/review", "examples/team"),
)
_OF_THIS_MACHINE = {str(ROOT), sys.prefix, sys.base_prefix, f"{Path.home()}/"}


class _AnonymousBox(Box):
    """A box that reaches the virtual environment through a link. A run keeps that path, which says nothing."""

    def __init__(self, root, prefix):
        super().__init__(root)
        self.root = root
        (root / "venv").symlink_to(prefix)
        self.env["PATH"] = f"{root}/venv/bin:/usr/bin:/bin"
        shutil.copytree(HERE / "project", self.project, dirs_exist_ok=True)

    def _install_kit(self):
        """These agents report nothing to a test, and a workspace would hold the kit."""

    def spawn(self, program, *arguments, **options):
        module = () if program == "python" else ("-m", program)
        return super().spawn(self.root / "venv/bin/python", *module, *arguments, **options)


@contextmanager
def _box(prefix=sys.prefix):
    with tempfile.TemporaryDirectory(prefix="release-") as root, closing(_AnonymousBox(Path(root), prefix)) as box:
        yield box


def keep_runs(folder):
    with _box() as box:
        box.configure(f'mirror.url = "{box.root}/mirror"')
        views = _views(box, scenarios.record_runs(box))
        box.ctl("export", "done", "--fixture", folder / "runs")
        box.ctl("backup", "backup")
        _keep_store(box, folder / "data.mdb.xz")
        (folder / "views.jsonl").write_text("".join(f"{json.dumps(view)}\n" for view in views))
        _write(folder / "backup.xz", (box.project / "backup").read_bytes())
        _pack(folder / "mirror.tar.xz", box.root, ["mirror"])


def keep_parked(folder, prefix=sys.prefix):
    """`prefix` is the virtual environment in which the release is installed."""
    with _box(prefix) as box:
        facts = {"root": str(box.root), "views": _views(box, scenarios.record_parked(box))}
        _keep_store(box, folder / "parked.mdb.xz")
        _write(folder / "parked.json.xz", json.dumps(facts).encode())


def keep_service(folder):
    with _box() as box, closing(Postgres()) as postgres:
        facts = {"root": str(box.root), "views": _views(box, scenarios.record_service(box))}
        facts["token"] = box.ctl(
            "token", "create", "shop", "--role", "backend"
        ).stdout.strip()  # It opens only this store.
        box.ctl("export", "program", "--fixture", folder / "runs")
        _keep_store(box, folder / "service.mdb.xz")
        _write(folder / "service.json.xz", json.dumps(facts).encode())
        url = postgres.url(postgres.new_database())
        box.ctl("migrate", "--to", url)
        dump = subprocess.check_output([programs_folder() / "pg_dump", "--no-owner", url])
        _write(folder / "service.sql.xz", dump)


def keep_documented(folder, checkout=ROOT):
    _pack(folder / "documented.tar.xz", checkout, DOCUMENTED)


def _views(box, commands):
    return [{"command": command, "printed": box.lines(*command)} for command in commands]


def _keep_store(box, file):
    box.ctl("daemon", "stop")
    _write(file, (box.home / "store/data.mdb").read_bytes())
    with closing(LmdbStore(box.home / "store")) as store:  # Large values are compressed in the file.
        for number in store.run_numbers(before=2**62, limit=None):
            for blob_id in store.blobs_of(store.run_by_number(number)):
                _require_anonymous(file, store.blob(blob_id))


def _write(file, content):
    file.write_bytes(lzma.compress(content))


def _pack(file, folder, names):
    def without_owner(member):
        return None if "__pycache__" in member.name else member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(file, "w:xz") as archive:
        for name in names:
            archive.add(folder / name, name, filter=without_owner)


def require_anonymous_files(folder):
    for file in filter(Path.is_file, folder.rglob("*")):
        _require_anonymous(file, lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file.read_bytes())


def _require_anonymous(file, content):
    for path in _OF_THIS_MACHINE:
        if (at := content.find(path.encode())) >= 0:
            sys.exit(f"{file} holds a path of this machine: {content[max(at - 80, 0) : at + 120]!r}")


def main():
    folder = Path(sys.argv[1]).absolute() if sys.argv[1:] else HERE / VERSION
    folder.mkdir()  # What a release has kept is never replaced.
    for keep in (keep_runs, keep_parked, keep_service, keep_documented):
        keep(folder)
    require_anonymous_files(folder)
    # The tests take a folder for a release only once it has this file.
    (folder / "names.txt").write_text("".join(f"{name}\n" for name in sorted(surface.names())))


if __name__ == "__main__":
    main()
