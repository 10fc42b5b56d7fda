"""A run's files: the manifest that it started from, with the changes in its journal."""

from functools import cached_property

from chidori_journal.model.entries import FileChanged
from chidori_journal.model.files import File, Manifest
from chidorid.runs.journal import RunJournal


class Workspace:
    """The files of a run or a branch. Each change is an entry, so it commits with the call that made it."""

    def __init__(self, journal: RunJournal) -> None:
        self._journal = journal

    @cached_property
    def manifest(self) -> Manifest:
        start = self._journal.state.inputs.workspace
        manifest = Manifest.decode(self._journal.blob(start)) if start else Manifest()
        for path, file in self._journal.ledger.file_changes.items():
            manifest.put(path, file)
        return manifest

    def read(self, file: File) -> bytes:
        return self._journal.blob(file.blob)

    def write(self, path: str, content: bytes, *, binary: bool) -> None:
        self._change(path, File(self._journal.put_blob(content), len(content), binary))

    def delete(self, path: str) -> None:
        self._change(path, None)

    def snapshot(self) -> bytes:
        """Return the manifest as it is now, for a child to start from. It is empty if there are no files."""
        return self.manifest.encode() if self.manifest.files else b""

    def _change(self, path: str, file: File | None) -> None:
        self.manifest.put(path, file)
        self._journal.append(FileChanged(path, file))
