"""Keeping the folder of one agent process in step with its run.

Before a message from the agent is acted on, `scan` finds what the agent has written, and `commit` then records that
with the call. Before an outcome goes to the agent, `hand_over` gives the folder the changes that came with it.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Protocol

from chidori_journal.errors import ChidoriError
from chidori_journal.model.entries import RUN_BY_AGENT, Failure, Overlapped, WorkspaceVersion
from chidori_journal.model.files import SCRATCH, File, is_scratch
from chidori_journal.replay.ledger import Ledger, Phase, Record
from chidorid.background import BackgroundTasks
from chidorid.folders import collecting
from chidorid.folders.agent_copy import AgentCopy
from chidorid.folders.private_copy import Differences, Unread, wanted_at
from chidorid.folders.timeline import Timeline
from chidorid.redaction.vault import Vault
from chidorid.runs.run import Run
from chidorid.sandbox.places import HOME, Access

_HOME = f"{SCRATCH}/{HOME}"
_CATCH_UP_S = 30


class Keeper(Protocol):
    """What becomes of an agent's files. A live run records them, and a verification compares them."""

    def scanned(self, found: Differences) -> None:
        """Look at what a scan has found, and raise `Refused` if the run must not go on with that."""

    async def keep(self, changed: list[tuple[str, File, bytes]]) -> None:
        """Take the path, the entry and the content of each changed file."""

    def check(self, entries: Mapping[str, File | None]) -> None:
        """Raise `Refused` if the agent may not make these changes."""

    def commit(self, timeline: Timeline, seq: int) -> None: ...

    def mark_overlaps(self) -> None: ...

    def replaced(self, paths: list[str]) -> None:
        """Take note that the changes of a command or another agent are about to replace the agent's at these paths."""

    async def before_set(self, timeline: Timeline, version: int, seq: int, *, is_alone: bool) -> None:
        """Look at the folder before a replay moves it on to this version, for the call `seq`."""

    def failed(self, failure: Failure) -> None:
        """End the run, since starting it again would not help."""

    def lost(self, why: str) -> None:
        """Stop the process, since its folder is of no more use."""

    def close(self) -> None: ...


class Refused(Exception):
    """The agent has done something to its files that its run does not allow."""

    def __init__(self, kind: str, message: str) -> None:
        self.failure = Failure(message, f"chidori.{kind}")


class AgentFolder:
    """The workspace and the /tmp of one agent process. No message to the agent overtakes a change to them."""

    def __init__(
        self,
        run: Run,
        ledger: Ledger,
        vault: Vault,
        copy: AgentCopy,
        timeline: Timeline,
        access: Access,
        keeper: Keeper,
        read_blob: Callable[[str], bytes],
        background: BackgroundTasks,
    ) -> None:
        self.copy = copy
        self.timeline = timeline
        self.access = access
        self.is_closed = False
        # A program with no SDK does all of its work again on a resume, so its /tmp is not kept.
        self.keeps_scratch = False
        self._run = run
        self._ledger = ledger
        self._vault = vault
        self._keeper = keeper
        self._read_blob = read_blob
        self._background = background
        self._is_ending = False
        self._is_touched = False  # The workspace has been written to since the last commit.
        self._queue: deque[Callable[[], Awaitable[None] | None]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._queued_replays = 0
        self._agent_moved = asyncio.Event()
        self._last_end = 0  # This is the position of the latest outcome that the agent has been given.
        self._last_turn = 0
        self._last_begin = max((each.rank for each in ledger.top_level if not each.is_note), default=0)

    # From the agent to the journal.

    def needs_scan(self) -> bool:
        copy = self.copy
        return not self.is_closed and (copy.lock.locked() or copy.on_disk.may_have_changed(self._is_wanted))

    async def scan(self, *, is_last: bool = False) -> None:
        """Find what the agent has written. If that fails, the agent's session is closed by the time this returns."""
        if is_last:
            self._is_ending = True
            self.agent_moved()
            if self._worker:
                await asyncio.wait([self._worker])
        if self.needs_scan():
            async with self.copy.lock:
                await self._guarded(self._scan)

    @property
    def has_something_to_commit(self) -> bool:
        return self._is_touched or self.timeline.has_something_to_commit

    def commit_with_result(self, record: Record, *, started_unasked: bool) -> None:
        """Commit as a step or tool ends."""
        is_touched = self._is_touched
        self.commit(record.seq)
        self.mark_overlaps()
        # Nothing was committed as this step began, so it may have undone changes that the agent will make again.
        if is_touched and started_unasked:
            self._run.journal.append(WorkspaceVersion(record.seq, len(self._run.workspace.changes)))

    def commit(self, seq: int | None) -> None:
        """Record what the last scan has found, as the work of the step or tool `seq`, or with None of the agent."""
        self._is_touched = False
        # While recorded changes are still to be put into the folder, it does not show what the agent has written.
        if self.timeline.has_something_to_commit and not self._queued_replays and not self.is_closed:
            self._keeper.commit(self.timeline, self._last_turn if seq is None else seq)

    def mark_overlaps(self) -> None:
        self._keeper.mark_overlaps()

    def files_in_home(self) -> list[str]:
        """Return the files that the agent has left in its home folder, without the hidden ones."""
        timeline = self.timeline
        paths = {*timeline.differences, *(timeline.tree.entries if timeline.tree.is_folder(_HOME) else ())}
        held = ((path, timeline.held(path)) for path in sorted(filter(_is_shown_in_home, paths)))
        return [path for path, entry in held if entry and not entry.is_folder]

    # From the journal to the agent.

    @property
    def is_busy(self) -> bool:
        return bool(self._queue)

    def is_current(self, record: Record) -> bool:
        """Whether this call's outcome comes with no change that the folder lacks."""
        ledger = self._ledger
        return ledger.workspace_version(record) <= self.timeline.version and record.seq not in ledger.workspace_versions

    def hand_over(self, record: Record, has_caught_up: Callable[[], bool], *, is_turn: bool) -> None:
        """Have the folder made as it was when this call ended. Pass the outcome itself to `then`.

        `has_caught_up` says whether a replaying agent has done all that it had done by then. `is_turn` means that the
        call is a model request of a program with no SDK, whose changes from then on count as that turn's.
        """
        is_alone = self._last_end < record.rank and not record.begin.parent_seq
        self._last_end = max(self._last_end, record.end_position)
        if is_turn:
            self._last_turn = record.seq
        version, timeline = self._ledger.workspace_version(record), self.timeline
        if record.end_position <= self.copy.notes.recorded_through:
            self._replay_if_needed(record, version, has_caught_up, is_alone=is_alone, is_turn=is_turn)
        elif record.begin.function == "timeout" and record.phase is Phase.FAILED and self._functions_beside(record):
            self._enqueue(partial(self._commit_interrupted, record, version))
        elif version <= timeline.version:
            return
        elif self._queue or not timeline.has_only_own_changes(version):
            self._enqueue(partial(self._follow, version))
        else:
            timeline.advance(version, is_replay=False)

    def resume(self, record: Record, *, is_turn: bool) -> None:
        """Have the folder made as it was when an earlier process began this call, which is now to go on."""
        changes = self._ledger.file_changes
        if record.rank <= self.copy.notes.recorded_through and not (changes and changes[-1][0] > record.rank):
            is_alone = self._last_end < record.rank and not record.begin.parent_seq
            self._replay_if_needed(record, len(changes), lambda: True, is_alone=is_alone, is_turn=is_turn)

    def then(self, send: Callable[[], None]) -> None:
        """Call back once the folder has been set for every outcome so far. Call this only if `is_busy`."""
        self._queue.append(send)

    def agent_moved(self) -> None:
        """Take note that the agent has made a call or has blocked."""
        self._agent_moved.set()

    def close(self) -> None:
        """Stop for good. Messages that still wait for the folder are dropped."""
        if not self.is_closed:
            self._keeper.close()
        self.is_closed = True
        self._queue.clear()
        self.agent_moved()

    def _is_wanted(self, path: str) -> bool:
        if self.keeps_scratch or not is_scratch(path):
            return True
        return self._is_ending and (path in (SCRATCH, _HOME) or _is_shown_in_home(path))

    async def _scan(self) -> None:
        copy = self.copy
        found = await copy.scan(self._is_wanted)
        self._keeper.scanned(found)
        self._is_touched |= found.is_workspace_touched
        # A file in /tmp that has grown too large is left out, and must not come back as it was before.
        too_large = (each.path for each in found.unread if is_scratch(each.path) and not _fits(each))
        entries = found.entries | dict.fromkeys(too_large)
        conceal = self._vault.concealer().replacer.replace
        for batch in collecting.batches([each for each in found.unread if _fits(each)]):
            changed = await copy.work(partial(copy.on_disk.read, batch, conceal))
            entries |= {path: entry for path, entry, _ in changed}
            await self._keeper.keep(changed)
        if None in entries.values() and not copy.is_whole():
            raise OSError("the private copy has been removed")
        self._keeper.check(entries)
        self.timeline.found(entries)

    def _to_undo(self, record: Record, *, is_turn: bool) -> list[str]:
        """Return the paths that the agent has written in this replay and had not written the first time."""
        # An SDK's agent may write while the daemon performs its call. Only a later commit shows that it did not.
        is_exact = is_turn or record.begin.function in RUN_BY_AGENT
        if not is_exact and not 0 < record.end_position < self._last_begin:
            return []
        timeline = self.timeline
        paths = timeline.unrecorded(even_if_written_later=is_exact)
        ignored = self.copy.on_disk.is_overlaid
        return [path for path in paths if not ignored(path) and timeline.held(path) != timeline.tree.entries.get(path)]

    def _replay_if_needed(
        self, record: Record, version: int, has_caught_up: Callable[[], bool], *, is_alone: bool, is_turn: bool
    ) -> None:
        if version > self.timeline.version or (is_alone and self._to_undo(record, is_turn=is_turn)):
            self._queued_replays += 1
            self._enqueue(partial(self._replay, record, version, has_caught_up, is_alone=is_alone, is_turn=is_turn))

    async def _replay(
        self, record: Record, version: int, has_caught_up: Callable[[], bool], *, is_alone: bool, is_turn: bool
    ) -> None:
        with suppress(TimeoutError):  # The agent has taken another path, which the cursor deals with.
            async with asyncio.timeout(_CATCH_UP_S):
                while not (has_caught_up() or self._is_ending or self.is_closed):
                    self._agent_moved.clear()
                    await self._agent_moved.wait()
        async with self.copy.lock:
            await self._scan()
            await self._keeper.before_set(self.timeline, version, record.seq, is_alone=is_alone)
            undo = self._to_undo(record, is_turn=is_turn) if is_alone else ()
            await self._set(self.timeline.advance(version, is_replay=True, undo=undo))
        self._queued_replays -= 1

    async def _follow(self, version: int) -> None:
        async with self.copy.lock:
            await self._scan()
            self._keeper.replaced(self.timeline.made_by_both(version))
            await self._set(self.timeline.advance(version, is_replay=False))

    def _functions_beside(self, record: Record) -> list[Record]:
        """Return the steps and tools that are running, other than those that this call was made in."""
        outer = {each.seq for each in self._ledger.ancestors(record)}
        running = (each for each in self._ledger.open.values() if each.phase is Phase.BEGUN and each.seq not in outer)
        return [each for each in running if each.begin.function in RUN_BY_AGENT]

    async def _commit_interrupted(self, timeout: Record, version: int) -> None:
        """Commit what a step or tool has written before its timeout, since a replay does not run it again."""
        await self._follow(version)
        changes = self._run.workspace.changes
        if self.timeline.uncommitted and self.timeline.has_only_own_changes(len(changes)) and not self.is_closed:
            self.commit(None)
            for record in self._functions_beside(timeout):
                self._run.journal.append(Overlapped(record.seq))
            self._run.journal.append(WorkspaceVersion(timeout.seq, len(changes)))

    async def _set(self, paths: set[str]) -> None:
        timeline = self.timeline
        if self.access == "none":
            paths = set(filter(is_scratch, paths))
        # A folder that the tree lacks may still hold files that the agent has not committed.
        wanted = {path: entry for path, entry in wanted_at(timeline.tree, paths).items() if entry or path in paths}
        if wanted and not self.is_closed:
            await self._run.owner.journal.synced()  # Another thread reads the contents, and sees only the store.
            reveal, read = self._vault.reveal_bytes, self._read_blob
            await self.copy.set(wanted, lambda file: reveal(read(file.blob)), timeline.version)

    def _enqueue(self, work: Callable[[], Awaitable[None]]) -> None:
        self._queue.append(partial(self._guarded, work))
        if len(self._queue) == 1:
            self._worker = self._background.spawn(self._work_through_queue())

    async def _work_through_queue(self) -> None:
        while self._queue:
            if waiting := self._queue[0]():
                await waiting
            if self._queue:
                self._queue.popleft()

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            if not self.is_closed:
                await work()
        except Refused as refusal:
            if not self.is_closed:
                self._keeper.failed(refusal.failure)
        except (OSError, ChidoriError) as error:
            if not self.is_closed:
                self._keeper.lost(f"its working folder could not be kept up: {getattr(error, 'strerror', '') or error}")


def _fits(file: Unread) -> bool:
    return file.size <= collecting.MAX_FILE_BYTES


def _is_shown_in_home(path: str) -> bool:
    return path.startswith(f"{_HOME}/") and "/." not in path
