"""The state of every call in a run: a fold over its entries, without their values."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from chidori_journal.model.entries import (
    BODIES,
    NOTES,
    AttemptFailed,
    Begin,
    Charge,
    Cleared,
    Consumed,
    End,
    Entry,
    FileChanged,
    Forked,
    Held,
    InDoubt,
    LeaseGranted,
    MemoryChanged,
    PutBack,
    Released,
    Restarted,
    Retry,
    SetAside,
    Signalled,
    SourcePinned,
    StatusChanged,
    Streamed,
    Tolerated,
)
from chidori_journal.model.files import File
from chidori_journal.model.spend import Spend
from chidori_journal.replay.mailbox import ACTOR_DOWN, Mailbox
from chidori_journal.replay.requests import Requests


class Phase(Enum):
    BEGUN = auto()
    # Open again after a retry, a resolve, a hold or a fork. It starts once the agent issues it and the run is live.
    REOPENED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()  # by the agent
    DROPPED = auto()  # by the daemon


@dataclass(slots=True, eq=False)
class Record:
    seq: int
    begin: Begin  # of the latest attempt
    begin_position: int
    # Identical calls claim records in this order. It is the position of the first begin, unless the record
    # was set aside and then taken up again: its seq would be too early then.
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
    # Replay does not wait for it, but a live call that matches it takes it over.
    spare: bool = False
    copied: bool = False
    source: "Record | None" = None  # of a copy
    warned: bool = False
    disappoints: bool = False
    lost_attempts: int = 0  # in a crash of the daemon

    @property
    def is_open(self) -> bool:
        return not self.end_position

    @property
    def is_note(self) -> bool:
        return self.begin.function in NOTES

    @property
    def has_been_held_back(self) -> bool:
        """It has never had leave to take effect, or has not used it."""
        return self.hold is not None or (self.approved and self.phase is Phase.REOPENED)

    def walk(self) -> Iterator["Record"]:
        """This record and all that it stands for."""
        stack = [self]
        while stack:
            record = stack.pop()
            yield record
            stack.extend([record.source] if record.source else record.children)


class Ledger:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.position = 0
        self.last_seq = 0
        self.records: dict[int, Record] = {}
        self.top_level: list[Record] = []
        self.open: dict[int, Record] = {}
        self.spend: dict[str, Spend] = {}
        self.pins: list[tuple[int, str]] = []  # each source commit, after the position at which it took over
        self.file_changes: dict[str, File | None] = {}
        self.taken_from_origin: set[int] = set()
        self.leases: list[LeaseGranted] = []
        self.statuses: list[tuple[int, StatusChanged]] = []
        self.mailbox = Mailbox()
        self.requests = Requests()
        self.memory_changes: list[tuple[int, MemoryChanged]] = []
        self._seqs: list[int] = []  # rising
        self.top_level_ends = 0  # of calls that every replay keeps, so neither notes nor loose requests
        for entry in entries:
            self.apply(entry)

    def apply(self, entry: Entry) -> None:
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
                self._take_up(record)
                record.doubt = entry
                self.requests.asked(entry.seq, "doubt")
            case Cleared():
                self._clear(self.records[entry.seq])
                self.requests.settled(entry.seq)
            case Held():
                record = self._note_position(entry.seq)
                record.phase, record.hold, record.may_have_happened = Phase.REOPENED, entry, False
                if entry.kind == "approval":
                    self.requests.asked(entry.seq, "approval", entry.unrecorded)
            case Released():
                self._release(self._note_position(entry.seq), entry)
            case Tolerated():
                record = self._note_position(entry.seq)
                record.warned, record.hold, record.approved = True, None, False  # They were for other args.
                self.requests.settled(entry.seq)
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
                for record in self.top_level:
                    record.spare = record.copied = True
            case Forked():
                self._fork()
            case SetAside():
                self._set_aside(entry.seqs)
            case Retry():
                self._retry(self.top_level, entry.position)
            case SourcePinned():
                self.pins.append((self.position, entry.commit))
            case FileChanged():
                self.file_changes[entry.path] = entry.file

    def after(self, seq: int) -> Iterator[Record]:
        """In seq order."""
        return (self.records[self._seqs[i]] for i in range(bisect_right(self._seqs, seq), len(self._seqs)))

    def commit_of(self, record: Record) -> str:
        """The source that made the call's latest attempt; empty if none was pinned."""
        index = bisect_right(self.pins, record.begin_position, key=lambda pin: pin[0])
        return self.pins[index - 1][1] if index else ""

    def ancestors(self, record: Record) -> Iterator[Record]:
        while record.begin.parent_seq:
            record = self.records[record.begin.parent_seq]
            yield record

    def is_wanted(self, record: Record) -> bool:
        """Whether the agent, as far as the journal shows, still has a use for this call."""
        return not record.spare and not any(ancestor.spare for ancestor in self.ancestors(record))

    def retry_position(self, cause_seq: int) -> int:
        """Where to reopen a failed run: at the failure that ended it if that is known, else at the earliest."""
        cause = self.records.get(cause_seq)
        ended = (record for record in self.top_level if record.end_position and record.phase is Phase.SUCCEEDED)
        last = max((record for record in ended if not record.is_note), key=lambda r: r.end_position, default=None)
        cause = cause or (last if last and last.disappoints else None)
        if cause and (cause.phase is Phase.FAILED or cause.disappoints):
            return [cause, *self.ancestors(cause)][-1].end_position
        return self._earliest_end(self.top_level, Phase.FAILED) or self.finish_position()

    def finish_position(self) -> int:
        """Where a finished run began to drop its open calls."""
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
        elif record.phase is Phase.BEGUN and begin.function not in BODIES:
            record.lost_attempts += 1
        self._take_up(record)
        record.begin, record.begin_position, record.phase = begin, self.position, Phase.BEGUN
        record.may_have_happened = begin.unsafe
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
        record.doubt, record.hold, record.approved = None, None, False
        record.may_have_happened = end.may_have_happened
        record.warned |= bool(end.warning)
        record.disappoints = end.disappoints
        del self.open[end.seq]
        self.requests.settled(end.seq)
        self._charge(end.charge)
        self.top_level_ends += not (record.is_note or record.begin.parent_seq or record.begin.loose)

    def _release(self, record: Record, released: Released) -> None:
        if released.by:
            record.approved, record.approved_with = True, record.hold.unrecorded if record.hold else ""
            self.requests.settled(record.seq)
        record.hold = None

    def _clear(self, record: Record) -> None:
        assert record.doubt
        if record.doubt.unclaimed:
            self._set_aside(record.doubt.unclaimed)
        else:
            record.phase, record.may_have_happened = Phase.REOPENED, False
        record.doubt = None

    def _fork(self) -> None:
        """What the origin had under way is not this run's, and neither is what it spent."""
        for record in self.open.values():
            record.phase, record.doubt, record.hold = Phase.REOPENED, None, None
            record.may_have_happened = record.approved = False
        for record in self.records.values():
            record.copied |= record.spare  # Its result is for the origin's later calls.
        self.spend, self.taken_from_origin, self.leases, self.statuses = {}, set(), [], []
        self.requests = Requests()

    def _set_aside(self, seqs: Iterable[int]) -> None:
        for seq in seqs:
            record = self.records[seq]
            record.spare = True
            # A copy has no children, so retrying the copy of a failed body would run them all again.
            if record.phase in (Phase.CANCELLED, Phase.DROPPED) or (record.phase is Phase.FAILED and record.children):
                self._reopen(record)

    def _retry(self, siblings: list[Record], position: int) -> None:
        for record in (record for record in siblings if not record.copied):
            record.spare |= record.rank > position
            failed_since = record.end_position >= position and (
                record.phase is not Phase.SUCCEEDED or record.disappoints
            )
            if failed_since or record.phase is Phase.DROPPED:
                self._reopen(record)

    def _reopen(self, record: Record) -> None:
        ended_at = record.end_position
        record.phase, record.end_position, record.deltas_position = Phase.REOPENED, 0, 0
        self.open[record.seq] = record
        # The same rule one level down: what the body did after its first failure was a reaction to it.
        first_failure = self._earliest_end(record.children, Phase.FAILED, Phase.DROPPED) or max(
            (child.end_position for child in record.children if child.disappoints), default=0
        )
        self._retry(record.children, first_failure or ended_at)

    def _take_up(self, record: Record) -> None:
        if record.spare:
            record.spare, record.rank = False, self.position

    def _note_position(self, seq: int) -> Record:
        record = self.records[seq]
        record.positions.append(self.position)
        return record

    def _charge(self, charge: Charge | None) -> None:
        if charge:
            self.spend[charge.model] = self.spend.get(charge.model, Spend()) + Spend.of(charge)

    @staticmethod
    def _earliest_end(records: list[Record], *phases: Phase) -> int:
        return min((r.end_position for r in records if r.phase in phases and not r.spare), default=0)
