"""The state of every call in a run, as its journal's entries add up to it.

A ledger is a pure function of the entries, so a run that is loaded again has the same ledger as before. It holds
positions in place of values, which keeps it small however large the args and results are.
"""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import itemgetter

from chidori_journal.model.entries import (
    NOTES,
    RUN_BY_AGENT,
    AttemptFailed,
    Begin,
    CancelRequested,
    Charge,
    Cleared,
    ClockSet,
    Consumed,
    Continued,
    Differed,
    End,
    Entry,
    FileChanged,
    Forked,
    Held,
    InDoubt,
    LeaseGranted,
    MemoryChanged,
    Overlapped,
    PutBack,
    Released,
    Restarted,
    Retry,
    Reworded,
    SetAside,
    Signalled,
    SourcePinned,
    StatusChanged,
    Streamed,
    Tolerated,
    Warned,
    WorkspaceVersion,
)
from chidori_journal.model.spend import Spend
from chidori_journal.replay.mailbox import ACTOR_DOWN, Mailbox
from chidori_journal.replay.requests import Requests


class Phase(Enum):
    """How far a call has got."""

    BEGUN = auto()
    # Open again after a retry, a resolve, a hold or a fork. The call starts once it is issued and the run is live.
    REOPENED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()  # by the agent
    DROPPED = auto()  # by the daemon


@dataclass(slots=True, eq=False)
class Record:
    """All that the journal says about one call, over all of its attempts."""

    seq: int
    begin: Begin  # of the latest attempt
    begin_position: int
    # Identical calls claim records in this order. It is the position of the first begin, or of the moment
    # when a set-aside record came back into use, whose seq would then be too early.
    rank: int
    positions: list[int]  # of every entry about this call
    phase: Phase = Phase.BEGUN
    end_position: int = 0
    deltas_position: int = 0
    children: list["Record"] = field(default_factory=list)
    doubt: InDoubt | None = None
    hold: Held | None = None
    approved: bool = False
    approved_with: str = ""  # the `Held.unrecorded` that the person saw
    # An attempt of this unsafe call was cut short, and nobody has said what became of it.
    may_have_happened: bool = False
    # Replay does not wait for this record, but a live call that matches it reuses it.
    set_aside: bool = False
    copied: bool = False  # The record was set aside and is used up, so nothing matches it any more.
    source: "Record | None" = None  # the record whose outcome this one is a copy of
    warned: bool = False
    soft_failure: bool = False  # see `End.soft_failure`
    lost_attempts: int = 0  # how many attempts a crash of the daemon has cut short
    failed_attempts: int = 0  # This many attempts have counted against the call's retry policy since it last ended.
    # The call failed in one attempt of its parent and was reopened for the next, so an agent may get two outcomes.
    is_repeated: bool = False
    instant_ms: int = 0  # A launched program's clock goes to this time when it gets the outcome.
    clock: ClockSet | None = None  # This entry has replaced the time of the call's end as that instant.
    # Calls with these digests match too. The latest `Reworded` entry has the last of them, and is at that position.
    reworded_digests: tuple[str, ...] = ()
    reworded_position: int = 0

    @property
    def digest(self) -> str:
        """The digest of the args with which the run's present code makes this call."""
        return self.reworded_digests[-1] if self.reworded_digests else self.begin.digest

    def has_digest(self, digest: str) -> bool:
        return digest == self.begin.digest or digest in self.reworded_digests

    @property
    def is_reworded(self) -> bool:
        return self.digest != self.begin.digest

    @property
    def seed(self) -> str:
        """The seed that a launched program's randomness takes with the outcome, or nothing if it keeps its own."""
        return self.clock.seed if self.clock else ""

    @property
    def is_open(self) -> bool:
        return not self.end_position

    @property
    def is_note(self) -> bool:
        return self.begin.function in NOTES

    @property
    def never_started(self) -> bool:
        """True while the call is held, or is approved and has not begun, unless an attempt of it has failed."""
        if self.failed_attempts:
            return False
        return self.hold is not None or (self.approved and self.phase is Phase.REOPENED)

    def walk(self) -> Iterator["Record"]:
        """Yield this record and its descendants. For a copy, those are the original and its descendants."""
        stack = [self]
        while stack:
            record = stack.pop()
            yield record
            stack.extend([record.source] if record.source else record.children)


@dataclass(slots=True)
class Cancellation:
    """How far a request to cancel the run has got."""

    position: int
    is_delivered: bool = False  # A call at the top level has failed with it, so the agent knows.
    refused_calls: int = 0  # This many calls that began after it have failed with it.


class Ledger:
    """The records of one run, and what else its entries say. It changes only through `apply`."""

    def __init__(self, entries: Iterable[Entry] = (), start: int = 1) -> None:
        """The first of `entries` has the position `start`. If they span several journals, only the last one counts."""
        self.start = start
        self.position = start - 1  # of the last entry
        self.earlier_calls = 0  # These are in the run's earlier journals.
        self.ended_waits = 0  # This many calls have had the answer, signal, approval or time that they waited for.
        self.last_seq = 0
        self.records: dict[int, Record] = {}
        self.top_level: list[Record] = []
        self.open: dict[int, Record] = {}
        self.spend: dict[str, Spend] = {}
        self.pins: list[tuple[int, str]] = []  # the position and the id of each source commit
        self.file_changes: list[tuple[int, FileChanged]] = []  # Each comes with its position.
        self.workspace_versions: dict[int, int] = {}  # By seq, this has the `changes` of each `WorkspaceVersion`.
        self.warnings: list[str] = []
        self.differed: dict[int, int] = {}  # By seq, this has the position of the latest `Differed`.
        self.clock_start: ClockSet | None = None
        self.clock_epoch = 0  # This is the latest lease whose holder has set the clock.
        self.taken_from_origin: set[int] = set()  # in a fork: the origin's seqs whose outcomes have been reused
        self.leases: list[LeaseGranted] = []
        self.statuses: list[tuple[int, StatusChanged]] = []
        self.cancellation: Cancellation | None = None
        self.mailbox = Mailbox()
        self.requests = Requests()
        self.memory_changes: list[tuple[int, MemoryChanged]] = []
        self._seqs: list[int] = []  # rising
        self.top_level_ends = 0  # counts ended top-level calls, without notes and optional calls
        for entry in entries:
            self.apply(entry)

    @staticmethod
    def of_one_journal(entries: Iterable[Entry], start: int) -> "Ledger":
        """Return the ledger of the journal that begins at `start`, and read no further than the end of that journal."""
        ledger = Ledger(start=start)
        for entry in entries:
            if isinstance(entry, Continued) and ledger.position >= start:
                break
            ledger.apply(entry)
        return ledger

    def apply(self, entry: Entry) -> None:
        """Take in the journal's next entry."""
        self.position += 1
        match entry:
            case Begin():
                self._begin(entry)
            case End():
                self._end(self._note_position(entry.seq), entry)
            case AttemptFailed():
                self._note_position(entry.seq)
                self._charge(entry.charge)
            case Streamed():
                self.records[entry.seq].deltas_position = self.position
            case InDoubt():
                record = self.records[entry.seq]
                self._bring_back(record)
                record.doubt = entry
                self.requests.asked(entry.seq, "doubt")
            case Overlapped():
                self.records[entry.seq].may_have_happened = True
            case Cleared():
                self._clear(self.records[entry.seq])
                self.requests.resolved(entry.seq)
            case Held():
                record = self._note_position(entry.seq)
                record.phase, record.hold, record.may_have_happened = Phase.REOPENED, entry, False
                if entry.kind == "approval":
                    self.requests.asked(entry.seq, "approval", entry.unrecorded)
                elif entry.kind == "backoff":
                    record.failed_attempts += 1
                    self._set_aside_attempt(record, frozenset(entry.superseded))
            case Released():
                self._release(self._note_position(entry.seq), entry)
            case Tolerated():
                record = self._note_position(entry.seq)
                # A hold or an approval was for the old args.
                record.warned, record.hold, record.approved = True, None, False
                self.requests.resolved(entry.seq)
            case Reworded():
                self._reword(self.records[entry.seq], entry)
            case Differed():
                self.differed[entry.seq] = self.position
            case Signalled() | Consumed() | PutBack():
                self.mailbox.apply(entry, self.position)
            case MemoryChanged():
                self.memory_changes.append((self.position, entry))
            case LeaseGranted():
                self.leases.append(entry)
            case StatusChanged():
                self.statuses.append((self.position, entry))
            case Restarted():
                self.mailbox.forget(ACTOR_DOWN)
                self.workspace_versions.pop(0, None)
                for record in self.top_level:
                    record.set_aside = record.copied = True
            case Continued():
                self._start_afresh(entry)
            case CancelRequested():
                self.cancellation = Cancellation(self.position)
            case Forked():
                self._fork()
            case SetAside():
                self._set_aside(entry.seqs)
            case Retry():
                self._retry(self.top_level, entry.position)
                self.cancellation = None
            case SourcePinned():
                self.pins.append((self.position, entry.commit))
            case FileChanged():
                self.file_changes.append((self.position, entry))
            case WorkspaceVersion():
                self.workspace_versions[entry.seq] = entry.changes
            case ClockSet():
                self._set_clock(entry)
            case Warned():
                self.warnings.append(entry.message)

    def workspace_version(self, record: Record) -> int:
        """Return how many of the workspace's changes had been made when a call ended."""
        if record.seq in self.workspace_versions:
            return self.workspace_versions[record.seq]
        return bisect_right(self.file_changes, record.end_position, key=itemgetter(0))

    def after(self, seq: int) -> Iterator[Record]:
        """Yield the records with a higher seq than this, in seq order."""
        return (self.records[self._seqs[i]] for i in range(bisect_right(self._seqs, seq), len(self._seqs)))

    def commit_of(self, record: Record) -> str:
        """Return the source commit that made the call's latest attempt, or an empty string if none was pinned."""
        index = bisect_right(self.pins, record.begin_position, key=lambda pin: pin[0])
        return self.pins[index - 1][1] if index else ""

    def ancestors(self, record: Record) -> Iterator[Record]:
        while record.begin.parent_seq:
            record = self.records[record.begin.parent_seq]
            yield record

    def is_wanted(self, record: Record) -> bool:
        """Return whether the agent, as far as the journal shows, still has a use for this call."""
        return not record.set_aside and not any(ancestor.set_aside for ancestor in self.ancestors(record))

    def retry_position(self, cause_seq: int) -> int:
        """Return where to reopen a failed run: at the failure that ended it if that is known, else at the earliest."""
        cause = self.records.get(cause_seq)
        ended = (record for record in self.top_level if record.end_position and record.phase is Phase.SUCCEEDED)
        last = max((record for record in ended if not record.is_note), key=lambda r: r.end_position, default=None)
        cause = cause or (last if last and last.soft_failure else None)
        if cause and (cause.phase is Phase.FAILED or cause.soft_failure):
            return [cause, *self.ancestors(cause)][-1].end_position
        return self._earliest_end(self.top_level, Phase.FAILED) or self.finish_position()

    def finish_position(self) -> int:
        """Return the position at which a finished run began to drop its open calls, or else the next position."""
        if self.cancellation:
            return self.cancellation.position
        dropped = (
            record.end_position for record in self.top_level if record.phase is Phase.DROPPED and not record.copied
        )
        return min(dropped, default=self.position + 1)

    def _begin(self, begin: Begin) -> None:
        record = self.records.get(begin.seq)
        if record is None:
            record = self.records[begin.seq] = Record(begin.seq, begin, self.position, self.position, [])
            siblings = self.records[begin.parent_seq].children if begin.parent_seq else self.top_level
            siblings.append(record)
            insort(self._seqs, begin.seq)
            self.last_seq = self._seqs[-1]
        elif record.phase is Phase.BEGUN and begin.function not in RUN_BY_AGENT:
            record.lost_attempts += 1
        if record.phase is Phase.REOPENED:
            self.workspace_versions.pop(begin.seq, None)  # That was the version at the end of the failed attempt.
        self._bring_back(record)
        record.begin, record.begin_position, record.phase = begin, self.position, Phase.BEGUN
        record.may_have_happened = begin.unsafe
        record.reworded_digests, record.reworded_position = (), 0
        if begin.unsafe and begin.parent_seq and (parent := self.records[begin.parent_seq]).begin.function == "exec":
            parent.may_have_happened = True  # A command that has sent this request may send another if it runs again.
        record.hold = None
        record.positions.append(self.position)
        self.open[begin.seq] = record
        if begin.wait == "input" and not begin.copy_of:
            self.requests.asked(begin.seq, "input")
        if begin.origin_seq:
            self.taken_from_origin.add(begin.origin_seq)
        if begin.copy_of:
            record.source = self.records[begin.copy_of]
            record.source.copied = True

    def _end(self, record: Record, end: End) -> None:
        if end.cancelled_by:
            record.phase = Phase.CANCELLED if end.cancelled_by == "agent" else Phase.DROPPED
        else:
            record.phase = Phase.FAILED if end.failure else Phase.SUCCEEDED
        record.end_position = self.position
        if (record.begin.wait or record.approved) and not end.cancelled_by:
            self.ended_waits += 1
        record.instant_ms, record.clock = max(end.at_ms, record.begin.at_ms), None
        record.doubt, record.hold, record.approved = None, None, False
        record.may_have_happened, record.failed_attempts = end.may_have_happened, 0
        record.warned |= bool(end.warning)
        record.soft_failure = end.soft_failure
        del self.open[end.seq]
        self.requests.resolved(end.seq)
        self._charge(end.charge)
        if not (record.is_note or record.begin.parent_seq or record.begin.optional):
            self.top_level_ends += 1
        if self.cancellation and end.failure and end.failure.is_cancellation:
            self.cancellation.is_delivered |= not (record.begin.parent_seq or record.begin.optional)
            self.cancellation.refused_calls += record.rank > self.cancellation.position

    def _reword(self, record: Record, entry: Reworded) -> None:
        record.reworded_digests += (entry.digest,)
        record.reworded_position = self.position
        if record.approved or (record.hold and record.hold.kind == "approval"):  # That was about the old words.
            record.hold, record.approved = None, False
            self.requests.resolved(record.seq)

    def _set_clock(self, entry: ClockSet) -> None:
        self.clock_epoch = max(self.clock_epoch, entry.epoch)
        if entry.seq:
            record = self.records[entry.seq]
            record.instant_ms, record.clock = entry.at_ms, entry
        else:
            self.clock_start = entry

    def _release(self, record: Record, released: Released) -> None:
        if released.by:
            record.approved, record.approved_with = True, record.hold.unrecorded if record.hold else ""
            self.requests.resolved(record.seq)
        record.hold = None

    def _clear(self, record: Record) -> None:
        assert record.doubt
        if record.doubt.unclaimed:
            self._set_aside(record.doubt.unclaimed)
        else:
            record.phase, record.may_have_happened = Phase.REOPENED, False
        record.doubt = None

    def _start_afresh(self, entry: Continued) -> None:
        position = self.position
        vars(self).update(vars(Ledger(start=position)))
        self.position, self.last_seq, self.earlier_calls = position, entry.last_seq, entry.calls
        self.ended_waits, self.warnings = entry.ended_waits, list(entry.warnings)
        self.requests.counts.update(entry.requests)

    def _fork(self) -> None:
        """Reopen the calls that the origin had open, and forget what the origin spent and asked."""
        for record in self.open.values():
            record.phase, record.doubt, record.hold = Phase.REOPENED, None, None
            record.may_have_happened = record.approved = False
            record.failed_attempts = 0
        for record in self.records.values():
            record.copied |= record.set_aside  # Only the origin may reuse such a record.
        self.spend, self.taken_from_origin, self.leases, self.statuses = {}, set(), [], []
        self.clock_epoch, self.cancellation = 0, None
        self.requests, self.differed = Requests(), {}

    def _set_aside(self, seqs: Iterable[int]) -> None:
        for seq in seqs:
            record = self.records[seq]
            record.set_aside = True
            # A copy has no children, so retrying the copy of a failed step or tool would run them all again.
            if record.phase in (Phase.CANCELLED, Phase.DROPPED) or (record.phase is Phase.FAILED and record.children):
                self._reopen(record)

    def _set_aside_attempt(self, parent: Record, superseded: frozenset[int]) -> None:
        """Set aside the calls of a failed attempt. Those that failed are reopened, and so keep their seqs and keys."""
        for record in (record for record in parent.children if not record.copied):
            record.set_aside = True
            if record.seq in superseded:
                record.copied = True
            elif record.phase is not Phase.SUCCEEDED or record.soft_failure:
                record.phase, record.end_position, record.deltas_position = Phase.REOPENED, 0, 0
                record.is_repeated = True
                self.open[record.seq] = record
                self._set_aside_attempt(record, superseded)

    def _retry(self, siblings: list[Record], position: int) -> None:
        """Reopen the calls that failed from `position` on, and set aside those that began after it."""
        for record in (record for record in siblings if not record.copied):
            record.set_aside |= record.rank > position
            failed_since = record.end_position >= position and (
                record.phase is not Phase.SUCCEEDED or record.soft_failure
            )
            if failed_since or record.phase is Phase.DROPPED:
                self._reopen(record)

    def _reopen(self, record: Record) -> None:
        ended_at = record.end_position
        record.phase, record.end_position, record.deltas_position = Phase.REOPENED, 0, 0
        self.open[record.seq] = record
        # The same rule one level down: what a step or tool did after its first failure was a reaction to it.
        first_failure = self._earliest_end(record.children, Phase.FAILED, Phase.DROPPED) or max(
            (child.end_position for child in record.children if child.soft_failure), default=0
        )
        self._retry(record.children, first_failure or ended_at)

    def _bring_back(self, record: Record) -> None:
        if record.set_aside:
            record.set_aside, record.rank = False, self.position

    def _note_position(self, seq: int) -> Record:
        record = self.records[seq]
        record.positions.append(self.position)
        return record

    def _charge(self, charge: Charge | None) -> None:
        if charge:
            self.spend[charge.model] = self.spend.get(charge.model, Spend()) + Spend.of(charge)

    @staticmethod
    def _earliest_end(records: list[Record], *phases: Phase) -> int:
        return min((r.end_position for r in records if r.phase in phases and not r.set_aside), default=0)
