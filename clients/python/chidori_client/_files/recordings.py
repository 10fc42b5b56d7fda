"""Moves recordings between a folder and the daemon.

A recording is a fixture that `export` wrote, or the folder of a run of the original Chidori.
"""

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
    """Return whether a file of this name can be part of a recording."""
    return name.endswith((".json", ".jsonl")) and name.isprintable()


def pieces_of(name: str, file: IO[bytes]) -> Iterator[pb.FilePiece]:
    """Split a file into messages. The first has no data, so that an empty file is sent too."""
    yield pb.FilePiece(name=name)
    while data := file.read(_PIECE_BYTES):
        yield pb.FilePiece(name=name, data=data)


def read(folder: Path) -> list[pb.FilePiece]:
    """Read a recording's files. Those of the original Chidori include the files under `branches`."""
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
    """Import a recording into the daemon's store, under `run_id` or else under its own id."""
    return runs.Import(pb.ImportRequest(piece=piece, id=run_id) for piece in pieces)


def export(runs: RunsStub, run_id: str, folder: Path, *, verbatim: bool = False) -> list[pb.ReplacedSecret]:
    """Write a run as a fixture, and return the secrets that were replaced in it. `verbatim` skips that search.

    An earlier export in the folder is replaced only once all of this one has arrived.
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
    """Return those of this process's credentials that occur in the run's records, as they may in an attached run.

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
