"""Commands that move runs between the store and files."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chidori_client.errors import ChidoriError
from chidori_client.tooling import GitCommit, recordings
from chidori_common.views import shapes
from chidorictl.arguments.options import Json, RunId, text
from chidorictl.remote import remote
from chidorictl.views import replacements
from chidorictl.views.output import show, show_json
from chidorictl.workspace.download import files_of


def export(
    run_id: RunId,
    fixture: Annotated[
        Path,
        Option("--fixture", "--runs-dir", metavar="DIR", help="The folder of fixtures. The run goes into DIR/RUN/."),
    ],
    verbatim: Annotated[
        bool, Option("--verbatim", help="Do not search for secrets that the daemon did not know, such as tokens.")
    ] = False,
    git_commit: Annotated[
        str | None,
        Option(metavar="REV", callback=text, help="Leave out the starting files that this commit has, such as HEAD."),
    ] = None,
    json: Json = False,
) -> None:
    """Write a run as a fixture, to commit and to verify in CI."""
    run = remote().get(run_id).run
    commit_id, paths = ("", {}) if git_commit is None else _committed_files(run.id, git_commit, fixture)
    replaced = recordings.export(
        remote().runs, run.id, fixture / run.id, verbatim=verbatim, git_commit=commit_id, git_paths=paths
    )
    if json:
        show_json({**shapes.summary(run), "path": str(fixture / run.id), "replaced": replacements.as_json(replaced)})
    else:
        replacements.announce(replaced)
        show(str(fixture / run.id))


def _committed_files(run_id: str, revision: str, fixtures: Path) -> tuple[str, dict[str, str]]:
    """Return a commit's full id, and by content id the paths at which it has the run's starting files."""
    commit = GitCommit.find(revision, (Path.cwd(), fixtures))
    if commit is None:
        raise ChidoriError(f"git knows no commit {revision!r} here; run export in the workspace's repository")
    files = files_of(run_id, "", 0, all_kinds=True)
    paths = commit.paths_of({file.id for file in files}, {file.size for file in files})
    if not paths:
        raise ChidoriError(
            f"commit {commit.id[:12]} has none of the files that run {run_id} started with; run export in the "
            "workspace's repository, or leave out --git-commit"
        )
    return commit.id, paths


def import_(
    path: Annotated[Path, Argument(metavar="PATH", help="A run's folder, or a .chidori-run.tar.gz.")],
    run_id: Annotated[str, Option("--id", metavar="ID", callback=text, help="Store it under this id.")] = "",
    json: Json = False,
) -> None:
    """Read a fixture, or a run of the original Chidori, into the store. Prints its id."""
    from chidorictl import archives  # It is imported here so that the other commands start faster.

    if not os.path.exists(path):
        raise ChidoriError(f"there is no {path}; give a run's folder, as `chidorictl export` wrote it")
    pieces = recordings.read(path) if path.is_dir() else archives.read(path)
    run = recordings.store(remote().runs, pieces, run_id).run
    if json:
        show_json(shapes.summary(run))
    else:
        show(run.id)


COMMANDS = (export, import_)
