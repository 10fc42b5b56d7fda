"""A recording's files, between a folder and the daemon."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from chidori_client.errors import ChidoriError
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsStub

MAX_BYTES = 2**30
_PIECE_BYTES = 2**20


def is_wanted(name: str) -> bool:
    return name.endswith((".json", ".jsonl")) and name.isprintable()


def pieces_of(name: str, file: IO[bytes]) -> Iterator[pb.FilePiece]:
    yield pb.FilePiece(name=name)
    while data := file.read(_PIECE_BYTES):
        yield pb.FilePiece(name=name, data=data)


def read(folder: Path) -> list[pb.FilePiece]:
    """Ours has its files at the top. The original Chidori's has more under `branches`."""
    pieces: list[pb.FilePiece] = []
    try:
        found = {
            path.relative_to(folder).as_posix(): path for path in (*folder.iterdir(), *folder.glob("branches/*/*/*"))
        }
        paths = {name: path for name, path in found.items() if is_wanted(name) and path.is_file()}
        if sum(path.stat().st_size for path in paths.values()) > MAX_BYTES:
            raise ChidoriError(f"{folder} is over the limit of 1 GiB for a recording")
        for name, path in paths.items():
            with path.open("rb") as file:
                pieces += pieces_of(name, file)
    except OSError as error:
        raise ChidoriError(f"cannot read {error.filename}: {error.strerror}") from None
    return pieces


def store(runs: RunsStub, pieces: Iterable[pb.FilePiece], run_id: str = "") -> pb.ImportResponse:
    return runs.Import(pb.ImportRequest(piece=piece, id=run_id) for piece in pieces)


def export(runs: RunsStub, run_id: str, folder: Path) -> None:
    """An earlier export in that folder is replaced only once all of this one has come."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as draft:
            for response in runs.Export(pb.ExportRequest(run_id=run_id)):
                with Path(draft, Path(response.piece.name).name).open("ab") as file:
                    file.write(response.piece.data)
            folder.mkdir(exist_ok=True)
            for path in Path(draft).iterdir():
                os.replace(path, folder / path.name)
    except OSError as error:
        raise ChidoriError(f"cannot write {folder}: {error.strerror}") from None
