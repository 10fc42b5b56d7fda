"""The versions of a run's source code, and of its children's, shown in the manner of git."""

import asyncio
import difflib
import io
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from chidori_journal.errors import Invalid, NotFound
from chidori_journal.model.entries import SourcePinned
from chidori_journal.model.sources import Source, Tree
from chidori_proto.v1 import history_pb2 as pb
from chidorid import wire
from chidorid.children.branches import Branches
from chidorid.operations.views.records import RecordViews
from chidorid.operations.views.runs import parent_view
from chidorid.runs.family import traced
from chidorid.runs.run import Run

_SHORTEST_PREFIX = 4
_NO_TREE = Tree("", {})
_MAX_DIFFED_BYTES = 2**20  # difflib's time can grow with the square of a file's length.


class SourceHistory:
    """Answers one request about a run's source. Make a new one for each request: `chains` edits what it caches.

    A commit is named by its id or by a unique prefix of it. An empty `path` means every file.
    """

    def __init__(self, run: Run, branches: Branches, records: RecordViews) -> None:
        self._branches = branches
        self._run = run
        self._records = records

    def chains(self, path: str) -> list[pb.Chain]:
        """Return the commits that changed `path`: a chain for the run, and then one for each child."""
        if not path:
            return self._chains
        for chain in self._chains:
            for commit in list(chain.commits):
                changes = [change for change in commit.changes if _is_under(change.path, path)]
                if commit.event == "branch_fork":  # A branch has its own files; it did not remove its parent's.
                    changes = [change for change in changes if change.kind != "removed"]
                del commit.changes[:]
                commit.changes.extend(changes)
                if not changes:
                    chain.commits.remove(commit)
        return [chain for chain in self._chains if chain.commits]

    def show(self, prefix: str, path: str) -> pb.ShowResponse:
        commit = self._find(prefix)
        source = self._run.versions.source(commit.tree)
        wanted = {name: content for name, content in source.contents.items() if _is_under(name, path)}
        if not wanted:
            raise NotFound(f"commit {commit.id[:12]} has no {path!r}; it has {', '.join(list(source.contents)[:20])}")
        return pb.ShowResponse(commit=commit, source=wire.source_out(Source(source.tree, wanted)))

    async def diff(self, before: str, after: str, path: str) -> pb.DiffResponse:
        """Compare two commits. An empty `before` means the parent of `after`."""
        commit = self._find(after)
        before_id = self._find(before).id if before else next(iter(commit.parents), "")
        old, new = self._tree_of(before_id), self._tree_of(commit.id)
        if path and not any(_is_under(name, path) for name in old.files | new.files):
            raise NotFound(f"neither commit has {path!r}; `chidorictl history {self._run.id}` lists their files")
        changes = [change for change in _changes(old, new) if _is_under(change.path, path)]
        for change in changes:
            contents = (self._content(tree, change.path) for tree in (old, new))
            change.diff = await asyncio.to_thread(_unified_diff, change.path, *contents)
        return pb.DiffResponse(before=before_id, after=commit.id, changes=changes)

    def blame(self, seq: int) -> pb.BlameResponse:
        """Return the commit, file and line of code that made the call `seq`."""
        reruns = (rerun for attempts in self._branches.all(self._run) for rerun in reversed(attempts[1:]))
        run = next((each for each in (*traced(self._run), *reruns) if seq in each.ledger.records), None)
        if run is None:
            raise NotFound(f"run {self._run.id} has no seq {seq}; `chidorictl trace {self._run.id}` lists its calls")
        record = run.ledger.records[seq]
        blame = pb.BlameResponse(record=self._records.of(run, record, brief=True))
        path, _, line = record.begin.site.rpartition(":")
        if line.isascii() and line.isdigit() and int(line) < 2**32:
            blame.path, blame.line = path, int(line)
        if commit_id := run.ledger.commit_of(record):
            blame.commit.CopyFrom(next(commit for commit in self._commits(run) if commit.id == commit_id))
            lines = (self._content(self._tree_of(commit_id), path) or b"").splitlines()
            blame.code = b"".join(lines[blame.line - 1 : blame.line]).decode("utf-8-sig", "replace")
        return blame

    @cached_property
    def _chains(self) -> list[pb.Chain]:
        reruns = {attempts[0].id: attempts[1:] for attempts in self._branches.all(self._run)}
        chains = []
        for run in self._run.members():
            commits: dict[str, pb.Commit] = {}
            for attempt in (run, *reruns.get(run.id, ())):
                for commit in self._commits(attempt):
                    commits.setdefault(commit.id, commit)  # A rerun of the same source has no commit of its own.
            parent = None if run is self._run else parent_view(run.state.relations.parent)
            chains.append(pb.Chain(id=run.id, parent=parent, commits=commits.values()))
        return chains

    def _commits(self, run: Run) -> Iterator[pb.Commit]:
        ledger = run.ledger
        seqs = defaultdict(list)
        for record in ledger.after(0):
            seqs[ledger.commit_of(record)].append(record.seq)
        for position, commit_id in ledger.pins:
            commit, made = run.versions.commit(commit_id), seqs[commit_id]
            tree = run.versions.tree(commit.tree)
            yield pb.Commit(
                id=commit_id,
                tree=commit.tree,
                parents=commit.parents,
                event=commit.event,
                records_before=commit.records,
                entry=tree.entry,
                changes=_changes(self._tree_of(next(iter(commit.parents), "")), tree),
                records=len(made),
                first_seq=min(made, default=0),
                last_seq=max(made, default=0),
                pinned_at_ms=run.journal.entry_of(SourcePinned, position).at_ms,
                run_id=run.id,
            )

    def _find(self, prefix: str) -> pb.Commit:
        if len(prefix) < _SHORTEST_PREFIX:
            raise Invalid(f"give at least {_SHORTEST_PREFIX} characters of a commit's id")
        commits = (commit for chain in reversed(self._chains) for commit in chain.commits)
        found = {commit.id: commit for commit in commits if commit.id.startswith(prefix.lower())}
        if not found:
            raise NotFound(f"no commit {prefix[:80]!r}; `chidorictl history {self._run.id}` lists them")
        if len(found) > 1:
            raise Invalid(f"{prefix!r} could be {', '.join(each[:12] for each in found)}; give more of the id")
        return found.popitem()[1]

    def _tree_of(self, commit_id: str) -> Tree:
        versions = self._run.versions
        return versions.tree(versions.commit(commit_id).tree) if commit_id else _NO_TREE

    def _content(self, tree: Tree, path: str) -> bytes | None:
        return self._run.journal.blob(tree.files[path]) if path in tree.files else None


def _is_under(name: str, path: str) -> bool:
    folder = path.removeprefix("./").rstrip("/")
    return folder in ("", ".") or f"{name}/".startswith(f"{folder}/")


def _changes(old: Tree, new: Tree) -> list[pb.Change]:
    return [pb.Change(path=path, kind=_kind_of_change(path, old, new)) for path in old.changed_paths(new)]


def _kind_of_change(path: str, old: Tree, new: Tree) -> str:
    if path not in old.files:
        return "added"
    return "changed" if path in new.files else "removed"


def _unified_diff(path: str, old: bytes | None, new: bytes | None) -> str:
    names = ["/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}"]
    contents = old or b"", new or b""
    if any(b"\0" in content or len(content) > _MAX_DIFFED_BYTES for content in contents):
        return f"Binary or large files {names[0]} and {names[1]} differ\n"
    before, after = (io.StringIO(content.decode(errors="replace"), newline="\n").readlines() for content in contents)
    lines = difflib.unified_diff(before, after, names[0], names[1])
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
