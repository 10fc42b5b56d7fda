"""The files that a case's new run starts with: those of the recorded run, with the edits that are being tried."""

import os
from collections.abc import Iterator
from dataclasses import replace

from chidori_journal.model.files import File, Manifest
from chidori_journal.model.sources import Source
from chidorid.backtests.plan import Plan
from chidorid.folders.checkouts import Checkout
from chidorid.runs.run import Run
from chidorid.sessions.turns.rules import rules_for

# Code is loaded from the pinned source. Editing it in the workspace too would only make every step run again.
_CODE = (".py", ".go", ".ts", ".mts", ".cts", ".tsx", ".js", ".mjs", ".cjs", ".sh")


def edited(plan: Plan, recorded: Run, run: Run) -> Manifest | None:
    """Return the first tree for `run`, or None if there is nothing to edit."""
    data_files = dict(_data_files(plan.program.source, recorded)) if plan.files is None else {}
    if plan.files is None and not data_files:
        return None
    first = recorded.workspace.manifest_after(0)
    if plan.files is None:
        project = first.copy()
        for path, content in data_files.items():
            file, old = File(run.journal.put_blob(content), len(content)), first.entries.get(path)
            if old is None or old.kind == "file":
                project.put(path, replace(file, mode=old.mode if old else None))
    else:
        project = Manifest()
        for path, file in plan.files:
            project.put(path, file)
    return Checkout(first, project, rules_for(plan.program.launch), run.journal.blob).first_tree()


def _data_files(source: Source, recorded: Run) -> Iterator[tuple[str, bytes]]:
    """Yield the files of the source that an agent opens in its workspace, such as a prompt under `include`."""
    host = recorded.state.inputs.host_folder
    folders = host and (host.recorded or recorded.state.placement.launch)
    if not (host and folders and folders.source_root):
        return
    not_copied = ("../", *(f"{folder}/" for folder in host.ignored_at_start))
    for name, content in source.contents.items():
        path = os.path.relpath(os.path.join(folders.source_root, name), host.path)
        if not (name.endswith(_CODE) or path.startswith(not_copied)):
            yield path, content
