"""Deleting the runs that match a filter, and erasing all that was stored under a label.

A deletion is written to the table `notes` before it changes anything, and each of its steps can be repeated. So if the
daemon dies, the next one finishes it.
"""

import asyncio
import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import orjson
import structlog

from chidori_journal.errors import Damaged, StoreUnavailable
from chidori_journal.model import labels
from chidori_journal.model.memory_labels import MemoryLabels
from chidori_journal.storage import pruning
from chidori_journal.storage.operations import PutKeys
from chidori_journal.storage.pruning import Member
from chidori_journal.storage.store import Store
from chidori_journal.storage.writer import Writer
from chidori_proto.v1.runs_pb2 import DeleteResponse, MemoryKey
from chidorid.maintenance.pruner import Pruner
from chidorid.maintenance.purging import Purger
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.resources import memory

log = structlog.get_logger(__name__)

_NOTE_PREFIX = b"deletion/"
_CANCELS_PER_TURN = 50
_MAX_PASSES = 10  # Each pass cancels the runs that were started or reopened during the one before.
_WRITER_POLL_S = 0.25


@dataclass(frozen=True, slots=True)
class Deletion:
    """What is to be deleted. Its field names are a stored format."""

    runs: Sequence[int] = ()  # These are the numbers of the runs that were chosen, children included.
    last_run: int = 0  # No run had a higher number when they were chosen.
    force: bool = False  # Unfinished runs are cancelled, and not kept.
    # The memory that the deleted runs wrote under these labels is deleted too.
    labels: dict[str, str] = field(default_factory=dict)
    # The labels were the only condition, so forks go too, as does memory whose writer is gone already.
    is_erasure: bool = False
    purge: bool = False  # Afterwards, the bytes are removed from the store's file and the mirror.


class Eraser:
    """Carries out deletions, one at a time. Each runs to its end, even if the request for it is cancelled."""

    def __init__(
        self,
        *,
        store: Store,
        writer: Writer,
        committer: Committer,
        tables: KeyValueTables,
        pruner: Pruner,
        purger: Purger,
        cancel: Callable[[str], None],
    ) -> None:
        """`cancel` ends the run with this id at once, unless it has finished."""
        self._store = store
        self._writer = writer
        self._committer = committer
        self._tables = tables
        self._pruner = pruner
        self._purger = purger
        self._cancel = cancel

    async def preview(self, deletion: Deletion) -> DeleteResponse:
        """Report what `delete` would do, and change nothing."""

        async def plan() -> DeleteResponse:
            families, kept = _choose(deletion, await self._pruner.members())
            report = DeleteResponse(deleted=_root_ids(families), kept=kept, cancelled=_unfinished_ids(families))
            await self._find_memory(deletion, families, report)
            return report

        return await self._pruner.run_exclusively(plan)

    async def delete(self, deletion: Deletion) -> DeleteResponse:
        note = _NOTE_PREFIX + secrets.token_hex(8).encode()

        async def work() -> DeleteResponse:
            try:
                await self._save(note, deletion)
            except StoreUnavailable:
                if deletion.force:  # Deleting finished runs needs no note, and is what frees a full disk.
                    raise
            return await self._carry_out(note, deletion)

        return await self._pruner.run_exclusively(work)

    def resume(self) -> None:
        """Finish, in the background, the deletions that an earlier daemon began."""
        for note, stored in self._store.scan_keys("notes", _NOTE_PREFIX):
            self._pruner.run_in_background(partial(self._carry_out, note, Deletion(**orjson.loads(stored))))

    async def _carry_out(self, note: bytes, deletion: Deletion) -> DeleteResponse:
        report = DeleteResponse()
        if deletion.runs or deletion.labels:
            await self._delete_data(deletion, report)
            if deletion.purge:
                erased = deletion.labels if deletion.is_erasure else {}
                report.problems.extend(await self._purger.clear_replaced_stores(erased))
                await self._save(note, Deletion(purge=True))  # The labels themselves must not reach the new file.
        if deletion.purge:
            report.problems.extend(await self._purger.purge())
        with suppress(StoreUnavailable):  # Then the next daemon finds that nothing is left to do.
            await self._save(note, None)
        for problem in report.problems:
            log.error("a deletion is incomplete", problem=problem)
        return report

    async def _delete_data(self, deletion: Deletion, report: DeleteResponse) -> None:
        if deletion.force:
            await self._cancel_and_forget_memory(deletion, report)
        # Nothing is awaited between the choice and `delete`, so no chosen run can be forked or reopened meanwhile.
        members = await self._pruner.members()
        families, kept = _choose(deletion, members, as_if_cancelled=False)
        if any(map(self._store.has_run, set(deletion.runs) - {member.number for member in members})):
            report.problems.append("a run that matches is damaged; `chidorictl fsck` names it; delete it by its id")
        report.deleted.extend(_root_ids(families))
        report.kept.update(kept)
        try:
            await self._pruner.delete(families, keep_spending=False)
        except Damaged as error:
            report.problems.append(str(error))

    async def _cancel_and_forget_memory(self, deletion: Deletion, report: DeleteResponse) -> None:
        for _ in range(_MAX_PASSES):
            families, _kept = _choose(deletion, await self._pruner.members())
            if not (unfinished := _unfinished_ids(families)):
                break
            for count, run_id in enumerate(unfinished, 1):
                with suppress(Damaged):  # It stays unfinished, and is reported as kept.
                    self._cancel(run_id)
                if not count % _CANCELS_PER_TURN:
                    await self._synced()
            await self._synced()
            report.cancelled[:] = list(dict.fromkeys((*report.cancelled, *unfinished)))
        await self._synced()
        for key in await self._find_memory(deletion, families, report):
            self._tables.put("memory", key, None)
            self._tables.put("memory_labels", key, None)
        await self._synced()

    async def _find_memory(
        self, deletion: Deletion, families: Iterable[list[Member]], report: DeleteResponse
    ) -> list[bytes]:
        """Report the shared values that the deletion covers, and return the keys of the rows to delete."""
        wanted, writers = deletion.labels, {member.number for family in families for member in family}
        if not wanted:
            return []

        def scan() -> list[bytes]:
            rows = self._store.scan_keys("memory_labels")
            return [key for key, stored in rows if MemoryLabels.decode(stored).may_include(wanted)]

        doomed = []
        for key in await asyncio.to_thread(scan):
            stored = self._tables.get("memory_labels", key)  # Another run may have written it during the scan.
            if not stored or not (value := MemoryLabels.decode(stored)).may_include(wanted):
                continue
            namespace, name = memory.name_of(key)
            if not labels.includes(value.labels, wanted):
                report.shared_memory.append(MemoryKey(namespace=namespace, key=name))
            elif value.writer in writers or (deletion.is_erasure and value.writer <= deletion.last_run):
                report.memory.append(MemoryKey(namespace=namespace, key=name))
                doomed.append(key)
        return doomed

    async def _save(self, note: bytes, deletion: Deletion | None) -> None:
        """Unlike a run's commit, this fails on a full disk. Waiting would hold up the deletions that free space."""
        put = PutKeys([("notes", note, orjson.dumps(deletion) if deletion else None)])
        await asyncio.wrap_future(self._writer.maintain(partial(self._store.commit, [put])))

    async def _synced(self) -> None:
        done = asyncio.Event()
        self._committer.after_pending(done.set)
        while not done.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), _WRITER_POLL_S)
            if self._writer.error and not done.is_set():
                raise StoreUnavailable(f"{self._writer.error}; free some space, and repeat this")


def _choose(
    deletion: Deletion, members: Sequence[Member], *, as_if_cancelled: bool = True
) -> tuple[list[list[Member]], dict[str, str]]:
    return pruning.choose_named(
        members,
        set(deletion.runs),
        force=deletion.force and as_if_cancelled,
        is_erasure=deletion.is_erasure,
        last_run=deletion.last_run,
    )


def _root_ids(families: Iterable[list[Member]]) -> list[str]:
    return [family[0].id for family in families]


def _unfinished_ids(families: Collection[list[Member]]) -> list[str]:
    return [member.id for family in families for member in family if not member.is_finished]
