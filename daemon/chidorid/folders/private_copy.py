"""A copy of a workspace on disk, and what is known to be in it.

Every method blocks, and only one may run at a time. A sandboxed process may be changing the copy meanwhile, so no
method follows a link, and an entry that changes under a scan is left for the next one.
"""

import errno
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from chidori_common import file_names
from chidori_journal.model.files import SCRATCH, File, Kind, Manifest, folders_of, is_scratch
from chidori_journal.model.values import digest
from chidorid.folders import disk
from chidorid.folders.safe_paths import SafePaths
from chidorid.folders.touched import TOPS, TouchedFiles, top_of
from chidorid.sandbox.sizes import ENTRY_BYTES

PLAIN_FOLDER = File("", 0, kind="folder")

_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO, errno.EEXIST, errno.EISDIR)
_CLOCK_STEP_NS = 50_000_000  # A file that changes twice within one step of the kernel's clock keeps its change time.


@dataclass(slots=True)
class _Seen:
    """An entry as it was last made or read. While `signature` stays the same, so does the entry's content."""

    entry: File
    signature: tuple[int, ...] = ()
    size: int = ENTRY_BYTES
    modified_ns: int = 0


class Unread(NamedTuple):
    """A file or a link that may have changed."""

    path: str
    kind: Kind
    size: int


@dataclass(slots=True)
class Differences:
    """What a scan has found. The files and links in `unread` may have changed, which only reading them can tell."""

    entries: dict[str, File | None] = field(default_factory=dict)
    unread: list[Unread] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # These are sockets, devices and pipes.
    is_workspace_touched: bool = False  # Something outside /tmp may have been written, even if it is as it was again.


class PrivateCopy:
    """The folders `work` and `scratch`, which hold a workspace and its /tmp. Paths are those of the manifest."""

    def __init__(self, root: Path, *, watches_opens: bool = False) -> None:
        """With `watches_opens`, a file that is opened counts as a possible change, since it may then be mapped."""
        self.root, self.work, self.scratch = root, root / "work", root / "tmp"
        self.size_bytes = 0
        self.overlaid: tuple[str, ...] = ()  # An overlay writes to these folders, which the kernel may not report.
        self.has_one_mount = False  # A hard link can then join a file in the workspace to one in /tmp.
        self.is_in_use = False  # A process is running in the copy.
        self.unstored: dict[str, File] = {}
        self._seen: dict[str, _Seen] = {}
        self._children: defaultdict[str, set[str]] = defaultdict(set)
        self._locked: dict[str, int] = {}  # These paths get these modes back when the present method ends.
        self._unwatched: list[str] = []  # These new folders are watched only once they are full, which is quicker.
        self._put_off: set[str] = set()  # These paths may have changed, and no scan has looked at them.
        self._mapped: set[str] = set()  # A process could write to these files through memory at the last scan.
        # A whiteout shows as a device unless an overlay is over it, so these wait off the disk until one is.
        self._waiting_whiteouts: dict[str, File] = {}
        self._has_hard_links = False
        self._touched = TouchedFiles(watches_opens=watches_opens)
        self._in_work, self._in_scratch = SafePaths(bytes(self.work)), SafePaths(bytes(self.scratch))
        for top in TOPS:
            os.makedirs(self._on_disk(top), 0o755, exist_ok=True)
            self._touched.watch(self._on_disk(top), top)

    def assume(self, entries: Mapping[str, File | None]) -> None:
        """Take over a copy that had these entries when it was last looked at. The next scan reads all of it."""
        for path, entry in entries.items():
            if entry and path not in TOPS and (entry.kind != "whiteout" or self.is_overlaid(path)):
                self._seen[path] = _Seen(entry, size=0, modified_ns=entry.modified_ns)
                self._children[_parent_of(path)].add(path)
        self._put_off.update(TOPS)

    def close(self) -> None:
        self._touched.close()

    def remove(self) -> None:
        self.close()
        disk.remove_tree(self.root)

    def is_untouched(self) -> bool:
        """Whether the copy still seems to be as it was left. Someone may have cleaned it up, since it is a cache."""
        return self.work.is_dir() and not self._touched.has_reports()

    def may_have_changed(self, is_wanted: Callable[[str], bool]) -> bool:
        """Whether a `scan` could find anything. This does not block."""
        if self._put_off and any(map(is_wanted, self._put_off)):
            return True
        if self._mapped or not self._touched.is_watching:
            return True
        return self._touched.has_reports() or any(map(self._children.get, self.overlaid))

    def suspect(self, mapped: Iterable[str]) -> None:
        """Have the next scan read these files, which are mapped into memory, and those that were so the last time."""
        earlier, self._mapped = self._mapped, set(mapped)
        for path in filter(self._seen.__contains__, earlier | self._mapped):
            self._seen[path].signature = ()
            self._put_off.add(path)

    def is_folder(self, path: str) -> bool:
        return path in TOPS or (path in self._seen and self._seen[path].entry.is_folder)

    def set(self, wanted: Mapping[str, File | None], content: Callable[[File], bytes]) -> None:
        """Make these paths be as `wanted` says. It must also name each folder above them."""
        for path in self._waiting_whiteouts.keys() & wanted.keys():
            del self._waiting_whiteouts[path]
        with self._own_changes():
            for path in sorted(path for path in wanted if not self.has(path, wanted[path])):
                try:
                    self._set_entry(path, wanted[path], content)
                except OSError as error:
                    # The process has changed this place just now, which counts as if it had done so a moment later.
                    self._leave_for_next_scan(path, error)
                    self._assume_entry(path, wanted[path])

    def has(self, path: str, entry: File | None) -> bool:
        """Whether the copy had this entry, or with None had none, when the path was last looked at."""
        seen = self._seen.get(path)
        return path in TOPS or (seen.entry if seen else None) == entry

    def use_overlays(self, folders: tuple[str, ...]) -> None:
        """Note that the next process will have an overlay on each of these folders."""
        self.overlaid = folders
        for path in list(filter(self.is_overlaid, self._waiting_whiteouts)):
            whiteout = self._waiting_whiteouts.pop(path)
            if path not in self._seen and self.is_folder(_parent_of(path)):
                with self._own_changes():
                    self._make(path, whiteout, lambda _: b"")

    def is_overlaid(self, path: str) -> bool:
        return any(path.startswith(f"{folder}/") for folder in self.overlaid)

    def content_of(self, path: str, kind: Kind, limit: int) -> bytes:
        with self._own_changes():
            return disk.read(self._on_disk(path), kind, limit)

    def add_unstored(self, path: str, link_to: bytes = b"") -> bool:
        """Make a folder to mount on, or a link, that is no part of the workspace. Returns whether it is there."""
        entry = File(digest(link_to), len(link_to), kind="link") if link_to else PLAIN_FOLDER
        parent = _parent_of(path)
        if path not in self._seen and (self.is_folder(parent) or self.add_unstored(parent)):
            with self._own_changes():
                self._make(path, entry, lambda _: link_to)
            self.unstored[path] = entry
        return path in self._seen and self._seen[path].entry.kind == entry.kind

    def scan(self, is_wanted: Callable[[str], bool] = lambda path: True) -> Differences:
        """Find what a process has changed. Follow this with `read` for each of the `unread` paths.

        Paths that are not wanted, and all under them, are left for a later scan.
        """
        found, touched = Differences(), self._touched.take() | self._put_off
        if self.has_one_mount and not touched.isdisjoint(TOPS):
            touched.update(TOPS)
        self._put_off, found.is_workspace_touched = set(), not all(map(is_scratch, touched))
        with self._own_changes():
            if not self._has_hard_links:
                self._examine([*touched, *self.overlaid], found, is_wanted)
            # A file with several names may have changed under a name that nobody touched.
            if self._has_hard_links:
                self._has_hard_links, found.unread = False, []
                self._examine(TOPS, found, is_wanted)
        for path in [path for path, entry in found.entries.items() if entry is None]:
            # A folder that existed only through what lay in it needs an entry of its own now.
            if (parent := _parent_of(path)) not in TOPS and self.is_folder(parent):
                found.entries[parent] = self._seen[parent].entry
        return found

    def read(self, unread: Iterable[Unread], conceal: Callable[[bytes], bytes]) -> list[tuple[str, File, bytes]]:
        """Return the path, the entry and the stored content of each of these that has really changed."""
        changed = []
        with self._own_changes():
            for path, kind, size in unread:
                try:
                    self._unlock_folders_above(path)
                    status = os.lstat(self._on_disk(path))
                    if kind == "file":
                        self._unlock(path, status.st_mode, stat.S_IRUSR)
                    content = conceal(disk.read(self._on_disk(path), kind, size))
                except OSError as error:
                    self._leave_for_next_scan(path, error)
                    continue
                if status.st_size != size:
                    self._put_off.add(path)
                old, entry = self._seen.get(path), File(digest(content), len(content), kind=kind)
                if kind == "file":
                    entry = replace(entry, mode=status.st_mode & 0o777, modified_ns=status.st_mtime_ns)
                if old and _is_same(old, entry):
                    entry = old.entry
                else:
                    changed.append((path, entry, content))
                self._note(path, entry, status)
                if self.is_in_use and (path in self._put_off or time.time_ns() - status.st_ctime_ns < _CLOCK_STEP_NS):
                    self._seen[path].signature = ()
        return changed

    def _examine(self, paths: Iterable[str], found: Differences, is_wanted: Callable[[str], bool]) -> None:
        """Compare these paths, and all under them, with what was seen before."""
        pending, examined = sorted(paths, reverse=True), set()
        given = set(pending)
        while pending:
            path = pending.pop()
            if not is_wanted(path):
                self._put_off.add(path)
            elif path not in examined and (path in TOPS or self.is_folder(_parent_of(path))):
                examined.add(path)
                try:
                    if path in given:
                        self._unlock_folders_above(path)
                    pending += self._examine_entry(path, found)
                except OSError as error:
                    self._leave_for_next_scan(path, error)

    def _examine_entry(self, path: str, found: Differences) -> Iterable[str]:
        """Compare one entry with what was seen before, and return the paths to look at next."""
        old = self._seen.get(path)
        try:
            status = os.lstat(on_disk := self._on_disk(path))
        except FileNotFoundError:
            if path in TOPS:
                raise OSError("the private copy has been removed") from None
            found.entries |= dict.fromkeys(self._forget(path))
            return ()
        self._has_hard_links |= status.st_nlink > 1 and stat.S_ISREG(status.st_mode)
        if old and old.signature == _signature(status):
            return ()
        kind = disk.kind_of(on_disk, status, is_overlaid=self.is_overlaid(path))
        if old and old.entry.kind != kind and not (old.entry.is_folder and stat.S_ISDIR(status.st_mode)):
            found.entries |= dict.fromkeys(self._forget(path))
        if kind is None:
            found.skipped.append(path)
            if not self.is_in_use:
                os.unlink(on_disk)
        elif kind in ("file", "link"):
            found.unread.append(Unread(path, kind, status.st_size))
        elif kind != "whiteout":
            return self._examine_folder(path, kind, status, found)
        elif not (old and old.entry.kind == kind):
            found.entries[path] = entry = File("", 0, kind=kind)
            self._note(path, entry, status)
        return ()

    def _leave_for_next_scan(self, path: str, error: OSError) -> None:
        """Pass over an entry that the process has just replaced, or raise if the error has another cause."""
        if not self.is_in_use or error.errno not in _REPLACED:
            raise error
        self._put_off.add(top_of(path))

    def _examine_folder(self, path: str, kind: Kind, status: os.stat_result, found: Differences) -> "frozenset[str]":
        """Take note of a folder, and return the paths that are or were in it."""
        on_disk, old, mode = self._on_disk(path), self._seen.get(path), self._locked.get(path, status.st_mode & 0o777)
        if path not in TOPS and not (old and (old.entry.kind, old.entry.permissions) == (kind, mode)):
            found.entries[path] = entry = File("", 0, mode=mode, kind=kind)
            self._note(path, entry, status)
        if path not in TOPS:
            self._unlock(path, status.st_mode, stat.S_IRWXU)
        elif mode != PLAIN_FOLDER.permissions:  # This mode is not stored, and could keep every later process out.
            disk.change_mode(on_disk, PLAIN_FOLDER.permissions)
        self._touched.watch(on_disk, path)
        prefix = f"{path}/" if path else ""
        return frozenset(
            (*(prefix + file_names.to_text(name) for name in disk.names_in(on_disk)), *self._children[path])
        )

    def _set_entry(self, path: str, entry: File | None, content: Callable[[File], bytes]) -> None:
        seen = self._seen.get(path)
        if seen and entry and entry.is_folder and seen.entry.is_folder:
            if entry.kind != seen.entry.kind:
                raise OSError(f"the folder {path!r} has changed its kind")
            seen.entry, self._locked[path] = entry, entry.permissions
        elif not (seen and entry and self._rewrite(path, seen.entry, entry, content)):
            if seen:
                self._remove(path)
            if entry:
                self._make(path, entry, content)

    def _assume_entry(self, path: str, entry: File | None) -> None:
        """Have the next scan compare this path with `entry`."""
        self._forget(path)
        if entry:
            self._seen[path] = _Seen(entry, size=0, modified_ns=entry.modified_ns)
            self._children[_parent_of(path)].add(path)

    def _make(self, path: str, entry: File, content: Callable[[File], bytes]) -> None:
        assert self.is_folder(_parent_of(path)), "a manifest has nothing under a file or a link"
        if entry.kind == "whiteout" and not self.is_overlaid(path):
            self._waiting_whiteouts[path] = entry
            return
        self._unlock_folders_above(path)
        on_disk = self._on_disk(path)
        try:
            disk.make(on_disk, entry, content)
        except FileExistsError:  # The process has made something here that no scan has taken in.
            disk.remove(on_disk)
            disk.make(on_disk, entry, content)
        self._note(path, entry, os.lstat(on_disk))
        if self.is_in_use:  # The process may change the file within the same step of the clock.
            self._seen[path].signature = ()
        if entry.is_folder:
            self._locked[path] = entry.permissions
            if self.is_in_use:
                self._touched.watch(on_disk, path)
            else:
                self._unwatched.append(path)

    def _rewrite(self, path: str, old: File, new: File, content: Callable[[File], bytes]) -> bool:
        """Change a file in place if a process may have it open, and return whether that was done."""
        if self.is_in_use and old.kind == new.kind == "file":
            with suppress(OSError):  # The file is read-only, is being run, or has another name.
                is_same = old.blob == new.blob
                disk.rewrite(self._on_disk(path), new, None if is_same else content(new))
                self._note(path, new, os.lstat(self._on_disk(path)))
                self._seen[path].signature = ()
                return True
        return False

    def _remove(self, path: str) -> None:
        self._unlock_folders_above(path)
        disk.remove(self._on_disk(path))
        if self.is_folder(path):
            self._close_folders()
        self._forget(path)

    def _note(self, path: str, entry: File, status: os.stat_result) -> None:
        seen = _Seen(entry)
        if not entry.is_folder:  # A folder has no signature, since it must always be looked into.
            seen = _Seen(entry, _signature(status), max(status.st_size, ENTRY_BYTES), status.st_mtime_ns)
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
        """At the end, put back the modes that were changed to get in."""
        try:
            yield
            while self._unwatched:
                self._touched.watch(self._on_disk(path := self._unwatched.pop()), path)
            for path in sorted(self._locked, reverse=True):
                try:
                    disk.change_mode(self._on_disk(path), self._locked.pop(path))
                except OSError as error:
                    self._leave_for_next_scan(path, error)
        finally:
            self._close_folders()
        if not self.is_in_use:  # The kernel's reports can then only be of these changes.
            self._touched.take()
        self._touched.collect()

    def _close_folders(self) -> None:
        self._in_work.close()
        self._in_scratch.close()

    def _unlock_folders_above(self, path: str) -> None:
        for folder in reversed(list(folders_of(path))):
            if folder in self._seen and self.is_folder(folder):
                self._unlock(folder, self._seen[folder].entry.permissions, stat.S_IRWXU)

    def _unlock(self, path: str, mode: int, needed: int) -> None:
        """Give the daemon's own user permissions that a process has taken away."""
        if mode & needed != needed:
            self._locked.setdefault(path, mode & 0o777)
            disk.change_mode(self._on_disk(path), mode & 0o777 | needed)

    def _on_disk(self, path: str) -> bytes:
        if path.startswith(SCRATCH):
            return self._in_scratch.of(file_names.to_bytes(path[len(SCRATCH) + 1 :]))
        return self._in_work.of(file_names.to_bytes(path))


def wanted_at(manifest: Manifest, paths: Iterable[str]) -> dict[str, File | None]:
    """Return what the manifest has at these paths, and at each folder above them."""
    wanted: dict[str, File | None] = {}
    for path in paths:
        for each in (path, *folders_of(path)):
            if each in wanted:
                break
            wanted[each] = manifest.entries.get(each) or (PLAIN_FOLDER if manifest.has_entries_under(each) else None)
    return wanted


def _parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def _signature(status: os.stat_result) -> tuple[int, ...]:
    # A process can put back a file's size and modification time, but not its change time.
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_same(old: _Seen, new: File) -> bool:
    same_content = (old.entry.blob, old.entry.kind) == (new.blob, new.kind)
    same_facts = old.entry.permissions == new.permissions and old.modified_ns in (0, new.modified_ns)
    return same_content and (same_facts or new.kind == "link")
