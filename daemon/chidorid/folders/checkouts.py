"""Replaying a run on the files of a checkout, in place of those that the run started with."""

from collections.abc import Callable

import orjson

from chidori_common.redaction.placeholders import PLACEHOLDER
from chidori_journal.model.divergence import Divergence
from chidori_journal.model.files import File, Manifest, is_internal
from chidori_journal.replay.divergence import first_difference
from chidorid.matching.ignore import IgnoreRules


class Checkout:
    """The files of a checkout, compared with a run's first tree. Times and modes differ in every clone, so as in git,
    only contents, links and the executable bit count.
    """

    def __init__(self, recorded: Manifest, files: Manifest, rules: IgnoreRules, read: Callable[[str], bytes]) -> None:
        self._recorded = recorded
        self._files = files
        self._rules = rules
        self._read = read
        self._edited = [path for path in sorted(recorded.entries | files.entries) if self._is_edited(path)]

    def first_tree(self) -> Manifest:
        """Return the run's first tree, with the checkout's edits."""
        tree = self._recorded.copy()
        for path in self._edited:
            tree.put(path, None)
        for path in self._edited:
            # An empty folder of the run may be in the way. git does not keep those.
            if (file := _file_at(self._files, path)) and not tree.obstacle(path):
                tree.put(path, file)
        return tree

    def first_edit(self) -> Divergence | None:
        """Return how the checkout has changed a file that the run started with. A new file is not such a change."""
        paths = [path for path in self._edited if _file_at(self._recorded, path)]
        if not paths:
            return None
        was, now = (self._described(_file_at(tree, paths[0])) for tree in (self._recorded, self._files))
        difference = first_difference(orjson.dumps(was), orjson.dumps(now), f"the file {paths[0]}")
        assert difference
        others = f", as have {len(paths) - 1:,} more" if len(paths) > 1 else ""
        summary = (
            f"{paths[0]} has changed since the run started{others}; record the run again, "
            "or use `chidorictl replay`, which lets an edit pass if the agent does the same"
        )
        return Divergence("changed_file", 0, summary, difference)

    def _is_edited(self, path: str) -> bool:
        # The project's file holds the ignore rules, which are usually written after the run.
        if is_internal(path) or path == "chidori.toml" or self._rules.ignores_file(path):
            return False
        old, new = _file_at(self._recorded, path), _file_at(self._files, path)
        if old is None or new is None:
            return old is not new
        if _kind(old) != _kind(new):
            return True
        if old.blob == new.blob:
            return False
        was, now = self._read(old.blob), self._read(new.blob)
        return not (self._rules.same_file(path, was, now) or _differs_only_in_secrets(was, now))

    def _described(self, file: File | None) -> str:
        if file is None:
            return "(no such file)"
        return _kind(file) + self._read(file.blob).decode(errors="backslashreplace")


def _file_at(tree: Manifest, path: str) -> File | None:
    entry = tree.entries.get(path)
    return entry if entry and entry.kind in ("file", "link") else None


def _kind(file: File) -> str:
    if file.kind == "link":
        return "(a link to) "
    return "(executable)\n" if file.permissions & 0o100 else ""


def _differs_only_in_secrets(recorded: bytes, new: bytes) -> bool:
    """Whether `new` is `recorded` with something in place of each placeholder, as when an export took a secret out."""
    position, parts = 0, []
    for found in PLACEHOLDER.finditer(recorded):
        if found["name"]:
            parts.append(recorded[position : found.start()])
            position = found.end()
    last = recorded[position:]
    if not parts or not new.startswith(parts[0]):
        return False
    position = len(parts[0])
    for part in parts[1:]:
        if (start := new.find(part, position)) < 0 or not _may_be_secret(new[position:start]):
            return False
        position = start + len(part)
    end = len(new) - len(last)
    return end >= position and new.endswith(last) and _may_be_secret(new[position:end])


def _may_be_secret(text: bytes) -> bool:
    return text.split() == [text] or b"PRIVATE KEY" in text
