"""A recording's files, between a folder and the daemon."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from chidori_client.errors import ChidoriError
from chidori_common.redaction.credentials import credentials_among
from chidori_common.redaction.placeholders import Rewriter
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsStub

MAX_BYTES = 2**30
_PIECE_BYTES = 2**20
_OVERLAP_BYTES = 2**14  # A secret may lie across two pieces.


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


def export(runs: RunsStub, run_id: str, folder: Path, *, verbatim: bool = False) -> list[pb.ReplacedSecret]:
    """Write a fixture, and return the secrets that were found in it and replaced. With `verbatim` none is looked for.

    An earlier export in that folder is replaced only once all of this one has come.
    """
    request = pb.ExportRequest(run_id=run_id, verbatim=verbatim, env={} if verbatim else _recorded_env(runs, run_id))
    replaced: list[pb.ReplacedSecret] = []
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as draft:
            for response in runs.Export(request):
                replaced += response.replaced
                with Path(draft, Path(response.piece.name).name).open("ab") as file:
                    file.write(response.piece.data)
            folder.mkdir(exist_ok=True)
            for path in Path(draft).iterdir():
                os.replace(path, folder / path.name)
    except OSError as error:
        raise ChidoriError(f"cannot write {folder}: {error.strerror}") from None
    return replaced


def _recorded_env(runs: RunsStub, run_id: str) -> dict[str, str]:
    """Return this process's credentials that the run has recorded, as an attached run may have.

    The search is made here, so that the daemon is sent no secret that it does not have already.
    """
    printable = {name: value for name, value in os.environ.items() if f"{name}{value}".replace("\n", "").isprintable()}
    wanted = {name: Rewriter.blanking(each.parts.values()) for name, each in credentials_among(printable).items()}
    found: dict[str, str] = {}
    text = b""
    for response in runs.Export(pb.ExportRequest(run_id=run_id, verbatim=True)) if wanted else ():
        text = text[-_OVERLAP_BYTES:] + response.piece.data
        found |= {name: printable[name] for name, rewriter in wanted.items() if rewriter.replacer.occurs_in(text)}
    return found
