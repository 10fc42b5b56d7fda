"""Which version of its source a run is on, and how it moves to the next."""

from chidori_journal.model.entries import SourcePinned
from chidori_journal.model.sources import Commit, Event, Source, Tree
from chidori_journal.model.state import RunState
from chidorid.clock import now_ms
from chidorid.runs.journal import RunJournal


class Versions:
    def __init__(self, state: RunState, journal: RunJournal) -> None:
        self._state = state
        self._journal = journal

    def commit(self, commit_id: str) -> Commit:
        return Commit.decode(self._journal.blob(commit_id))

    def tree(self, tree_id: str) -> Tree:
        return Tree.decode(self._journal.blob(tree_id))

    def source(self, tree_id: str) -> Source:
        tree = self.tree(tree_id)
        return Source(tree, {path: self._journal.blob(blob_id) for path, blob_id in tree.files.items()})

    def head_tree(self) -> str:
        return self.commit(self._state.head).tree if self._state.head else ""

    def first_tree(self) -> str:
        return next((self.commit(commit_id).tree for _, commit_id in self._journal.ledger.pins), "")

    def keep(self, source: Source) -> str:
        for content in source.contents.values():
            self._journal.put_blob(content)
        return self._journal.put_blob(source.tree.encode())

    def propose(self, source: Source | None) -> None:
        """Have the next process run this source, which is pinned if it replays what was recorded."""
        self._state.candidate = self.keep(source) if source and source.id != self.head_tree() else ""

    def pin_candidate(self) -> None:
        state = self._state
        if not state.candidate:
            return
        event: Event = "resume_source_change" if state.head else "run_start"
        if state.candidate == state.draft:
            event, state.draft = "branch_resume", ""
        self.pin(state.candidate, event, after=state.head)

    def pin(self, tree_id: str, event: Event, *, after: str) -> None:
        commit = Commit(tree_id, [after] if after else [], event, len(self._journal.ledger.records))
        self.adopt(self._journal.put_blob(commit.encode()))

    def adopt(self, commit_id: str) -> None:
        self._state.head, self._state.candidate = commit_id, ""
        self._journal.append(SourcePinned(commit_id, now_ms()))
        self._journal.save_state()
