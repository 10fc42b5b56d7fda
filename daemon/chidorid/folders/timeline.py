"""Where one agent process is in the history of its workspace. Nothing here touches the disk.

A process that replays runs the agent's own code again, and skips the steps, tools and commands that have finished. So
before each outcome its folder is given the recorded changes up to that outcome. When it records again, its folder
is the truth for whatever the agent had written, which rolls back the changes of calls that never finished.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from chidori_journal.model.entries import RUN_BY_AGENT, FileChanged
from chidori_journal.model.files import File, Manifest, is_internal, is_scratch
from chidori_journal.replay.ledger import Ledger


class Timeline:
    """The recorded tree that a process has reached, and how its folder differs from that tree."""

    def __init__(
        self, changes: list[tuple[int, FileChanged]], tree: Manifest, version: int, ledger: Ledger, writer: str
    ) -> None:
        """`tree` is the workspace after the first `version` of its `changes`. `writer` is this agent's `written_by`."""
        self.tree = tree
        self.version = version
        self.differences: dict[str, File | None] = {}
        self.uncommitted: set[str] = set()
        self.writer = writer
        self._changes = changes
        self._ledger = ledger
        self._by_path: defaultdict[str, list[int]] = defaultdict(list)  # This has the indexes of each path's changes.
        self._indexed = 0
        # The journal may have changes by an earlier process that this one has not made.
        self._may_lack_own_changes = bool(changes)

    @property
    def has_something_to_commit(self) -> bool:
        return bool(self.uncommitted) or self._may_lack_own_changes

    def held(self, path: str) -> File | None:
        """Return what the folder held at this path when it was last scanned."""
        return self.differences[path] if path in self.differences else self.tree.entries.get(path)

    def found(self, entries: Mapping[str, File | None]) -> None:
        """Take in what a scan has found."""
        self.differences.update(entries)
        self.uncommitted.update(entries)

    def take_uncommitted(self, latest: Manifest) -> dict[str, File | None]:
        """Return the changes that make the workspace, which is now `latest`, agree with what the agent has written."""
        paths, self.uncommitted = self.uncommitted, set()
        # A change that a replay has only made again must not replace what another agent has written since.
        paths = {path for path in paths if not self._is_on_record(path) or self._is_own(path)}
        if self._may_lack_own_changes:
            self._may_lack_own_changes = False
            paths.update(path for path in self._index() if self._is_own(path))
        return {path: self.held(path) for path in paths if self.held(path) != latest.entries.get(path)}

    def made_by_both(self, version: int) -> list[str]:
        """Return the files with an uncommitted change by this agent, and one up to `version` that it has not seen."""
        if not self.uncommitted:
            return []
        latest = {change.path: change for change in self._up_to(version) if change.path in self.uncommitted}
        others = {path: change.file for path, change in latest.items() if change.written_by != self.writer}
        return sorted(
            path
            for path, file in others.items()
            if not is_internal(path) and _content(file) != _content(self.held(path)) and not self._is_on_record(path)
        )

    def has_only_own_changes(self, version: int) -> bool:
        return all(change.written_by == self.writer for change in self._up_to(version))

    def advance(self, version: int, *, is_replay: bool, undo: Iterable[str] = ()) -> set[str]:
        """Move on to a later tree, and return the paths at which the folder must now be made equal to it.

        The paths in `undo` are among those, whether or not they have changed.
        """
        must_set = set(undo)
        for change in self._up_to(version):
            if is_replay:  # The agent makes its own changes to /tmp again, perhaps under other names.
                stays = is_scratch(change.path) and self.is_made_again(change)
            else:
                stays = change.written_by == self.writer or self._is_own(change.path)
            if stays:
                self.differences.setdefault(change.path, self.tree.entries.get(change.path))
            else:
                must_set.add(change.path)
            self.tree.put(change.path, change.file)
            if change.path in self.differences and self.differences[change.path] == change.file:
                del self.differences[change.path]
        for path in must_set:
            self.differences.pop(path, None)
        self.uncommitted -= must_set
        self.version = max(self.version, version)
        self._may_lack_own_changes |= is_replay and bool(self._changes)
        return must_set

    def unrecorded(self, *, even_if_written_later: bool) -> list[str]:
        """Return the paths outside /tmp at which the folder differs from the tree."""
        paths = (path for path in self.differences if not is_scratch(path))
        return [path for path in paths if even_if_written_later or not self.later_changes(path)]

    def later_changes(self, path: str) -> list[FileChanged]:
        return [self._changes[index][1] for index in self._index().get(path, ()) if index >= self.version]

    def made_again_up_to(self, version: int) -> dict[str, File | None]:
        """Return what the agent's own code had last written to each path, from the present tree up to a later one."""
        return {change.path: change.file for change in self._up_to(version) if self.is_made_again(change)}

    def is_made_again(self, change: FileChanged) -> bool:
        """Whether the agent made this change outside any step or tool, so that a replay makes it too."""
        record = self._ledger.records.get(change.seq)
        return change.written_by == self.writer and not (record and record.begin.function in RUN_BY_AGENT)

    def _up_to(self, version: int) -> Iterable[FileChanged]:
        return (change for _, change in self._changes[self.version : version])

    def _is_on_record(self, path: str) -> bool:
        """Whether the folder holds at this path what this agent is recorded to write there after the present tree."""
        held = _content(self.held(path))
        return any(each.written_by == self.writer and _content(each.file) == held for each in self.later_changes(path))

    def _is_own(self, path: str) -> bool:
        """Whether this agent has made the latest change to a path."""
        return self._changes[self._index()[path][-1]][1].written_by == self.writer

    def _index(self) -> dict[str, list[int]]:
        for index in range(self._indexed, len(self._changes)):
            self._by_path[self._changes[index][1].path].append(index)
        self._indexed = len(self._changes)
        return self._by_path


def _content(file: File | None) -> tuple[str, str] | None:
    return (file.kind, file.blob) if file else None
