"""`chidorictl files`, which lists, prints and extracts the files of a run's workspace."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_common import file_names
from chidori_common.redaction.placeholders import unescape
from chidori_common.views import shapes, wording
from chidori_proto.v1.common_pb2 import FILE_KIND_FOLDER, File
from chidorictl.arguments.options import Json, RunId
from chidorictl.exits import UsageError
from chidorictl.views.output import say, show, show_content, show_json, show_table
from chidorictl.workspace import extracting
from chidorictl.workspace.download import contents_of, files_of


def files(
    run_id: RunId,
    path: Annotated[str, Argument(metavar="[PATH]", help="A file to print, or a folder to list.")] = "",
    at: Annotated[
        int | None,
        Option(
            "--at",
            min=0,
            max=2**63,
            metavar="SEQ",
            help="Take the files as this call left them, or with 0 as they began.",
        ),
    ] = None,
    extract: Annotated[Path | None, Option("-o", "--extract", metavar="DIR", help="Copy the files there.")] = None,
    force: Annotated[
        bool,
        Option("--force", help="With --extract: replace the files that the run changed, and remove those it deleted."),
    ] = False,
    json: Json = False,
) -> None:
    """List, print or extract the files of a run's workspace."""
    path = file_names.to_text(os.fsencode(path))
    if extract and path.startswith("/"):
        raise UsageError("--extract takes a path in the workspace; print a file of /tmp without it")
    found = files_of(run_id, path, at, all_kinds=extract is not None)
    if path and not found:
        raise ChidoriError(f"the workspace has no {wording.path(path)}; `chidorictl files {run_id}` lists it")
    if extract:
        extracting.extract(run_id, found, files_of(run_id, path, 0, all_kinds=True), extract, force=force)
        found = [file for file in found if file.kind != FILE_KIND_FOLDER]
    if not extract and path and Path(found[0].path) == Path(path):
        _print(run_id, found[0], json=json)
    elif json:
        for file in found:
            show_json({"path": file.path, "size": file.size, "id": file.id})
    elif extract:
        show(f"extracted {wording.count(len(found), 'file')} to {extract}")
    elif found:
        show_table(("BYTES", "PATH"), ((f"{file.size:,}", wording.path(file.path)) for file in found))
    else:
        say("the workspace is empty")


def _print(run_id: str, file: File, *, json: bool) -> None:
    with contents_of(run_id, [file]) as contents:
        content = unescape(contents.of(file))
    if json:
        show_json({"path": file.path, "size": file.size, "id": file.id, "content": shapes.content(content)})
    else:
        show_content(content)


COMMANDS = (files,)
