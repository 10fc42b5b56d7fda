"""Moves recordings between a folder and the daemon.

A recording is a fixture that `export` wrote, or the folder of a run of the original Chidori.
"""

import base64
import io
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import orjson

from chidori_client._files.git_commits import GitCommit, content_id
from chidori_client.errors import ChidoriError
from chidori_common.redaction.credentials import credentials_among
from chidori_common.redaction.placeholders import Rewriter
from chidori_proto.v1 import runs_pb2 as pb
from chidori_proto.v1.runs_pb2_grpc import RunsStub

MAX_BYTES = 2**30
_PIECE_BYTES = 2**20
_OVERLAP_BYTES = 2**14  # A secret may lie across two pieces.
_MANIFEST, _CONTENTS = "manifest.json", "contents.jsonl"
_WORKSPACE_FILES = ("files.jsonl", "changes.jsonl", _CONTENTS)


def is_wanted(name: str) -> bool:
    """Return whether a file of this name can be part of a recording."""
    return name.endswith((".json", ".jsonl")) and name.isprintable()


def pieces_of(name: str, file: IO[bytes]) -> Iterator[pb.FilePiece]:
    """Split a file into messages. The first has no data, so that an empty file is sent too."""
    yield pb.FilePiece(name=name)
    while data := file.read(_PIECE_BYTES):
        yield pb.FilePiece(name=name, data=data)


def read(folder: Path) -> list[pb.FilePiece]:
    """Read a recording's files. Those of the original Chidori include the files under `branches`.

    Contents that a fixture leaves to a git commit are filled in, from the repository that holds `folder` or else from
    that of the current folder.
    """
    pieces: list[pb.FilePiece] = []
    try:
        found = {
            path.relative_to(folder).as_posix(): path for path in (*folder.iterdir(), *folder.glob("branches/*/*/*"))
        }
        paths = {name: path for name, path in found.items() if is_wanted(name) and path.is_file()}
        if sum(path.stat().st_size for path in paths.values()) > MAX_BYTES:
            raise ChidoriError(f"{folder} is over the limit of 1 GiB for a recording")
        commit_id = _commit_named_by(paths[_MANIFEST]) if _MANIFEST in paths else ""
        for name, path in paths.items():
            with path.open("rb") as file:
                filled = _with_committed(file, commit_id, folder) if commit_id and name == _CONTENTS else file
                pieces += pieces_of(name, filled)
    except OSError as error:
        raise ChidoriError(f"cannot read {error.filename}: {error.strerror}") from None
    return pieces


def _commit_named_by(manifest: Path) -> str:
    workspace = _object_in(manifest.read_bytes()).get("workspace")
    commit_id = workspace.get("git_commit", "") if isinstance(workspace, dict) else ""
    if not isinstance(commit_id, str) or not re.fullmatch("|[0-9a-f]{40}|[0-9a-f]{64}", commit_id):
        raise ChidoriError(f"{manifest} is damaged: git_commit is not a full commit id; export the run again")
    return commit_id


def _with_committed(contents: IO[bytes], commit_id: str, folder: Path) -> IO[bytes]:
    """Return the lines of `contents.jsonl`, with the content in place of each path in the commit."""
    commit = GitCommit.find(commit_id, (folder, Path.cwd()))
    if commit is None:
        raise ChidoriError(
            f"{folder} needs the files of git commit {commit_id}, which no repository here has; in a shallow clone, "
            f"run `git fetch origin {commit_id}`"
        )
    filled, ids = io.BytesIO(), {}
    for line in contents:
        fields = _object_in(line) if b'"git_path"' in line else {}
        if isinstance(path := fields.get("git_path"), str):
            ids[path] = fields.get("id")
        else:
            filled.write(line.rstrip(b"\n"))
        filled.write(b"\n")  # Each line keeps its number, which the daemon's errors give.
    for path, content in commit.contents(set(ids)):
        if content_id(content) == ids[path]:
            fields = {"id": ids.pop(path), "base64": base64.b64encode(content).decode()}
            filled.write(orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE))
        if filled.tell() > MAX_BYTES:
            raise ChidoriError(f"{folder} with the files of its commit is over the limit of 1 GiB for a recording")
    if ids:
        raise ChidoriError(
            f"git commit {commit_id[:12]} does not have {min(ids)[:200]!r} as {folder} recorded it; "
            "restore the fixture from git, or export it again"
        )
    filled.seek(0)
    return filled


def _object_in(data: bytes) -> dict[str, Any]:
    """Parse a JSON object. Anything else gives an empty one, and is left for the daemon to refuse."""
    try:
        value = orjson.loads(data.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}


def store(
    runs: RunsStub, pieces: Iterable[pb.FilePiece], run_id: str = "", *, for_backtest: bool = False
) -> pb.ImportResponse:
    """Import a recording into the daemon's store, under `run_id` or else under its own id."""
    return runs.Import(pb.ImportRequest(piece=piece, id=run_id, for_backtest=for_backtest) for piece in pieces)


def export(
    runs: RunsStub,
    run_id: str,
    folder: Path,
    *,
    verbatim: bool = False,
    git_commit: str = "",
    git_paths: Mapping[str, str] | None = None,
) -> list[pb.ReplacedSecret]:
    """Write a run as a fixture, and return the secrets that were replaced in it. `verbatim` skips that search.

    The contents in `git_paths` are left to `git_commit`. An earlier export in the folder is replaced only once all of
    this one has arrived.
    """
    request = pb.ExportRequest(run_id=run_id, verbatim=True, git_commit=git_commit, git_paths=git_paths)
    if not verbatim:
        request.env.update(_recorded_env(runs, request))
        request.verbatim = False
    replaced: list[pb.ReplacedSecret] = []
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export-") as draft:
            for response in runs.Export(request):
                replaced += response.replaced
                with Path(draft, Path(response.piece.name).name).open("ab") as file:
                    file.write(response.piece.data)
            folder.mkdir(exist_ok=True)
            for name in _WORKSPACE_FILES:  # These may be from an earlier run, and this one may have no files.
                if not Path(draft, name).exists():
                    (folder / name).unlink(missing_ok=True)
            for path in Path(draft).iterdir():
                os.replace(path, folder / path.name)
    except OSError as error:
        raise ChidoriError(f"cannot write {folder}: {error.strerror}") from None
    return replaced


def _recorded_env(runs: RunsStub, verbatim: pb.ExportRequest) -> dict[str, str]:
    """Return those of this process's credentials that occur in a verbatim export, as they may in an attached run.

    The search is made here, so that the daemon is sent no secret that it does not have already.
    """
    printable = {name: value for name, value in os.environ.items() if f"{name}{value}".replace("\n", "").isprintable()}
    wanted = {name: Rewriter.blanking(each.parts.values()) for name, each in credentials_among(printable).items()}
    found: dict[str, str] = {}
    text = b""
    for response in runs.Export(verbatim) if wanted else ():
        text = text[-_OVERLAP_BYTES:] + response.piece.data
        found |= {name: printable[name] for name, rewriter in wanted.items() if rewriter.occurs_in_json(text)}
    return found
