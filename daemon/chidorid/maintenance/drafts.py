"""Building a store from a backup or a mirror in the draft folder, and checking it there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from chidori_journal.errors import Damaged, NotFound, WrongState
from chidori_journal.storage.disk import sync
from chidori_journal.storage.lmdb import replica
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import AdvanceMirror, PutKeys
from chidorid.home import Home
from chidorid.maintenance import filesystems, folders, reports
from chidorid.maintenance.bucket import Bucket

# A key of the table `notes`: the store has been restored, and no daemon has recovered its runs since.
RESTORED = b"restored"


@contextmanager
def folder(home: Home) -> Iterator[Path]:
    """Give the draft folder's path, which no other process uses meanwhile. What is left there is removed."""
    filesystems.require_local(home.path)
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with folders.restore_lock(home) as is_held:
        if not is_held:
            raise WrongState(f"another restore into {home.path} is under way; wait for it to end")
        draft = folders.draft(home)
        shutil.rmtree(draft, ignore_errors=True)
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def remove_abandoned(home: Home) -> None:
    if folders.draft(home).exists():
        with folders.restore_lock(home) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(folders.draft(home), ignore_errors=True)


def build_restored(draft: Path, source: str, *, is_mirror: bool) -> None:
    _from_mirror(source, draft) if is_mirror else _from_backup(Path(source), draft)
    with closing(LmdbStore(draft)) as store:
        if not reports.check(store):
            raise Damaged("it is damaged, so nothing was replaced; restore another copy")
        store.discard_change_log()
        # The mirror's earlier generation is kept until a run is deleted from this store.
        store.forget_deletions()
        store.commit([PutKeys([("notes", RESTORED, b"")])])
    replica.forget_position(draft)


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
            reports.progress("segments fetched", index + 1, len(names))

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
