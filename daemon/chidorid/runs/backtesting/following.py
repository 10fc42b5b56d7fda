"""Pairing the children of a backtest's run with those of the recorded run."""

import os
from dataclasses import replace
from pathlib import Path

from chidori_journal.model import transitions
from chidori_journal.model.facts import Launch, Parentage
from chidori_journal.model.sources import Source
from chidorid.runs import family
from chidorid.runs.run import Run


def follow_child(child: Run, parent: Run, parentage: Parentage) -> None:
    """Have a new child follow the one that the recorded run started with the same call, or else at the same seq."""
    if (source := parent.backtested) is None:
        return
    wanted = parentage.kind, parent.journal.record(parentage.seq).begin.origin_seq or parentage.seq, parentage.index
    for recorded in source.children():
        given = recorded.state.relations.parent
        if given and (given.kind, given.seq, given.index) == wanted:
            child.apply(transitions.follows_recording, recorded.state)


def recorded_program(parent: Run, launch: Launch, path: str) -> tuple[Source, Launch] | None:
    """Return the code that a baseline's child had when it was recorded. The file at `path` has the new code by now."""
    role, source = parent.state.relations.backtest, parent.root.backtested
    if not (role and role.has_stored_code and source):
        return None
    wanted = os.path.normpath(Path(launch.working_folder, path))
    for member in family.traced(source, with_earlier=True):
        recorded, tree_id = member.state.placement.launch, member.versions.first_tree()
        if recorded and tree_id and wanted.endswith(f"/{recorded.entry}"):
            root = wanted.removesuffix(f"/{recorded.entry}")
            return member.versions.source(tree_id), replace(launch, entry=recorded.entry, source_root=root)
    return None
