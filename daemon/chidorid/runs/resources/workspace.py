"""A run's files: the manifest that it started from, with the changes in its journal."""

from collections.abc import Container, Iterable, Mapping
from functools import cached_property

from chidori_journal.model.entries import FileChanged, WorkspaceVersion
from chidori_journal.model.files import File, Manifest, folders_of
from chidorid.runs.journal import RunJournal


class Workspace:
    """The files of a run or a branch. Each change is an entry, so it commits with the call that made it."""

    def __init__(self, journal: RunJournal) -> None:
        self._journal = journal

    @cached_property
    def manifest(self) -> Manifest:
        return self.manifest_after(len(self.changes))

    @property
    def changes(self) -> list[tuple[int, FileChanged]]:
        """Every change so far, oldest first, with its position in the journal."""
        return self._journal.ledger.file_changes

    def manifest_after(self, count: int) -> Manifest:
        """Return a new manifest of the files as they were after the first `count` changes."""
        start = self._journal.state.inputs.workspace
        manifest = Manifest.decode(self._journal.blob(start)) if start else Manifest()
        for _, change in self.changes[:count]:
            manifest.put(change.path, change.file)
        return manifest

    def read(self, file: File) -> bytes:
        return self._journal.blob(file.blob)

    def write(self, seq: int, path: str, content: bytes) -> None:
        """Create or replace a file for the call `seq`. A file that is replaced keeps its mode."""
        old = self.manifest.file(path)
        self._change(seq, path, File(self._journal.put_blob(content), len(content), mode=old.mode if old else None))

    def delete(self, seq: int, path: str) -> None:
        self._change(seq, path, None)

    def apply(
        self,
        seq: int,
        changes: Mapping[str, File | None],
        contents: Iterable[bytes] = (),
        *,
        written_by: str | None = None,
    ) -> None:
        """Make changes, whose blobs are stored already or are among `contents`. What is in their way is removed."""
        for content in contents:
            self._journal.put_blob(content)
        manifest = self.manifest
        for path in sorted((path for path, file in changes.items() if file is None), reverse=True):
            if path in manifest.entries:
                self._change(seq, path, None, written_by)
        for path, file in sorted((path, file) for path, file in changes.items() if file):
            in_the_way = [
                each for each in folders_of(path) if each in manifest.entries and not manifest.entries[each].is_folder
            ]
            if not file.is_folder and manifest.has_entries_under(path):
                in_the_way += (each for each in manifest.entries if each.startswith(f"{path}/"))
            for each in in_the_way:
                self._change(seq, each, None, written_by)
            if manifest.entries.get(path) != file:
                self._change(seq, path, file, written_by)

    def changed_by(self, seqs: Container[int]) -> list[FileChanged]:
        return [change for _, change in self.changes if change.seq in seqs]

    def snapshot(self) -> bytes:
        """Return the manifest as it is now, for a child to start from. It is empty if there are no files."""
        return self.manifest.encode() if self.manifest.entries else b""

    def net_changes(self) -> dict[str, File | None]:
        """Return what turns the first manifest into the present one."""
        if not self.changes:
            return {}
        first, latest = self.manifest_after(0).entries, self.manifest.entries
        return {path: latest.get(path) for path in first.keys() | latest.keys() if latest.get(path) != first.get(path)}

    def carry_over(self, seq: int, changes: Mapping[str, File | None]) -> None:
        """Begin a fresh journal with the `net_changes` of the earlier one, as changes of the call `seq`."""
        if changes:
            self.manifest = self.manifest_after(0)
            self.apply(seq, changes)
            self._journal.append(WorkspaceVersion(0, len(self.changes)))

    def _change(self, seq: int, path: str, file: File | None, written_by: str | None = None) -> None:
        self.manifest.put(path, file)
        self._journal.append(FileChanged(path, file, seq, written_by))
