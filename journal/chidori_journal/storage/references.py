"""Finding the blobs that a run needs, for a store's garbage collection and for its check."""

from collections.abc import Callable, Iterable, Iterator

from chidori_journal.model.entries import FileChanged, SourcePinned
from chidori_journal.model.files import Manifest
from chidori_journal.model.sources import Commit, Tree
from chidori_journal.model.state import RunState
from chidori_journal.storage import codec
from chidori_journal.storage.codec import Form


def blobs_of(state: RunState, encoded_entries: Iterable[bytes], read_blob: Callable[[str], bytes]) -> Iterator[str]:
    """Yield the id of each blob that the state or an entry refers to, directly or through a manifest or a source."""
    yield from filter(
        None,
        (
            state.inputs.input,
            state.inputs.first_input,
            state.progress.output,
            state.inputs.workspace,
            state.relations.origin.result if state.relations.origin else "",
        ),
    )
    if state.inputs.workspace:
        entries = Manifest.decode(read_blob(state.inputs.workspace)).entries.values()
        yield from (file.blob for file in entries if file.blob)
    commits, trees = [state.source.head], [state.source.candidate, state.source.draft, state.source.children]
    for data in encoded_entries:
        value, form = codec.decode_value(data)
        if form is not Form.INLINE:
            yield value.hex()
        elif not value:  # The two kinds of entry that name a blob have no value, so no other needs decoding.
            entry = codec.decode_entry(data)
            if isinstance(entry, SourcePinned):
                commits.append(entry.commit)
            elif isinstance(entry, FileChanged) and entry.file and entry.file.blob:
                yield entry.file.blob
    seen = {""}
    while commits:
        if (commit_id := commits.pop()) not in seen:
            seen.add(commit_id)
            commit = Commit.decode(read_blob(commit_id))
            commits += commit.parents
            trees.append(commit.tree)
            yield commit_id
    for tree_id in set(trees) - {""}:
        yield tree_id
        yield from Tree.decode(read_blob(tree_id)).files.values()
