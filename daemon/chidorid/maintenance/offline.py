"""Checking or restoring a store in a process of its own: `python -m chidorid.maintenance.offline`.

Damage to LMDB's own pages can crash whoever reads them, and that must not be the daemon. The process reports its
progress and its result as JSON lines.
"""

import os
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import orjson

from chidori_journal.errors import ChidoriError, Damaged, NotFound, WrongState
from chidori_journal.storage import checking
from chidori_journal.storage.disk import sync
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import AdvanceMirror, PutKeys
from chidori_journal.storage.store import Store
from chidorid.home import Home
from chidorid.maintenance import filesystems, folders
from chidorid.maintenance.bucket import Bucket

# A key of the table `notes`: the store has been restored, and no daemon has recovered its runs since.
RESTORED = b"restored"


def _report(**fields: object) -> None:
    print(orjson.dumps(fields).decode(), flush=True)


def _progress(what: str, done: int, total: int) -> None:
    if done in (0, total) or not done % max(1, total // 100):
        _report(step=what, done=done, total=total)


def check(store: Store) -> bool:
    """Report each problem, and return whether the store is sound."""
    problems = 0
    for problem in checking.check(store, lambda done, total: _progress("runs checked", done, total)):
        problems += 1
        _report(run_id=problem.run_id, problem=problem.what)
    return not problems


def stage(home: Home, source: str, *, is_mirror: bool) -> None:
    """Build a store from a backup or a mirror, check it, and leave it for the daemon to adopt at its next start."""
    filesystems.require_local(home.path)
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with folders.restore_lock(home) as is_held:
        if not is_held:
            raise WrongState(f"another restore into {home.path} is under way; wait for it to end")
        _stage(home, source, is_mirror=is_mirror)


def _stage(home: Home, source: str, *, is_mirror: bool) -> None:
    draft = folders.draft(home)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        _from_mirror(source, draft) if is_mirror else _from_backup(Path(source), draft)
        store = LmdbStore(draft)
        if not check(store):
            raise Damaged("it is damaged, so nothing was replaced; restore another copy")
        store.discard_change_log()
        # The mirror's earlier generation is kept until a run is deleted from this store.
        store.forget_deletions()
        store.commit([PutKeys([("notes", RESTORED, b"")])])
        store.close()
        if os.geteuid() == 0:  # under sudo, for a daemon that has a user of its own
            owner = home.path.stat()
            for path in (draft, *draft.iterdir()):
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        shutil.rmtree(home.restored, ignore_errors=True)
        draft.rename(home.restored)
        sync(home.path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _from_backup(file: Path, draft: Path) -> None:
    draft.mkdir(mode=0o700)
    try:
        shutil.copyfile(file, draft / "data.mdb")
    except OSError as error:
        raise NotFound(f"cannot copy {file}, so nothing was replaced: {error.strerror or error}") from None
    (draft / "data.mdb").chmod(0o600)
    sync(draft / "data.mdb")
    try:
        store = LmdbStore(draft)
    except Damaged as error:
        cause = str(error).replace(str(draft / "data.mdb"), "it").replace(f"{draft}: ", "").partition("; `")[0]
        raise Damaged(f"{file} is no whole backup, so nothing was replaced: {cause}") from None
    store.close()


def _from_mirror(url: str, draft: Path) -> None:
    bucket = Bucket(url, os.environ)

    def segments(names: list[str]) -> Iterator[bytes]:
        for index, name in enumerate(names):
            if int(name.rpartition("/")[2]) != index:
                raise Damaged(f"segment {index} of the mirror is missing, so nothing was replaced")
            yield bucket.get(name)
            _progress("segments fetched", index + 1, len(names))

    for store_id in bucket.stores()[:1]:
        # Only what is listed now is restored, so the new daemon notices any segment that another adds later.
        end, newest = bucket.end(store_id) or (None, [])
        for generation in reversed(bucket.folders(store_id)):
            if end is None or int(generation) > end.generation:
                continue
            names = newest if int(generation) == end.generation else bucket.names(f"{store_id}/{generation}")
            store = LmdbStore(draft)
            if is_whole := store.rebuild(segments(names)):
                store.commit([AdvanceMirror(end)])
            store.close()
            if is_whole:
                return
    raise NotFound(f"there is no mirror of a store at {url}")


def main(action: str, folder: str, source: str = "") -> None:
    home = Home(Path(folder))
    try:
        if action == "check":
            # If the daemon that asked has died, there is nobody to tell and nothing to clean up.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            with folders.store_files_lock(home):
                store = LmdbStore(home.store)
            check(store)
        else:
            stage(home, source, is_mirror=action == "mirror")
    except (ChidoriError, OSError, ValueError) as error:
        _report(error=str(error), is_damage=isinstance(error, Damaged))
    except MemoryError:
        _report(error="there is not enough memory; raise the limit, or free some", is_damage=False)
    else:
        _report(finished=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
