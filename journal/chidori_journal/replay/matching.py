"""Finding the record that a call claims."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any

from chidori_journal.model.retries import RetryPolicy
from chidori_journal.model.values import fingerprint
from chidori_journal.replay.ledger import Record

ReadArgs = Callable[[Record], bytes]

_LOOK_AHEAD = 1000  # as many calls as may be open at once by default


@dataclass(slots=True, eq=False)
class Call:
    """A call as an agent issued it under the current lease."""

    number: int  # counts the client's calls under this lease
    parent: int  # the number of the step or tool that made this call, or 0
    function: str
    key: str = ""
    args: bytes = b""
    digest: str = ""
    site: str = ""
    idempotent: bool = False
    defaults: bytes = field(default=b"", repr=False)  # a tool's default args; shown for approval, never matched
    retry: RetryPolicy | None = None  # Replay does not compare this either.
    started: bool = False  # The client has begun to run the step without asking.
    optional: bool = False  # see `Begin.optional`
    cancelled: bool = False
    has_result: bool = False  # The client has completed the call, and kept the result.
    checked: Any = field(default=None, repr=False)  # the validated args, kept until the call begins
    record: Record | None = None
    # The args as they were sent, once `args` is their stored form. They may hold secrets, and are never stored.
    exact_args: bytes = field(default=b"", repr=False)
    # Says whether recorded args that differ from `args` still stand for the same call, as when only secrets differ.
    matches: Callable[[bytes], bool] | None = field(default=None, repr=False)
    # Says whether recorded args are those of the same turn, though the commands before it have had other results.
    resembles: Callable[[bytes], bool] | None = field(default=None, repr=False)
    # If this is set, it chooses the call's record among the unclaimed ones, in place of a comparison of args.
    find_record: Callable[[], Record | None] | None = field(default=None, repr=False)


class Pool:
    """Unclaimed records in the order of their rank. A call takes the first with its key, function and equal args."""

    def __init__(self, read_args: ReadArgs, records: Iterable[Record] = ()) -> None:
        self._read_args = read_args
        # A plain dict would scan past every removed member to find its first.
        self._members: OrderedDict[int, Record] = OrderedDict()
        self._queues: defaultdict[tuple[str, str], deque[Record]] = defaultdict(deque)
        self._by_value: dict[tuple[str, str], defaultdict[str, deque[Record]]] = {}
        for record in sorted(records, key=attrgetter("rank")):
            self._members[record.seq] = record
            self._queues[record.begin.key, record.begin.function].append(record)

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._members.values())

    def __contains__(self, record: Record) -> bool:
        return record.seq in self._members

    def expected(self, call: Call) -> Record | None:
        """Return the first record with the call's key and function."""
        return self._first(self._queues.get((call.key, call.function)))

    def take(self, call: Call) -> Record | None:
        name = call.key, call.function
        record = self._first(self._queues.get(name))
        # A faithful replay sends the same bytes in the same order, and never has to load a value.
        if record and record.begin.digest != call.digest and call.digest not in record.reworded_digests:
            record = self._first(self._index(name).get(fingerprint(call.args))) or self._equivalent(call)
        if record:
            self.remove(record)
        return record

    def remove(self, record: Record) -> None:
        del self._members[record.seq]

    def _equivalent(self, call: Call) -> Record | None:
        if call.matches is None:
            return None
        candidates = islice(self._queues[call.key, call.function], _LOOK_AHEAD)
        return next(
            (each for each in candidates if each.seq in self._members and call.matches(self._read_args(each))), None
        )

    def _first(self, queue: deque[Record] | None) -> Record | None:
        while queue and queue[0].seq not in self._members:
            queue.popleft()
        return queue[0] if queue else None

    def _index(self, name: tuple[str, str]) -> dict[str, deque[Record]]:
        if name not in self._by_value:
            index = self._by_value[name] = defaultdict(deque)
            for record in self._queues[name]:
                if record.seq in self._members:
                    index[fingerprint(self._read_args(record))].append(record)
        return self._by_value[name]
