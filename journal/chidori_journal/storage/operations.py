"""The changes that a store can commit. Each is plain data, so that any store can carry it out in its own way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from chidori_journal.model.entries import Entry
from chidori_journal.model.spend import HourlySpend
from chidori_journal.model.state import RunState
from chidori_journal.storage.chunking import ChunkTree
from chidori_journal.storage.segments import MirrorPosition
from chidori_journal.storage.state_codec import encode_state

# The daemon's small tables. Deleting a run also deletes the rows of `memory`, `spans`, `asks`, `signal_keys`,
# `notifications` and `output` whose keys begin with its number, and the rows of `names` whose value is its id.
KeyValueTable = Literal[
    "tokens",
    "memory",
    "memory_labels",
    "names",
    "spans",
    "notes",
    "schedules",
    "asks",
    "signal_keys",
    "notifications",
    "deployments",
    "output",
]


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A run's encoded state, with the facts by which a store indexes it."""

    run_id: str
    epoch: int
    finished: bool
    data: bytes
    state: RunState
    parent_number: int = 0

    @staticmethod
    def of(state: RunState) -> "Snapshot":
        parent_number = state.relations.parent.run_number if state.relations.parent else 0
        return Snapshot(state.id, state.ownership.epoch, state.is_finished, encode_state(state), state, parent_number)


@dataclass(slots=True)
class Write:
    """Append entries to one run's journal, store the blobs that they need, and save the run's state.

    A run's first write must have a snapshot, which creates the run.
    """

    run_number: int
    first_position: int
    # The epoch under which these changes were decided. The store refuses them if the run is at another.
    epoch: int
    entries: list[tuple[Entry, bytes]] = field(default_factory=list)  # each with its value
    blobs: list[bytes] = field(default_factory=list)
    snapshot: Snapshot | None = None
    # Set in a fork's first write: the fork shares this run's entries before `first_position`.
    base_number: int = 0
    # The charges among the entries, to be added to the store's totals by the hour. An import adds none.
    spending: tuple[HourlySpend, ...] = ()

    @property
    def starts_journal(self) -> bool:
        return self.first_position == 1 or self.base_number != 0


@dataclass(frozen=True, slots=True)
class PutKeys:
    """Set rows of the key-value tables. A row is a table, a key and a value; the value None deletes the key."""

    rows: Sequence[tuple[KeyValueTable, bytes, bytes | None]]


@dataclass(frozen=True, slots=True)
class PutBlobs:
    """Store files, each under its digest. They are garbage until a run refers to them."""

    contents: Sequence[bytes]


@dataclass(frozen=True, slots=True)
class PutChunks:
    """Store some chunks of a large blob in advance, so that its `PutChunkedBlob` is quick. A store may ignore this."""

    tree: ChunkTree
    keys: Sequence[bytes]


@dataclass(frozen=True, slots=True)
class PutChunkedBlob:
    """Store a blob that has been split into chunks already."""

    blob_id: str
    tree: ChunkTree


@dataclass(frozen=True, slots=True)
class KeepBlobs:
    """Protect these blobs from the garbage collection that is under way, if there is one."""

    blob_ids: Collection[str]


@dataclass(frozen=True, slots=True)
class AdvanceMirror:
    """Record how far the mirror has got, and trim the change log to match. A store with no such log ignores this."""

    position: MirrorPosition


Operation = Write | PutKeys | PutBlobs | PutChunks | PutChunkedBlob | KeepBlobs | AdvanceMirror


class WriteRefused(Exception):
    """A write contradicts what is stored, so whoever made it has an outdated view of the run. A retry cannot help."""

    def __init__(self, write: Write, reason: str) -> None:
        super().__init__(reason)
        self.write = write

    @staticmethod
    def stale_epoch(write: Write, stored_epoch: int) -> "WriteRefused":
        return WriteRefused(write, f"a write of epoch {write.epoch} met a run at epoch {stored_epoch}")

    @staticmethod
    def exists(write: Write, what: str) -> "WriteRefused":
        return WriteRefused(write, f"{what} exists already")
