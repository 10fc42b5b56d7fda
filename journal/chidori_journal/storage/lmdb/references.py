"""The blobs that a run needs."""

from collections.abc import Iterator

from chidori_journal.model.entries import FileChanged, SourcePinned
from chidori_journal.model.files import Manifest
from chidori_journal.model.sources import Commit, Tree
from chidori_journal.model.state import RunState
from chidori_journal.storage import codec
from chidori_journal.storage.codec import Form
from chidori_journal.storage.lmdb.tables import Transaction
from chidori_journal.storage.store import Store, number_key


def blobs_of(store: Store, txn: Transaction, state: RunState) -> Iterator[str]:
    """Those of the entries that a fork shares are its origin's."""
    yield from filter(None, (state.input, state.output, state.workspace, state.origin.result if state.origin else ""))
    if state.workspace:
        yield from (file.blob for file in Manifest.decode(store.blobs.get(txn, state.workspace)).files.values())
    commits, trees, prefix = [state.head], [state.candidate, state.draft], number_key(state.number)
    for _, data in store.tables["entries"].scan(txn, prefix, prefix):
        value, form = codec.decode_value(data)
        if form is not Form.INLINE:
            yield value.hex()
        elif not value:
            entry = codec.decode_entry(data)
            commits += [entry.commit] if isinstance(entry, SourcePinned) else []
            yield from [entry.file.blob] if isinstance(entry, FileChanged) and entry.file else []
    seen = {""}
    while commits:
        if (commit_id := commits.pop()) not in seen:
            seen.add(commit_id)
            commit = Commit.decode(store.blobs.get(txn, commit_id))
            commits, trees = [*commits, *commit.parents], [*trees, commit.tree]
            yield commit_id
    for tree_id in set(trees) - {""}:
        yield tree_id
        yield from Tree.decode(store.blobs.get(txn, tree_id)).files.values()
