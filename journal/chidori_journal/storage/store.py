"""The interface of a store: where runs, their journals, blobs and the daemon's key-value tables are kept.

A run has an id, which users choose, and a number, which counts runs from 1 in the order of their creation and is never
used twice. Journal positions count from 1. A blob's id is the digest of its content.

Any thread may read, and each read sees whole commits only. One thread at a time may change the store; in the daemon,
`Writer` sees to that. Any read raises `Damaged` if data that must exist is missing or fails its checksum.

tests/journal/storage/test_contract.py checks every implementation against what is promised here.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from chidori_journal.errors import NotFound
from chidori_journal.model.entries import Entry
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.spend import HourlySpend
from chidori_journal.model.state import RunState
from chidori_journal.storage.operations import KeyValueTable, Operation
from chidori_journal.storage.pruning import Member


def run_deleted() -> NotFound:
    return NotFound("the run was deleted while it was being read")


class StoreReader(ABC):
    """The reading half of a store."""

    @abstractmethod
    def last_run_number(self) -> int:
        """Return the highest number that any run has had, deleted runs included, or 0."""

    @abstractmethod
    def run(self, run_id: str) -> RunState | None:
        """Return the state of the run with exactly this id, or None if there is no such run."""

    @abstractmethod
    def run_by_number(self, number: int) -> RunState:
        """Return the state of a run. Raises `NotFound` if there is no such run."""

    @abstractmethod
    def run_number(self, run_id: str) -> int | None:
        """Return the number of the run with this id, or None. This works even if the run's state is damaged."""

    @abstractmethod
    def has_run(self, number: int) -> bool:
        """Return whether the run exists, damaged or not."""

    def require_not_deleted(self, run_number: int) -> None:
        """Raise `NotFound` if the run is gone. A reader that misses some data calls this before it reports damage."""
        if not self.has_run(run_number):
            raise run_deleted()

    @abstractmethod
    def run_ids(self, prefix: str) -> Iterator[str]:
        """Yield the ids that begin with `prefix`, in ascending order."""

    @abstractmethod
    def child_ids(self, run_number: int) -> list[str]:
        """Return the ids of a run's direct children, oldest first."""

    @abstractmethod
    def run_numbers(self, *, before: int, limit: int | None, unfinished: bool = False) -> list[int]:
        """Return at most `limit` run numbers below `before`, newest first. `unfinished` leaves out finished runs."""

    @abstractmethod
    def find_runs(self, run_filter: RunFilter, *, before: int, limit: int | None) -> list[int]:
        """Return the numbers of at most `limit` matching runs below `before`, newest first.

        A store that is meant for real use answers from an index, so the time does not grow with the runs that it skips.
        """

    @abstractmethod
    def count_runs(self, run_filter: RunFilter) -> Counter[Status]:
        """Count the matching runs by status. A store that is meant for real use reads no run's state for this."""

    @abstractmethod
    def agents(self, *, limit: int) -> dict[str, int]:
        """Return at most `limit` agents, each with its number of top-level runs. The newest run's agent is first."""

    @abstractmethod
    def spending(self, hours: range) -> list[HourlySpend]:
        """Return the totals of `Write.spending` for these hours, earliest first. Damaged totals are left out."""

    @abstractmethod
    def entries(self, run_number: int, start: int = 1) -> Iterator[Entry]:
        """Yield a run's entries from the position `start`, without values. A fork's begin with what it shares.

        Yields nothing if there is no such run. Raises `Damaged` at a gap.
        """

    @abstractmethod
    def entry(self, run_number: int, position: int) -> Entry:
        """Return one entry. Raises `NotFound` if the run is gone, and `Damaged` if the run has no such position."""

    @abstractmethod
    def value(self, run_number: int, position: int) -> bytes:
        """Return the value of one entry, which is empty if it has none. Raises as `entry` does."""

    @abstractmethod
    def values(self, run_number: int, positions: Iterable[int], *, until_bytes: int) -> list[bytes]:
        """Read the values at `positions`, in order, until their total reaches `until_bytes`. Reads at least one."""

    @abstractmethod
    def get_key(self, table: KeyValueTable, key: bytes) -> bytes | None:
        """Return a value of a key-value table, or None if the key is not there."""

    @abstractmethod
    def scan_keys(self, table: KeyValueTable, prefix: bytes = b"") -> list[tuple[bytes, bytes]]:
        """Return the keys that begin with `prefix`, with their values, in ascending order."""

    @abstractmethod
    def has_blob(self, blob_id: str) -> bool:
        """Return whether the whole blob is stored."""

    @abstractmethod
    def blob(self, blob_id: str) -> bytes:
        """Return a blob's content. Raises `Damaged` if it is not stored."""

    @abstractmethod
    def blobs_of(self, state: RunState) -> Iterator[str]:
        """Yield the id of each blob that a run needs, perhaps twice. Entries that a fork shares are left out."""

    @abstractmethod
    def check_indexes(self, state: RunState) -> None:
        """Raise `Damaged` if what the store derives from a run's state, such as an index, disagrees with it."""


@dataclass(frozen=True, slots=True)
class Inventory:
    """What a pass over all of a store's rows has found."""

    run_ids: dict[int, str]  # by number, ascending. An id is empty if the index has lost it.
    damaged_rows: dict[str, int]  # by table: how many rows fail their checksums


class GarbageCollection(Protocol):
    """One pass that removes the blobs which no run refers to, by mark and sweep, while other commits go on.

    Call `begin`, `mark`, `sweep` for each batch, `finish` and `end`, in that order. Any thread may call `mark`; the
    other steps change the store. Only one collection may be under way. It is safe to skip to `end` after any step.
    """

    def begin(self) -> None:
        """From now on, keep each blob that a commit stores again or names in `KeepBlobs`."""

    def mark(self) -> list[list[bytes]]:
        """Return the garbage as batches of opaque keys. Raises `Damaged` if a run's references cannot be read."""

    def sweep(self, keys: list[bytes]) -> None:
        """Delete one batch, except for what has been protected since `begin`. Take the batches in order."""

    def finish(self) -> None:
        """Record that no collection is due any more."""

    def end(self) -> None:
        """Stop tracking what commits store."""


class Store(StoreReader):
    """A store that can be read, changed and maintained."""

    id: str  # 16 hex digits, which every copy of the store shares
    is_local = True  # A commit to a store that is not local may wait for the network, however quick the last one was.

    @abstractmethod
    def commit(self, operations: Sequence[Operation]) -> None:
        """Apply all the operations in order, or none of them. When this returns they are durable.

        Raises `WriteRefused` for the first `Write` whose epoch is not its run's, or that would replace an entry or take
        another run's id. Raises `StoreUnavailable` for a fault that may pass, such as a full disk; the same commit may
        then be tried again.

        A `Write` that continues the journal of a deleted run is ignored, since it would bring back half a run.
        """

    @abstractmethod
    def delete_runs(
        self, members: Collection[Member], *, leave_tombstones: bool = False, keep_spending: bool = False
    ) -> None:
        """Delete runs with their entries and key-value rows, in one commit, and make a garbage collection due.

        This and the steps of a collection work on a full disk if they can, and else raise `StoreUnavailable`.
        With `leave_tombstones` the store remembers the runs, so that they can be deleted from older copies too.
        What the runs spent is taken out of the totals by the hour, unless `keep_spending` is set.
        """

    @abstractmethod
    def tombstones(self) -> list[tuple[int, int]]:
        """Return the number and the `created_at_ms` of each run with a tombstone. A damaged run leaves none."""

    @abstractmethod
    def is_collection_due(self) -> bool:
        """Return whether runs have been deleted since a garbage collection last finished."""

    @abstractmethod
    def garbage_collection(self, keep: Iterable[str] = ()) -> GarbageCollection:
        """Prepare a collection. `keep` names blobs that a run may yet refer to without storing them again."""

    @abstractmethod
    def frozen(self) -> AbstractContextManager[StoreReader]:
        """Give a view that later commits do not change. Keep it briefly: the store may reuse no space meanwhile.

        Reads in the view raise `BrokenStructure` if the database itself is damaged.
        """

    @abstractmethod
    def inventory(self) -> Inventory:
        """List every run, and verify every checksum. Raises `BrokenStructure` if the database itself is damaged."""

    @abstractmethod
    def copy_to(self, file: BinaryIO) -> None:
        """Write a consistent backup to a file or pipe, on any thread. Raises `StoreUnavailable` if that fails."""

    @abstractmethod
    def size_bytes(self) -> int:
        """Return about how much space the store takes."""

    @abstractmethod
    def close(self) -> None:
        """Release the store's resources. No other method may be called afterwards."""
