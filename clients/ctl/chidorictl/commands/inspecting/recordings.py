"""Commands that move runs between the store and files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client.tooling import recordings
from chidorictl.arguments.options import Json, RunId, text
from chidorictl.remote import remote
from chidorictl.views import replacements, shapes
from chidorictl.views.output import show, show_json


def export(
    run_id: RunId,
    fixture: Annotated[Path, Option(metavar="DIR", help="Write DIR/<run id>/.")],
    verbatim: Annotated[
        bool, Option("--verbatim", help="Do not search for secrets that the daemon did not know, such as tokens.")
    ] = False,
    json: Json = False,
) -> None:
    """Write a run as a fixture, to commit and to verify in CI."""
    run = remote().get(run_id).run
    replaced = recordings.export(remote().runs, run.id, fixture / run.id, verbatim=verbatim)
    if json:
        show_json(shapes.summary(run) | {"path": str(fixture / run.id), "replaced": replacements.as_json(replaced)})
    else:
        replacements.announce(replaced)
        show(str(fixture / run.id))


def import_(
    path: Annotated[Path, Argument(metavar="PATH", help="A run's folder, or a .chidori-run.tar.gz.")],
    run_id: Annotated[str, Option("--id", metavar="ID", callback=text, help="Store it under this id.")] = "",
    json: Json = False,
) -> None:
    """Read a fixture, or a run of the original Chidori, into the store. Prints its id."""
    from chidorictl import archives  # It is imported here so that the other commands start faster.

    pieces = recordings.read(path) if path.is_dir() else archives.read(path)
    run = recordings.store(remote().runs, pieces, run_id).run
    if json:
        show_json(shapes.summary(run))
    else:
        show(run.id)


COMMANDS = (export, import_)
