"""How a workspace has changed, as readers see it.

Readers are shown the changes that a person would want to take over. These are left out: internal paths, the host
folder's ignored folders, new files that git would ignore, and changes of modification time alone.
"""

import asyncio
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple
from weakref import WeakKeyDictionary

from chidori_journal.errors import Damaged, NotFound
from chidori_journal.model.entries import FileChanged
from chidori_journal.model.files import File, Manifest, folders_of, is_internal
from chidori_journal.replay.ledger import Ledger
from chidori_journal.storage.store import Store
from chidori_proto.v1.runs_pb2 import ChangedFiles
from chidorid.folders import git_ignore
from chidorid.folders.git_ignore import IgnoreRules
from chidorid.runs.resources.workspace import Workspace
from chidorid.runs.run import Run

_SUMMARY_PATHS = 10
_MANIFESTS_KEPT = 2


class Change(NamedTuple):
    """The entry at a path at two moments. None means that there is no entry."""

    path: str
    before: File | None
    after: File | None


@dataclass(frozen=True, slots=True)
class Difference:
    """What turns one tree into another. Each list is in the order of its paths."""

    files: list[Change]  # of regular files and links
    added_folders: list[tuple[str, File]]  # only the empty ones, since the others come with their files
    removed_folders: list[str]


class FileHistory:
    """The changes of one workspace that are on disk. Its methods may be slow, and any thread may call them."""

    def __init__(self, start: Callable[[], Manifest], store: Store, ignored_folders: Collection[str]) -> None:
        self._start = start
        self._store = store
        self._ignored_folders = tuple(f"{folder}/" for folder in ignored_folders)
        self._lock = threading.Lock()
        self._log: list[tuple[int, Change]] = []  # Each change comes with the seq of its call.
        self._latest: dict[str, File | None] = {}  # This has only the paths that have changed.
        self._rules: IgnoreRules | None = None
        self._by_call: dict[int, dict[str, Change]] = {}
        self._summary: ChangedFiles | None = None
        self.length = 0  # This many of the workspace's changes have been taken in.

    def extend(self, first: int, entries: Sequence[FileChanged]) -> None:
        """Take in the workspace's changes from the index `first` on. Those that are known already are skipped."""
        with self._lock:
            start = self._start().entries
            for seq, group in groupby(entries[len(self._log) - first :], lambda entry: entry.seq):
                of_call = self._by_call.get(seq, {})
                changes = [*of_call.values(), *(self._append(entry, start) for entry in group)]
                self._by_call[seq] = {change.path: change for change in self._shown(changes, self._latest_rules())}
            self.length, self._summary = len(self._log), None

    def summary_of_call(self, seq: int) -> ChangedFiles | None:
        """Unlike the other methods, this one is always quick."""
        changes = self._by_call.get(seq)
        return _summary_of(list(changes)) if changes else None

    def summary_of_run(self) -> ChangedFiles | None:
        with self._lock:
            if self._summary is None:
                changes = self._shown((change for _, change in self._log), self._latest_rules())
                self._summary = _summary_of([change.path for change in changes])
            return self._summary if self._summary.count else None

    def count_through(self, is_wanted: Callable[[int], bool]) -> int:
        """Return how many changes there are up to the last one whose call's seq is wanted."""
        return next((count for count in range(self.length, 0, -1) if is_wanted(self._log[count - 1][0])), 0)

    def tree_after(self, count: int) -> Manifest:
        tree = Manifest()
        for path, file in self._start().entries.items():
            tree.put(path, file)
        for _, change in self._log[:count]:
            tree.put(change.path, change.after)
        return tree

    def difference(self, seqs: Collection[int] | None) -> Difference:
        """Return what the calls with these seqs changed, or with None what the whole run did."""
        log = enumerate(self._log[: self.length])
        chosen = {index: change for index, (seq, change) in log if seqs is None or seq in seqs}
        if not chosen:
            return Difference([], [], [])
        before = self.tree_after(min(chosen)) if min(chosen) else self._start()
        after = self.tree_after(max(chosen) + 1)
        rules = IgnoreRules(partial(self._content, after.entries))
        touched = {change.path for change in chosen.values() if not self._is_left_out(change.path)}
        added, removed = [], []
        for path in sorted(touched.union(*map(folders_of, touched))):
            if before.is_folder(path):
                if not after.is_folder(path):
                    removed.append(path)
            elif after.is_folder(path) and not (after.has_entries_under(path) or rules.ignores(path, is_folder=True)):
                added.append((path, after.entries[path]))
        return Difference(self._shown(chosen.values(), rules), added, removed)

    def blobs(self) -> set[str]:
        """Return the ids of all the contents that the workspace has had."""
        files = [*self._start().entries.values(), *(change.after for _, change in self._log[: self.length])]
        return {file.blob for file in files if file and file.blob}

    def _append(self, entry: FileChanged, start: Mapping[str, File]) -> Change:
        change = Change(entry.path, self._latest.get(entry.path, start.get(entry.path)), entry.file)
        self._log.append((entry.seq, change))
        self._latest[entry.path] = entry.file
        if entry.path.endswith(git_ignore.FILE_NAME):
            self._rules = None
        return change

    def _latest_rules(self) -> IgnoreRules:
        if self._rules is None:
            self._rules = IgnoreRules(self._latest_content)
        return self._rules

    def _latest_content(self, path: str) -> bytes:
        return self._content(self._latest if path in self._latest else self._start().entries, path)

    def _content(self, entries: Mapping[str, File | None], path: str) -> bytes:
        file = entries.get(path)
        with suppress(Damaged, NotFound):  # Without these rules, more changes are shown, and none is lost.
            return self._store.blob(file.blob) if file and file.kind == "file" else b""
        return b""

    def _shown(self, changes: Iterable[Change], rules: IgnoreRules) -> list[Change]:
        """Merge changes, given oldest first, into one for each path, and return those that readers are shown."""
        merged: dict[str, Change] = {}
        for change in changes:
            earlier = merged.get(change.path)
            merged[change.path] = Change(change.path, earlier.before, change.after) if earlier else change
        shown, start = [], self._start().entries
        for path in sorted(merged):
            before, after = _file_or_link(merged[path].before), _file_or_link(merged[path].after)
            if _essence(before) == _essence(after) or self._is_left_out(path):
                continue
            if path in start or not rules.ignores(path):  # As in git, a file that is tracked already is never ignored.
                shown.append(Change(path, before, after))
        return shown

    def _is_left_out(self, path: str) -> bool:
        return is_internal(path) or f"{path}/".startswith(self._ignored_folders)


class FileHistories:
    """Keeps the history of each loaded workspace that a reader has asked about, so that no change is read twice."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._histories: WeakKeyDictionary[Ledger, FileHistory] = WeakKeyDictionary()
        self._manifest = lru_cache(_MANIFESTS_KEPT)(self._read_manifest)

    async def of(self, run: Run) -> FileHistory:
        """Return the history of the run's workspace, with every change that is on disk."""
        owner, changes = run.owner, run.workspace.changes
        history = self._histories.get(owner.ledger)
        if history is None:
            inputs = owner.state.inputs
            ignored = inputs.host_folder.ignored_at_start if inputs.host_folder else ()
            history = FileHistory(partial(self._manifest, inputs.workspace), self._store, ignored)
            self._histories[owner.ledger] = history
        first, end = history.length, count_up_to(run.workspace, owner.journal.committed_position)
        if first < end:
            await asyncio.to_thread(history.extend, first, _with_seqs(changes[first:end], owner.ledger))
        return history

    async def summary_of_call(self, run: Run, seq: int) -> ChangedFiles | None:
        if run.workspace.changes:
            with suppress(Damaged, NotFound):  # The calls of a run whose files are damaged can still be read.
                return (await self.of(run)).summary_of_call(seq)
        return None

    async def summary_of_run(self, run: Run) -> ChangedFiles | None:
        if run.workspace.changes:
            with suppress(Damaged, NotFound):
                return await asyncio.to_thread((await self.of(run)).summary_of_run)
        return None

    def _read_manifest(self, manifest_id: str) -> Manifest:
        return Manifest.decode(self._store.blob(manifest_id)) if manifest_id else Manifest()


def count_up_to(workspace: Workspace, position: int) -> int:
    """Return how many of the workspace's changes are at this position of its journal, or before it."""
    return bisect_right(workspace.changes, position, key=lambda found: found[0])


def _with_seqs(changes: Sequence[tuple[int, FileChanged]], ledger: Ledger) -> list[FileChanged]:
    """Give each change that release 0.1.0 recorded the seq of the call that ended next."""
    if all(entry.seq or entry.written_by is not None for _, entry in changes):
        return [entry for _, entry in changes]
    ends = sorted((record.end_position, record.seq) for record in ledger.records.values())
    entries = []
    for position, entry in changes:
        index = bisect_left(ends, (position, 0))
        is_old = not entry.seq and entry.written_by is None and index < len(ends)
        entries.append(FileChanged(entry.path, entry.file, ends[index][1]) if is_old else entry)
    return entries


def _file_or_link(entry: File | None) -> File | None:
    return entry if entry and entry.kind in ("file", "link") else None


def _essence(file: File | None) -> tuple[str, str, int] | None:
    """Return the facts of an entry whose change is worth showing."""
    if file is None:
        return None
    return file.kind, file.blob, file.permissions if file.kind == "file" else 0


def _summary_of(sorted_paths: list[str]) -> ChangedFiles:
    return ChangedFiles(count=len(sorted_paths), paths=sorted_paths[:_SUMMARY_PATHS])
