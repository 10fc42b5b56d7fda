"""Reads a run of the original Chidori from a `.tar.gz`. It is unpacked in memory, so it cannot write to the disk."""

import gzip
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, cast

from chidori_client.errors import ChidoriError
from chidori_client.tooling import recordings
from chidori_proto.v1.runs_pb2 import FilePiece

_MAX_MEMBERS = 100_000
_MARKERS = ("manifest.json", "runtime.snapshot.json")


class _Bounded:
    """Limits how much is unpacked. Headers count too, since tarfile would read a name of any length."""

    def __init__(self, file: gzip.GzipFile) -> None:
        self._file = file
        self._room = recordings.MAX_BYTES

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self._room -= len(data)
        if self._room < 0:
            raise ValueError("it unpacks past the limit of 1 GiB")
        return data


def read(path: Path) -> list[FilePiece]:
    try:
        with gzip.open(path) as file, tarfile.open(fileobj=cast(IO[bytes], _Bounded(file)), mode="r|") as archive:
            files = _files(archive)
    except (OSError, EOFError, ValueError, RecursionError, zlib.error, tarfile.TarError) as error:
        raise ChidoriError(f"cannot read {path} as a .tar.gz: {getattr(error, 'strerror', None) or error}") from None
    tops = [name.parent for name in files if name.name in _MARKERS]
    if not tops:
        raise ChidoriError(f"{path} holds no run: it has no {' or '.join(_MARKERS)}")
    top = min(tops, key=lambda folder: len(folder.parts))
    return [
        FilePiece(name=str(name.relative_to(top)), data=piece.data)
        for name, pieces in files.items()
        if name.is_relative_to(top)
        for piece in pieces
    ]


def _files(archive: tarfile.TarFile) -> dict[PurePosixPath, list[FilePiece]]:
    files, size = {}, 0
    for count, member in enumerate(archive):
        name, size = PurePosixPath(member.name), size + member.size
        if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
            raise ValueError(f"{member.name[:200]!r} is a link, or lies outside the archive")
        if size > recordings.MAX_BYTES or count >= _MAX_MEMBERS:
            raise ValueError(f"it unpacks past the limit of 1 GiB or {_MAX_MEMBERS:,} files")
        if recordings.is_wanted(member.name) and (file := archive.extractfile(member)):
            files[name] = list(recordings.pieces_of("", file))
    return files
