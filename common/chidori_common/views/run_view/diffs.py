"""Shows how files differ."""

import difflib
import io
from collections.abc import Mapping
from itertools import islice
from typing import Literal

from chidori_common.redaction.placeholders import unescape
from chidori_common.views import wording
from chidori_common.views.run_view import objects
from chidori_proto.v1.common_pb2 import FILE_KIND_LINK, File
from chidori_proto.v1.history_pb2 import Change, FileChange

_MAX_DIFFED_BYTES = 2**20  # difflib's time can grow with the square of a file's length.

_Kind = Literal["added", "changed", "removed"]
_KINDS: dict[str, _Kind] = {"added": "added", "changed": "changed", "removed": "removed"}


def needs_contents(change: FileChange) -> bool:
    return change.before.id != change.after.id and max(change.before.size, change.after.size) <= _MAX_DIFFED_BYTES


def of_file(change: FileChange, contents: Mapping[str, bytes]) -> objects.FileDiff:
    """`contents` has both sides by their ids, if the change `needs_contents`."""
    before, after, diff = change.before, change.after, ""
    kind: _Kind = "added" if not before.id else "changed" if after.id else "removed"
    notes = [note for note in (_kind_note(before, after), _mode_note(before, after)) if note]
    sizes = " → ".join(wording.count(side.size, "byte") for side in (before, after) if side.id)
    if needs_contents(change):
        old, new = (unescape(contents[side.id]) if side.id else b"" for side in (before, after))
        if b"\0" in old or b"\0" in new:
            notes.append(f"A binary file, {sizes}.")
        elif not (diff := hunks(old.decode(errors="replace"), new.decode(errors="replace"))):
            notes.append("Only bytes that are not UTF-8 differ." if old else "An empty file.")
    elif before.id != after.id:
        notes.append(f"Too large to compare, {sizes}.")
    return _counted(after.path or before.path, kind, diff, " ".join(notes))


def of_source(change: Change) -> objects.FileDiff:
    _, found, rest = change.diff.partition("\n@@ ")
    return _counted(
        change.path, _KINDS[change.kind], f"@@ {rest}" if found else "", "" if found else change.diff.strip()
    )


def hunks(old: str, new: str) -> str:
    """Return a unified diff without the two lines that name the files."""
    before, after = (io.StringIO(text, newline="\n").readlines() for text in (old, new))
    lines = islice(difflib.unified_diff(before, after), 2, None)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def of_values(old: str, new: str) -> str:
    """Compare two texts that are no files, and so need not end in a newline."""
    if old != new and max(len(old), len(new)) > _MAX_DIFFED_BYTES:
        return "\\ The values differ, and are too large to compare.\n"
    return hunks(f"{old}\n", f"{new}\n")


def _counted(path: str, kind: _Kind, diff: str, note: str) -> objects.FileDiff:
    return {
        "path": wording.path(path),
        "kind": kind,
        "diff": diff,
        "note": note,
        "added_lines": diff.count("\n+"),
        "removed_lines": diff.count("\n-"),
    }


def _kind_note(before: File, after: File) -> str:
    if before.id and after.id and before.kind != after.kind:
        return "It is now a symbolic link." if after.kind == FILE_KIND_LINK else "It was a symbolic link."
    return "A symbolic link." if FILE_KIND_LINK in (before.kind, after.kind) else ""


def _mode_note(before: File, after: File) -> str:
    is_changed = before.id and after.id and before.kind == after.kind and before.mode != after.mode
    return f"Its mode changed from {before.mode:o} to {after.mode:o}." if is_changed else ""
