"""The private copy that one agent process lives in, as the event loop uses it."""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from chidori_journal.model.files import SCRATCH, File
from chidorid.folders import memory_maps, overlays
from chidorid.folders.private_copy import Differences, PrivateCopy
from chidorid.sandbox.places import TMP

T = TypeVar("T")

_NOTES_FILE = "notes.json"


@dataclass(slots=True)
class Notes:
    """What a daemon that has restarted must know, to go on with the copy of an agent that has outlived it."""

    epoch: int
    version: int  # The copy has been given this many of the workspace's changes.
    recorded_through: int  # The journal was this long when the process started.
    pid: int = 0
    workspace: str = ""
    has_one_mount: bool = False
    overlaid: tuple[str, ...] = ()
    unstored: dict[str, File] = field(default_factory=dict)
    is_half_set: bool = False


@cache
def _adapter() -> TypeAdapter[Notes]:
    return TypeAdapter(Notes)  # This is slow to build, and a daemon that launches nothing never needs it.


class AgentCopy:
    """Does the blocking work on a copy, one piece at a time."""

    def __init__(self, copy: PrivateCopy, notes: Notes) -> None:
        self.on_disk = copy
        self.notes = notes
        self.lock = asyncio.Lock()
        self._last_work: asyncio.Future[Any] | None = None
        self._is_closed = False

    @staticmethod
    def notes_in(root: Path) -> Notes | None:
        with suppress(OSError, ValueError):
            return _adapter().validate_json((root / _NOTES_FILE).read_bytes())
        return None

    def process_started(self, pid: int, workspace: Path) -> None:
        copy, notes = self.on_disk, self.notes
        copy.is_in_use = True
        notes.pid, notes.workspace = pid, str(workspace)
        notes.has_one_mount, notes.overlaid, notes.unstored = copy.has_one_mount, copy.overlaid, copy.unstored
        with suppress(OSError):  # Without its notes, the process is started again if the daemon restarts.
            self._save_notes()

    def is_whole(self) -> bool:
        """Whether nobody has begun to delete the copy, in which case its missing files are not the agent's doing."""
        return self.on_disk.work.is_dir() and (self.on_disk.root / _NOTES_FILE).exists()

    async def work(self, work: Callable[[], T]) -> T:
        """Do blocking work on the copy. If the caller is cancelled, `close` still waits until the work is over."""
        if self._is_closed:
            raise OSError("the private copy has been removed")
        self._last_work = future = asyncio.ensure_future(asyncio.to_thread(work))
        return await asyncio.shield(future)

    async def close(self) -> None:
        """Wait for the work that has begun, and refuse more, since the run's next copy will have the same path."""
        self._is_closed = True
        if self._last_work:
            await asyncio.gather(self._last_work, return_exceptions=True)

    async def scan(self, is_wanted: Callable[[str], bool]) -> Differences:
        return await self.work(partial(self._scan, is_wanted))

    def _scan(self, is_wanted: Callable[[str], bool]) -> Differences:
        if self.notes.pid:
            self.on_disk.suspect(memory_maps.mapped_files(self.notes.pid, self._tops))
        return self.on_disk.scan(is_wanted)

    @cached_property
    def _tops(self) -> dict[bytes, str]:
        """The folders in which the process may see its files, each with what their paths start with."""
        copy, notes = self.on_disk, self.notes
        if notes.has_one_mount:
            return {bytes(copy.work.resolve()): "", bytes(copy.scratch.resolve()): f"{SCRATCH}/"}
        return {os.fsencode(notes.workspace): "", bytes(TMP): f"{SCRATCH}/"}

    async def set(self, wanted: Mapping[str, File | None], content: Callable[[File], bytes], version: int) -> None:
        """Change the copy under its running process."""
        await self.work(partial(self._set, wanted, content, version))

    def _set(self, wanted: Mapping[str, File | None], content: Callable[[File], bytes], version: int) -> None:
        copy, notes = self.on_disk, self.notes
        notes.is_half_set = True
        self._save_notes()
        overlaid = {path: file for path, file in wanted.items() if copy.is_overlaid(path) and not copy.has(path, file)}
        copy.set({path: file for path, file in wanted.items() if not copy.is_overlaid(path)}, content)
        if overlaid:
            overlays.set_through_mount(notes.pid, Path(notes.workspace), overlaid, content)
        notes.version, notes.is_half_set = version, False
        self._save_notes()

    def _save_notes(self) -> None:
        # The process does not outlive its machine, so this needs no sync.
        draft = self.on_disk.root / f"{_NOTES_FILE}.new"
        draft.write_bytes(_adapter().dump_json(self.notes))
        draft.replace(self.on_disk.root / _NOTES_FILE)
