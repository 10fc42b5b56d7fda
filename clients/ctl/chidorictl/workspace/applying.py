"""Decides which edits bring a run's changes into a real folder, without losing anything that the user did since."""

import os
import stat
from dataclasses import replace
from functools import partial

from chidori_common.views import wording
from chidori_proto.v1.common_pb2 import FILE_KIND_LINK, File
from chidorictl.workspace.download import Change, Changes
from chidorictl.workspace.folder import Folder
from chidorictl.workspace.secrets import ExactContents
from chidorictl.workspace.transaction import Conflict, Edit


def without_environments(changes: Changes) -> Changes:
    """Leave out every `.venv`. `chidorictl run` examines the nearest one outside the sandbox, and so runs its code."""

    def is_kept(path: str) -> bool:
        return ".venv" not in path.casefold().split("/")

    return replace(
        changes,
        files=[each for each in changes.files if is_kept(each.path)],
        added_folders=[each for each in changes.added_folders if is_kept(each.path)],
        removed_folders=list(filter(is_kept, changes.removed_folders)),
    )


def edits_for(changes: Changes, contents: ExactContents, folder: Folder) -> list[Edit]:
    """Return the edits that are still to be made. Raises `Conflict` if a file is in neither its old nor new state."""
    edits, problems = [], []
    for change in changes.files:
        path, before, after = change.path, change.before, change.after
        found = folder.status(path)
        if found and stat.S_ISDIR(found.st_mode):
            found = None  # The transaction checks whether the folder can make way.
        if after and folder.holds(path, contents.after(after), is_link=_is_link(after)):
            if found and before and not _is_link(after) and _mode(change, found) != found.st_mode & 0o777:
                edits.append(_writing(change, after, found, contents))
        elif not found and not after:
            continue
        elif not found and before:
            problems.append(f"{wording.path(path)} was deleted since the run started")
        elif found and not before:
            problems.append(f"{wording.path(path)} exists already, and is not what the run wrote")
        elif before and not folder.holds(path, contents.before(before), is_link=_is_link(before)):
            problems.append(f"{wording.path(path)} has changed since the run started")
        else:
            edits.append(_writing(change, after, found, contents) if after else Edit(path, found))
    if problems:
        raise Conflict(folder, problems)
    return edits


def _writing(change: Change, after: File, found: os.stat_result | None, contents: ExactContents) -> Edit:
    return Edit(change.path, found, partial(contents.after, after), _mode(change, found), _is_link(after))


def _mode(change: Change, found: os.stat_result | None) -> int:
    """Return a file's new permissions. An existing file keeps each of its bits that the run did not change."""
    before, after = change.before, change.after
    assert after
    if not found or not stat.S_ISREG(found.st_mode) or not before or _is_link(before):
        return after.mode
    changed = before.mode ^ after.mode
    return (found.st_mode & ~changed | after.mode & changed) & 0o777


def _is_link(file: File) -> bool:
    return file.kind == FILE_KIND_LINK
