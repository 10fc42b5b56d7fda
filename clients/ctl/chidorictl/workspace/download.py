"""Reads a run's files and changes from the daemon."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from chidori_proto.v1 import history_pb2 as pb
from chidori_proto.v1.common_pb2 import File
from chidorictl.remote import remote

_IDS_PER_REQUEST = 50_000


@dataclass(frozen=True)
class Change:
    """A file or link at two moments. None means that it does not exist."""

    path: str
    before: File | None
    after: File | None


@dataclass
class Changes:
    """What a run, or one of its calls, changed."""

    files: list[Change] = field(default_factory=list)
    added_folders: list[File] = field(default_factory=list)
    removed_folders: list[str] = field(default_factory=list)
    host_path: str = ""

    def versions(self) -> Iterator[File]:
        """Yield the old and the new version of each file."""
        return (file for change in self.files for file in (change.before, change.after) if file)


class Contents:
    """The contents of some files, in their stored form. They are kept in a temporary file, since they may be large."""

    def __init__(self, descriptor: int, places: dict[str, range]) -> None:
        self._descriptor = descriptor
        self._places = places

    def of(self, file: File) -> bytes:
        place = self._places[file.id]
        return os.pread(self._descriptor, len(place), place.start)


def changes_of(run_id: str, seq: int = 0) -> Changes:
    found = Changes()
    for page in remote().history.Changes(pb.ChangesRequest(run_id=run_id, seq=seq)):
        for change in page.changes:
            before = change.before if change.HasField("before") else None
            after = change.after if change.HasField("after") else None
            found.files.append(Change(change.before.path or change.after.path, before, after))
        found.added_folders += page.added_folders
        found.removed_folders += page.removed_folders
        found.host_path = page.host_path
    return found


def files_of(
    run_id: str, path: str, at_seq: int | None, *, all_kinds: bool = False, with_git: bool = False
) -> list[File]:
    request = pb.FilesRequest(run_id=run_id, path=path, at_seq=at_seq, all_kinds=all_kinds, with_git=with_git)
    return [file for page in remote().history.Files(request) for file in page.files]


@contextmanager
def contents_of(run_id: str, files: Iterable[File]) -> Iterator[Contents]:
    ids = sorted({file.id for file in files if file.id})
    places: dict[str, range] = {}
    with tempfile.TemporaryFile() as spool:
        for start in range(0, len(ids), _IDS_PER_REQUEST):
            request = pb.ReadContentsRequest(run_id=run_id, ids=ids[start : start + _IDS_PER_REQUEST])
            for page in remote().history.ReadContents(request):
                for piece in page.pieces:
                    first = places[piece.id].start if piece.id in places else spool.tell()
                    spool.write(piece.data)
                    places[piece.id] = range(first, spool.tell())
        spool.flush()
        yield Contents(spool.fileno(), places)
