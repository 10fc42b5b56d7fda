"""`chidorictl files`, which lists, prints and extracts the files of a run's workspace."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_proto.v1 import history_pb2 as pb
from chidori_proto.v1.common_pb2 import File
from chidorictl.arguments.options import Json, RunId, text
from chidorictl.remote import remote
from chidorictl.views import shapes, wording
from chidorictl.views.output import say, show, show_content, show_json, show_table


def files(
    run_id: RunId,
    path: Annotated[str, Argument(metavar="[PATH]", callback=text, help="A file to print, or a folder to list.")] = "",
    extract: Annotated[Path | None, Option("-o", "--extract", metavar="DIR", help="Copy the files there.")] = None,
    force: Annotated[bool, Option("--force", help="With --extract: replace files that exist.")] = False,
    json: Json = False,
) -> None:
    """List, print or extract the files of a run's workspace."""
    found = [file for page in remote().history.Files(pb.FilesRequest(run_id=run_id, path=path)) for file in page.files]
    if path and not found:
        raise ChidoriError(f"the workspace has no {path}; `chidorictl files {run_id}` lists it")
    if extract:
        _extract(run_id, found, extract, force=force)
    if not extract and path and Path(found[0].path) == Path(path):
        _print(found[0], b"".join(_read(run_id, found[0])), json=json)
    elif json:
        for file in found:
            show_json({"path": file.path, "size": file.size, "id": file.id})
    elif extract:
        show(f"extracted {wording.count(len(found), 'file')} to {extract}")
    elif found:
        show_table(("BYTES", "PATH"), ((f"{file.size:,}", file.path) for file in found))
    else:
        say("the workspace is empty")


def _read(run_id: str, file: File) -> Iterator[bytes]:
    return (piece.data for piece in remote().history.ReadFile(pb.ReadFileRequest(run_id=run_id, path=file.path)))


def _print(file: File, content: bytes, *, json: bool) -> None:
    if json:
        show_json({"path": file.path, "size": file.size, "id": file.id, "content": shapes.content(content)})
    else:
        show_content(content)


def _extract(run_id: str, found: list[File], folder: Path, *, force: bool) -> None:
    try:
        for target in (folder / file.path for file in found):  # All are checked before any is written.
            if not target.resolve().is_relative_to(folder.resolve()):
                raise ChidoriError(f"a link would take {target} outside {folder}; choose another folder")
            if target.exists() and not force:
                raise ChidoriError(f"{target} exists; pass --force to replace it, or choose another folder")
        for file in found:
            (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / file.path).open("wb") as output:
                output.writelines(_read(run_id, file))
    except OSError as error:
        raise ChidoriError(f"cannot write {error.filename}: {error.strerror}") from None


COMMANDS = (files,)
