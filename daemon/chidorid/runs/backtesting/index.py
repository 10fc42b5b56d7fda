"""Finding a call among the records of other runs, wherever it was made there."""

import heapq
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import orjson

from chidori_journal.model import values
from chidori_journal.model.entries import End, FileChanged
from chidori_journal.model.files import is_internal
from chidori_journal.replay.ledger import Ledger, Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.effects.base import Effects
from chidorid.runs import family
from chidorid.runs.run import Run

# Only this many records, the nearest by seq, are compared under ignore rules, since that reads each of them.
_NEAREST = 32
# How long the agent was willing to wait makes no other question of these.
_WAITS = ("input", "wait_signal")


class Journal:
    """One journal of a run, and how its calls lie in time."""

    def __init__(self, run: Run, ledger: Ledger) -> None:
        self.run = run
        self.ledger = ledger

    @cached_property
    def concurrent(self) -> set[int]:
        """The seqs of the top-level calls that were open together with another."""
        calls = (each for each in self.ledger.top_level if not (each.is_note or each.begin.optional or each.set_aside))
        found, last_to_end = set[int](), None
        for record in sorted(calls, key=lambda each: each.rank):
            if last_to_end and record.rank < last_to_end.end_position:
                found |= {record.seq, last_to_end.seq}
            if last_to_end is None or record.end_position > last_to_end.end_position:
                last_to_end = record
        return found

    def gateway_prompts_during(self, record: Record) -> list[Record]:
        """A request to the gateway does not say which step made it, so any that came during a step may be its own."""
        prompts = self._optional_prompts
        first, last = (
            bisect_left(prompts, at, key=lambda each: each.rank) for at in (record.rank, record.end_position)
        )
        return prompts[first:last]

    @cached_property
    def _optional_prompts(self) -> list[Record]:
        prompts = (each for each in self.ledger.top_level if each.begin.optional and each.begin.function == "prompt")
        return sorted(prompts, key=lambda each: each.rank)


@dataclass(frozen=True, slots=True, eq=False)
class Recorded:
    """One call of a run's family."""

    journal: Journal
    record: Record

    @property
    def run(self) -> Run:
        return self.journal.run

    @property
    def seq(self) -> int:
        return self.record.seq

    @property
    def function(self) -> str:
        return self.record.begin.function

    @property
    def args(self) -> bytes:
        return self.run.journal.args_of(self.record)

    @property
    def name(self) -> str:
        """The name of a step or a tool."""
        return str(orjson.loads(self.args).get("name"))

    @property
    def has_outcome(self) -> bool:
        return self.record.phase in (Phase.SUCCEEDED, Phase.FAILED)

    @property
    def is_concurrent(self) -> bool:
        return self.seq in self.journal.concurrent

    @property
    def end(self) -> End:
        return self.run.journal.entry_of(End, self.record.end_position)

    @property
    def result(self) -> bytes:
        return self.run.journal.value(self.record.end_position)

    @property
    def deltas(self) -> bytes:
        return self.run.journal.value(self.record.deltas_position) if self.record.deltas_position else b""

    def records_inside(self) -> list[Record]:
        """Return the call's own record, those of its inner calls, and the gateway's that may be its own."""
        return [*self.record.walk(), *self.journal.gateway_prompts_during(self.record)]

    def file_changes(self) -> tuple[list[FileChanged], list[FileChanged]]:
        """Return the changes to the workspace that came before this call, and those that it made itself."""
        ledger, owner = self.journal.ledger, self.run.owner
        changes = ledger.file_changes if owner is self.run else owner.workspace.changes
        seqs = {each.seq for each in self.record.walk()}
        so_far = [change for _, change in changes[: ledger.workspace_version(self.record)]]
        return [each for each in so_far if each.seq not in seqs], [each for each in so_far if each.seq in seqs]


def calls_of(root: Run) -> list[Recorded]:
    """Return the calls on the path that a run and its children took, by seq. Notes are left out."""
    journals = (
        Journal(run, ledger) for run in family.traced(root, with_earlier=True) for ledger in run.journal.ledgers()
    )
    found = (Recorded(journal, record) for journal in journals for record in journal.ledger.records.values())
    wanted = (each for each in found if not each.record.is_note and each.journal.ledger.is_wanted(each.record))
    return sorted(wanted, key=lambda each: each.seq)


def contents_after(changes: Iterable[FileChanged]) -> dict[str, str | None]:
    """Return the blob that each changed file ends up with. Times and modes differ from one run to the next."""
    shown = (each for each in changes if not is_internal(each.path) and not (each.file and each.file.is_folder))
    return {each.path: each.file.blob if each.file else None for each in shown}


def with_recorded_ids(run: Run, data: bytes) -> bytes:
    """Give the children that a value names the ids that they would have had in the recorded run."""
    root = run.root.state
    return data.replace(f"{root.id}-op".encode(), f"{root.id_for_agent}-op".encode())


class Index:
    """Records by their function and args. A function's args are read only once a call of it is looked up."""

    def __init__(self, calls: Iterable[Recorded], effects: Effects) -> None:
        self.taken: set[Recorded] = set()
        self.by_function: dict[str, list[Recorded]] = defaultdict(list)
        self._effects = effects
        self._by_args: dict[str, dict[str, deque[Recorded]]] = {}
        for each in calls:
            self.by_function[each.function].append(each)

    def alike(self, run: Run, call: Call) -> list[Recorded]:
        """Return the first few unused records that a call matches. If there is none, return the last that is taken."""
        function, args = call.function, with_recorded_ids(run, call.args)
        forms = (args, *self._effects[function].format_1_forms(args))
        equal = next(
            filter(None, (self._args_of(function).get(_fingerprint(function, form)) for form in forms)), deque()
        )
        while len(equal) > 1 and equal[0] in self.taken:
            equal.popleft()
        found = list(islice(self.unused(equal), _NEAREST))
        if not found and (matches := call.matches):
            unused = self.unused(self.by_function[function])
            nearest = heapq.nsmallest(_NEAREST, unused, key=lambda each: abs(each.seq - run.ledger.last_seq))
            found = [each for each in sorted(nearest, key=lambda each: each.seq) if matches(each.args)]
        return found or list(islice(reversed(equal), 1))

    def unused(self, records: Iterable[Recorded]) -> Iterator[Recorded]:
        return (each for each in records if each not in self.taken)

    def _args_of(self, function: str) -> dict[str, deque[Recorded]]:
        if function not in self._by_args:
            index = self._by_args[function] = defaultdict(deque)
            for each in self.by_function[function]:
                index[_fingerprint(function, with_recorded_ids(each.run, each.args))].append(each)
        return self._by_args[function]


def _fingerprint(function: str, args: bytes) -> str:
    if function in _WAITS and isinstance(fields := orjson.loads(args), dict):
        args = orjson.dumps({name: value for name, value in fields.items() if name != "timeout"})
    return values.fingerprint(args or b"null")
