"""Copies a run's files into a real folder, which may be the one that the run started from."""

import stat
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from chidori_client.errors import ChidoriError
from chidori_common.redaction.placeholders import unescape
from chidori_common.views import wording
from chidori_proto.v1.common_pb2 import FILE_KIND_FOLDER, FILE_KIND_LINK, File
from chidorictl.views.output import say
from chidorictl.workspace.download import Contents, contents_of
from chidorictl.workspace.folder import Folder, folders_of, open_folder
from chidorictl.workspace.secrets import secrets_in, with_secrets
from chidorictl.workspace.transaction import Edit, Transaction

_PATHS_NAMED = 5


def extract(run_id: str, wanted: Sequence[File], first: Sequence[File], path: Path, *, force: bool) -> None:
    """Write the entries `wanted`. `first` has those that the run started with.

    With `force`, the files that the run changed replace those that exist, and the files that it deleted are removed.
    A file that the run never touched is written only if it is missing.
    """
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ChidoriError(f"cannot write {error.filename}: {error.strerror}; name another folder") from None
    files = {file.path: file for file in wanted if file.kind != FILE_KIND_FOLDER}
    old_files = {file.path: file for file in first if file.kind != FILE_KIND_FOLDER}
    with open_folder(path) as folder:
        transaction = Transaction(folder, run_id)
        transaction.undo_interrupted()
        existing = [name for name in files if folder.status(name)]
        if existing and not force:
            target = path / wording.path(existing[0])
            raise ChidoriError(f"{target} exists; pass --force to replace it, or choose another folder")
        untouched = {name for name in existing if name in old_files and _is_same(old_files[name], files[name])}
        written = [file for name, file in files.items() if name not in untouched]
        deleted = [file for name, file in old_files.items() if force and name not in files and folder.status(name)]
        replaced = [old_files[name] for name in existing if name in old_files and name not in untouched]
        overwriting = [files[name] for name in existing if name not in untouched]
        with contents_of(run_id, [*written, *deleted, *replaced]) as contents:
            _refuse_to_lose_secrets(run_id, [*deleted, *replaced, *overwriting], contents)
            edits = [*_deletions(deleted, contents, folder), *(_writing(file, contents, folder) for file in written)]
            empty_folders = {file.path: file.mode for file in wanted if file.kind == FILE_KIND_FOLDER}
            removed_folders = _folders_in(first) - _folders_in(wanted) if force else set()
            with transaction.applying(edits, empty_folders, removed_folders):
                pass
            _tell("these have placeholders in place of secrets", with_secrets(written, contents))
    if untouched:
        say(f"kept {wording.count(len(untouched), 'existing file')} that the run did not change")


def _is_same(one: File, other: File) -> bool:
    return (one.id, one.kind, one.mode) == (other.id, other.kind, other.mode)


def _refuse_to_lose_secrets(run_id: str, versions: Sequence[File], contents: Contents) -> None:
    for file in versions:
        if names := secrets_in(contents.of(file)):
            raise ChidoriError(
                f"nothing was changed: {wording.path(file.path)} exists, and would lose the value of the secret "
                f"{min(names)}; `chidorictl apply {run_id}` keeps it"
            )


def _deletions(deleted: Sequence[File], contents: Contents, folder: Folder) -> list[Edit]:
    edits, kept = [], []
    for file in deleted:
        found = folder.status(file.path)
        if folder.holds(file.path, _shown(file, contents), is_link=file.kind == FILE_KIND_LINK):
            edits.append(Edit(file.path, found))
        elif not folder.is_folder(file.path):
            kept.append(file.path)
    _tell("the run deleted these, but they stay, since they differ from what it started with", kept)
    return edits


def _writing(file: File, contents: Contents, folder: Folder) -> Edit:
    found = folder.status(file.path)
    replaced = found if found and not stat.S_ISDIR(found.st_mode) else None
    return Edit(file.path, replaced, partial(_shown, file, contents), file.mode, file.kind == FILE_KIND_LINK)


def _shown(file: File, contents: Contents) -> bytes:
    return unescape(contents.of(file))


def _folders_in(tree: Sequence[File]) -> set[str]:
    empty = {file.path for file in tree if file.kind == FILE_KIND_FOLDER}
    return empty.union(*(folders_of(file.path) for file in tree))


def _tell(what: str, paths: Sequence[str]) -> None:
    if paths:
        say(f"warning: {what}: {wording.some_paths(paths, len(paths), _PATHS_NAMED)}")
