"""Which version of its source a run is on, and how it moves to the next."""

from chidori_journal.model import transitions
from chidori_journal.model.entries import SourcePinned
from chidori_journal.model.sources import Commit, Event, Source, Tree
from chidorid.clock import now_ms
from chidorid.runs.journal import RunJournal


class Versions:
    """A run's source history. New code is first a candidate, and is pinned only once it has replayed the journal."""

    def __init__(self, journal: RunJournal) -> None:
        self._journal = journal

    def commit(self, commit_id: str) -> Commit:
        return Commit.decode(self._journal.blob(commit_id))

    def tree(self, tree_id: str) -> Tree:
        return Tree.decode(self._journal.blob(tree_id))

    def source(self, tree_id: str) -> Source:
        tree = self.tree(tree_id)
        return Source(tree, {path: self._journal.blob(blob_id) for path, blob_id in tree.files.items()})

    def head_tree(self) -> str:
        head = self._journal.state.source.head
        return self.commit(head).tree if head else ""

    def first_tree(self) -> str:
        return next((self.commit(commit_id).tree for _, commit_id in self._journal.ledger.pins), "")

    def keep(self, source: Source) -> str:
        """Store a source's files, and return the id of its tree."""
        for content in source.contents.values():
            self._journal.put_blob(content)
        return self._journal.put_blob(source.tree.encode())

    def propose(self, source: Source | None) -> None:
        """Have the next process run this source. With None, it runs the head."""
        tree_id = self.keep(source) if source and source.id != self.head_tree() else ""
        self._journal.apply(transitions.source_proposed, tree_id)

    def pin_candidate(self) -> None:
        versions = self._journal.state.source
        if not versions.candidate:
            return
        event: Event = "resume_source_change" if versions.head else "run_start"
        if versions.candidate == versions.draft:
            event = "branch_resume"
            self._journal.apply(transitions.draft_set, "")
        self.pin(versions.candidate, event, after=versions.head)

    def pin(self, tree_id: str, event: Event, *, after: str) -> None:
        """Make a new commit of a stored tree the head. `after` is its parent commit, or empty if it has none."""
        commit = Commit(tree_id, [after] if after else [], event, len(self._journal.ledger.records))
        self.adopt(self._journal.put_blob(commit.encode()))

    def adopt(self, commit_id: str) -> None:
        self._journal.apply(transitions.source_pinned, commit_id)
        self._journal.append(SourcePinned(commit_id, now_ms()))
