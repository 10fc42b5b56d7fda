"""Reads the files of a git commit, for a fixture that names the commit in place of holding them."""

import hashlib
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from chidori_client._files.git import git
from chidori_client.errors import ChidoriError
from chidori_common import file_names

_BATCH_BYTES = 32 * 2**20


@dataclass(frozen=True, slots=True)
class GitCommit:
    """A commit by its full id, and a folder of a repository that has it.

    Contents are read as git stores them, so the line ends and filters of a checkout make no difference.
    """

    folder: Path
    id: str

    @classmethod
    def find(cls, revision: str, folders: Iterable[Path]) -> Self | None:
        """Return the commit from the repository of the first of these folders that has it."""
        if not shutil.which("git"):
            raise ChidoriError("a fixture that names a git commit needs git; install it")
        for folder in filter(Path.is_dir, folders):
            found = git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
            if not found.returncode:
                return cls(folder, found.stdout.decode().strip())
        return None

    def paths_of(self, ids: Collection[str], sizes: Collection[int]) -> dict[str, str]:
        """Return a path for each of these content ids that the commit has. Only files of these sizes are read."""
        blobs = [blob for blob in self._blobs() if blob.size in sizes]
        paths: dict[str, str] = {}
        for path, content in self._read(blobs):
            if (found := content_id(content)) in ids:
                paths.setdefault(found, path)
        return paths

    def contents(self, paths: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each of these paths that the commit has, with its content."""
        return self._read([blob for blob in self._blobs() if blob.path in paths])

    def _blobs(self) -> Iterator["_Blob"]:
        for line in self._git("ls-tree", "-r", "-z", "--long", "--full-tree", self.id).split(b"\0")[:-1]:
            facts, _, path = line.partition(b"\t")
            _, kind, object_id, size = facts.split()
            if kind != b"blob":
                continue
            if not size.isdigit():
                raise self._unreadable(f"the clone lacks {file_names.to_text(path)!r}")
            yield _Blob(file_names.to_text(path), object_id, int(size))

    def _read(self, blobs: Sequence["_Blob"]) -> Iterator[tuple[str, bytes]]:
        for batch in _batches(blobs):
            printed = self._git("cat-file", "--batch", stdin=b"".join(blob.object_id + b"\n" for blob in batch))
            end = 0
            for blob in batch:
                header = b"%b blob %d\n" % (blob.object_id, blob.size)
                if not printed.startswith(header, end):
                    raise self._unreadable(f"the clone lacks {blob.path!r}")
                start = end + len(header)
                end = start + blob.size + 1
                yield blob.path, printed[start : end - 1]

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        done = git(self.folder, *arguments, stdin=stdin)
        if done.returncode:
            raise self._unreadable(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        return done.stdout

    def _unreadable(self, why: str) -> ChidoriError:
        return ChidoriError(f"cannot read commit {self.id[:12]}: {why}; fetch the commit with all of its files")


@dataclass(frozen=True, slots=True)
class _Blob:
    path: str
    object_id: bytes
    size: int


def content_id(content: bytes) -> str:
    """Return the id that the daemon gives to this content."""
    return hashlib.sha256(content).hexdigest()[:40]


def _batches(blobs: Sequence[_Blob]) -> Iterator[list[_Blob]]:
    batch, size = [], 0
    for blob in blobs:
        batch.append(blob)
        size += blob.size
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
