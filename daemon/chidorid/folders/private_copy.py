"""A copy of a workspace on disk, and what is known to be in it.

Every method blocks, and may be called only while no command is running in the copy. Then nothing can replace a folder
with a link between a check and a use. A path is used only after each folder above it has been seen to be a real one.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from chidori_common import file_names
from chidori_journal.model.files import SCRATCH, File, Kind, folders_of
from chidori_journal.model.values import digest
from chidorid.folders import disk
from chidorid.folders.touched import TouchedFiles

PLAIN_FOLDER = File("", 0, kind="folder")

_TOPS = ("", SCRATCH)


@dataclass(slots=True)
class _Seen:
    """An entry as it was last made or read. While `signature` stays the same, so does the entry's content."""

    entry: File
    signature: tuple[int, ...] = ()
    size: int = disk.ENTRY_BYTES
    modified_ns: int = 0


@dataclass(slots=True)
class Differences:
    """What a scan has found. The files and links in `unread` may have changed, which only reading them can tell."""

    entries: dict[str, File | None] = field(default_factory=dict)
    unread: list[tuple[str, Kind, int]] = field(default_factory=list)  # Each has its path, its kind and its size.
    skipped: list[str] = field(default_factory=list)  # These sockets, devices and pipes have been removed.


class PrivateCopy:
    """The folders `work` and `scratch`, which hold a workspace and its /tmp. Paths are those of the manifest."""

    def __init__(self, root: Path) -> None:
        self.root, self.work, self.scratch = root, root / "work", root / "tmp"
        self.size_bytes = 0
        self.overlaid: tuple[str, ...] = ()  # An overlay writes to these folders, which the kernel may not report.
        self._seen: dict[str, _Seen] = {}
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        self._locked: dict[str, int] = {}  # These paths get these modes back when the present method ends.
        self._has_hard_links = False
        self._touched = TouchedFiles()
        self._work_bytes, self._scratch_bytes = bytes(self.work), bytes(self.scratch)
        for top in _TOPS:
            os.makedirs(self._on_disk(top), 0o755)
            self._touched.watch(self._on_disk(top), top)

    def remove(self) -> None:
        self._touched.close()
        disk.remove_tree(self.root)

    def is_untouched(self) -> bool:
        """Whether the copy still seems to be as it was left. Someone may have cleaned it up, since it is a cache."""
        return self.work.is_dir() and not self._touched.has_reports()

    def is_folder(self, path: str) -> bool:
        return path in _TOPS or (path in self._seen and self._seen[path].entry.is_folder)

    def set(self, wanted: Mapping[str, File | None], content: Callable[[File], bytes]) -> None:
        """Make these paths be as `wanted` says. It must also name each folder above them."""
        with self._own_changes():
            paths = sorted(path for path in wanted if path not in _TOPS)
            for path in paths:
                seen, entry = self._seen.get(path), wanted[path]
                if seen and seen.entry != entry:
                    if entry and entry.is_folder and entry.kind == seen.entry.kind:
                        seen.entry, self._locked[path] = entry, entry.permissions
                    elif entry and entry.is_folder and seen.entry.is_folder:
                        raise OSError(f"the folder {path!r} has changed its kind")
                    else:
                        self._remove(path)
                if entry and path not in self._seen:
                    self._make(path, entry, content)

    def add_unstored(self, path: str, link_to: bytes = b"") -> bool:
        """Make a folder to mount on, or a link, that is no part of the workspace. Returns whether it is there."""
        entry = File(digest(link_to), len(link_to), kind="link") if link_to else PLAIN_FOLDER
        if path not in self._seen and self.is_folder(_parent_of(path)):
            with self._own_changes():
                self._make(path, entry, lambda _: link_to)
        return path in self._seen and self._seen[path].entry.kind == entry.kind

    def scan(self) -> Differences:
        """Find what a command has changed. Follow this with `read` for each of the `unread` paths."""
        found, touched = Differences(), self._touched.take()
        with self._own_changes():
            if touched is not None and not self._has_hard_links:
                self._examine([*touched, *self.overlaid], found)
            # A file with several names may have changed under a name that nobody touched.
            if touched is None or self._has_hard_links:
                self._has_hard_links, found.unread = False, []
                self._examine(_TOPS, found)
        for path in [path for path, entry in found.entries.items() if entry is None]:
            # A folder that existed only through what lay in it needs an entry of its own now.
            if (parent := _parent_of(path)) not in _TOPS and self.is_folder(parent):
                found.entries[parent] = self._seen[parent].entry
        return found

    def read(
        self, unread: Iterable[tuple[str, Kind, int]], conceal: Callable[[bytes], bytes]
    ) -> list[tuple[str, File, bytes]]:
        """Return the path, the entry and the stored content of each of these that has really changed."""
        changed = []
        with self._own_changes():
            for path, kind, _ in unread:
                self._unlock_folders_above(path)
                on_disk, old = self._on_disk(path), self._seen.get(path)
                status = os.lstat(on_disk)
                if kind == "file":
                    self._unlock(path, status.st_mode, stat.S_IRUSR)
                content = conceal(disk.read(on_disk, kind))
                entry = File(digest(content), len(content), kind=kind)
                if kind == "file":
                    entry = replace(entry, mode=status.st_mode & 0o777, modified_ns=status.st_mtime_ns)
                if old and _is_same(old, entry):
                    entry = old.entry
                else:
                    changed.append((path, entry, content))
                self._note(path, entry, status)
        return changed

    def _examine(self, paths: Iterable[str], found: Differences) -> None:
        """Compare these paths, and all under them, with what was seen before."""
        pending, examined = sorted(paths, reverse=True), set()
        for path in pending:
            self._unlock_folders_above(path)
        while pending:
            path = pending.pop()
            if path in examined or (path not in _TOPS and not self.is_folder(_parent_of(path))):
                continue
            examined.add(path)
            on_disk, old = self._on_disk(path), self._seen.get(path)
            try:
                status = os.lstat(on_disk)
            except FileNotFoundError:
                found.entries |= dict.fromkeys(self._forget(path))
                continue
            self._has_hard_links |= status.st_nlink > 1 and stat.S_ISREG(status.st_mode)
            if old and old.signature == _signature(status):
                continue
            is_overlaid = any(path.startswith(f"{folder}/") for folder in self.overlaid)
            kind = disk.kind_of(on_disk, status, is_overlaid=is_overlaid)
            if old and old.entry.kind != kind and not (old.entry.is_folder and stat.S_ISDIR(status.st_mode)):
                found.entries |= dict.fromkeys(self._forget(path))
            if kind is None:
                os.unlink(on_disk)
                found.skipped.append(path)
            elif kind in ("file", "link"):
                found.unread.append((path, kind, status.st_size))
            elif kind == "whiteout":
                found.entries[path] = entry = File("", 0, kind=kind)
                self._note(path, entry, status)
            else:
                pending += self._examine_folder(path, kind, status, found)

    def _examine_folder(self, path: str, kind: Kind, status: os.stat_result, found: Differences) -> "frozenset[str]":
        """Take note of a folder, and return the paths that are or were in it."""
        on_disk, old, mode = self._on_disk(path), self._seen.get(path), self._locked.get(path, status.st_mode & 0o777)
        if path not in _TOPS and not (old and (old.entry.kind, old.entry.permissions) == (kind, mode)):
            found.entries[path] = entry = File("", 0, mode=mode, kind=kind)
            self._note(path, entry, status)
        if path not in _TOPS:
            self._unlock(path, status.st_mode, stat.S_IRWXU)
        elif mode != PLAIN_FOLDER.permissions:  # This mode is not stored, and could keep every later command out.
            os.chmod(on_disk, PLAIN_FOLDER.permissions)
        self._touched.watch(on_disk, path)
        prefix = f"{path}/" if path else ""
        return frozenset((*(prefix + file_names.to_text(name) for name in os.listdir(on_disk)), *self._children[path]))

    def _make(self, path: str, entry: File, content: Callable[[File], bytes]) -> None:
        assert self.is_folder(_parent_of(path)), "a manifest has nothing under a file or a link"
        self._unlock_folders_above(path)
        on_disk = self._on_disk(path)
        disk.make(on_disk, entry, content)
        self._note(path, entry, os.lstat(on_disk))
        if entry.is_folder:
            self._locked[path] = entry.permissions
            self._touched.watch(on_disk, path)

    def _remove(self, path: str) -> None:
        self._unlock_folders_above(path)
        if self.is_folder(path):
            disk.remove_tree(Path(os.fsdecode(self._on_disk(path))))
        else:
            os.unlink(self._on_disk(path))
        self._forget(path)

    def _note(self, path: str, entry: File, status: os.stat_result) -> None:
        seen = _Seen(entry)
        if not entry.is_folder:  # A folder has no signature, since it must always be looked into.
            seen = _Seen(entry, _signature(status), max(status.st_size, disk.ENTRY_BYTES), status.st_mtime_ns)
        self.size_bytes += seen.size - (self._seen[path].size if path in self._seen else 0)
        self._seen[path] = seen
        self._children[_parent_of(path)].add(path)

    def _forget(self, path: str) -> list[str]:
        """Forget a path and all under it, and return those paths."""
        gone = [path] if path in self._seen else []
        for each in gone:
            gone += self._children.pop(each, ())
            self.size_bytes -= self._seen.pop(each).size
            self._locked.pop(each, None)
        self._children[_parent_of(path)].discard(path)
        return gone

    @contextmanager
    def _own_changes(self) -> Iterator[None]:
        """At the end, put back the modes that were changed to get in, and drop the kernel's reports of all this."""
        yield
        for path in sorted(self._locked, reverse=True):
            os.chmod(self._on_disk(path), self._locked.pop(path))
        self._touched.take()

    def _unlock_folders_above(self, path: str) -> None:
        for folder in reversed(list(folders_of(path))):
            if folder in self._seen and self.is_folder(folder):
                self._unlock(folder, self._seen[folder].entry.permissions, stat.S_IRWXU)

    def _unlock(self, path: str, mode: int, needed: int) -> None:
        """Give the daemon's own user permissions that a command has taken away."""
        if mode & needed != needed:
            self._locked.setdefault(path, mode & 0o777)
            os.chmod(self._on_disk(path), mode & 0o777 | needed)

    def _on_disk(self, path: str) -> bytes:
        if path.startswith(SCRATCH):
            return self._scratch_bytes + file_names.to_bytes(path.removeprefix(SCRATCH))
        return self._work_bytes + b"/" + file_names.to_bytes(path)


def _parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def _signature(status: os.stat_result) -> tuple[int, ...]:
    # A command can put back a file's size and modification time, but not its change time.
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_same(old: _Seen, new: File) -> bool:
    same_content = (old.entry.blob, old.entry.kind) == (new.blob, new.kind)
    same_facts = (old.entry.permissions, old.modified_ns) == (new.permissions, new.modified_ns)
    return same_content and (same_facts or new.kind == "link")
