"""Operations that read a run's workspace: its files at any call, and what changed."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence

from chidori_common.redaction.placeholders import unescape
from chidori_journal.errors import NotFound
from chidori_journal.model.files import SCRATCH, File, Manifest, is_internal, is_scratch, normal_path
from chidori_journal.storage.store import Store
from chidorid.operations.access import READERS, Guard, Operations, Principal, operation
from chidorid.operations.lookup import RunLookup
from chidorid.operations.views.file_history import Difference, FileHistories, FileHistory, count_up_to
from chidorid.operations.views.records import RunRecord, family_records
from chidorid.runs.family import traced
from chidorid.runs.run import Run

_BYTES_AT_ONCE = 2**20


class FileOperations(Operations):
    """Reads only what is on disk. None of these operations changes a run."""

    def __init__(self, guard: Guard, *, runs: RunLookup, histories: FileHistories, store: Store) -> None:
        super().__init__(guard)
        self._runs = runs
        self._histories = histories
        self._store = store

    @operation(READERS)
    async def files(
        self, caller: Principal, run_id: str, path: str, *, at_seq: int | None, all_kinds: bool, with_git: bool
    ) -> list[tuple[str, File]]:
        """List the entries at or under `path` as they were when the call `at_seq` ended, or with None as they are."""
        run, folder = await self._runs.find(caller, run_id), _normal_or_scratch(path)
        if at_seq:
            history, count = await self._moment_after(run, at_seq)
        else:
            history = await self._history(run)
            count = history.length if at_seq is None else 0
        tree = await asyncio.to_thread(history.tree_after, count)
        return await asyncio.to_thread(_listed, tree, folder, all_kinds=all_kinds, with_git=with_git)

    @operation(READERS)
    async def read_file(self, caller: Principal, run_id: str, path: str) -> bytes:
        run = await self._runs.find(caller, run_id)
        file = run.workspace.manifest.file(normal_path(path))
        if file is None:
            raise NotFound(f"run {run.id} has no file {path!r}; `chidorictl files {run.id}` lists them")
        await run.journal.synced()
        return await asyncio.to_thread(lambda: unescape(self._store.blob(file.blob)))

    @operation(READERS)
    async def changes(self, caller: Principal, run_id: str, seq: int) -> tuple[Difference, str]:
        """Return what a call changed, or with 0 the whole run, and the folder that the workspace was copied from."""
        run, seqs = await self._runs.find(caller, run_id), None
        if _is_continuation(run, seq):
            seqs = {seq}
        elif seq:
            maker, _ = _find_call(run, seq)
            run, seqs = maker, _seqs_inside(run, seq)
        history, host_folder = await self._history(run), run.state.inputs.host_folder
        # `apply` writes into this folder by default, so a fixture must not be able to choose it.
        path = host_folder.path if host_folder and not host_folder.recorded else ""
        return await asyncio.to_thread(history.difference, seqs), path

    @operation(READERS)
    async def read_contents(
        self, caller: Principal, run_id: str, blob_ids: Sequence[str]
    ) -> AsyncIterator[tuple[str, bytes]]:
        """Yield each id with its content in the stored form. The store's other blobs cannot be read this way."""
        run, unknown = await self._runs.find(caller, run_id), set(blob_ids)
        for member in (run, *(each for each in traced(run) if each.owner is each and each is not run)):
            if unknown:
                unknown -= await asyncio.to_thread((await self._history(member)).blobs)
        if unknown:
            raise NotFound(f"run {run.id} has had no file with the id {min(unknown)[:40]!r}")
        remaining = iter(dict.fromkeys(blob_ids))
        while contents := await asyncio.to_thread(self._read_some, remaining):
            for found in contents:
                yield found

    def _read_some(self, blob_ids: Iterator[str]) -> list[tuple[str, bytes]]:
        contents, size = [], 0
        for blob_id in blob_ids:
            contents.append((blob_id, content := self._store.blob(blob_id)))
            size += len(content)
            if size >= _BYTES_AT_ONCE:
                break
        return contents

    async def _history(self, run: Run) -> FileHistory:
        await run.owner.journal.synced()
        return await self._histories.of(run)

    async def _moment_after(self, run: Run, seq: int) -> tuple[FileHistory, int]:
        """Return the history of the workspace that a call worked on, and how many changes it had as the call ended."""
        maker, record = _find_call(run, seq)
        history = await self._history(maker)
        if record.is_open:
            return history, history.length
        if maker.owner is maker:
            return history, min(history.length, count_up_to(maker.workspace, record.end_position))
        # A sub-agent's calls are in another journal than the changes, so only the seqs can tell their order.
        last_seq = max(each.seq for each in record.walk())
        return history, await asyncio.to_thread(history.count_through, lambda each: each <= last_seq)


def _normal_or_scratch(path: str) -> str:
    if f"{path}/".startswith(f"{SCRATCH}/"):
        return f"{SCRATCH}/{normal_path(path.removeprefix(SCRATCH).lstrip('/'))}".rstrip("/")
    return normal_path(path)


def _find_call(run: Run, seq: int) -> RunRecord:
    found = next(family_records(run, seq - 1), None)
    if found is None or found[1].seq != seq:
        raise NotFound(f"run {run.id} has no call with seq {seq}; `chidorictl trace {run.id}` lists its calls")
    return found


def _is_continuation(run: Run, seq: int) -> bool:
    """Whether the call is a `continue_with`. The latest one stands for all that the earlier journals changed."""
    found = next(family_records(run, seq - 1, with_earlier=True), None) if seq else None
    return found is not None and found[0] is run and (found[1].seq, found[1].begin.function) == (seq, "continue_with")


def _seqs_inside(run: Run, seq: int) -> set[int]:
    """Return this seq, and those of all the calls that were made inside its call, by children too."""
    seqs = {seq}
    for member, record in family_records(run, seq):
        parent = member.state.relations.parent
        if (record.begin.parent_seq or (parent.seq if parent else 0)) in seqs:
            seqs.add(record.seq)
    return seqs


def _listed(tree: Manifest, folder: str, *, all_kinds: bool, with_git: bool) -> list[tuple[str, File]]:
    listed = []
    for path, file in tree.entries.items():
        is_inside = not folder or f"{path}/".startswith(f"{folder}/")
        is_hidden = not is_scratch(folder) and (is_scratch(path) if with_git else is_internal(path))
        is_other_kind = file.kind == "link" or (file.is_folder and not tree.has_entries_under(path))
        if is_inside and not is_hidden and (file.kind == "file" or (all_kinds and is_other_kind)):
            listed.append((path, file))
    return sorted(listed, key=lambda found: found[0])
