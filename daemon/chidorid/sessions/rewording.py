"""Giving records to the calls of new code that differ from them only in their wording."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import orjson

from chidori_journal.model import edits, values
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Record
from chidori_journal.replay.matching import Call
from chidorid.matching import wording
from chidorid.matching.wording import Wording
from chidorid.runs.journal import RunJournal

_FUNCTIONS = ("prompt", "template")
_MOST_CANDIDATES = 1000  # as many calls as may be open at once by default


@dataclass(frozen=True, slots=True)
class Rewording:
    """How new code makes a recorded call. `edits` turn the args at `args_position` into those with this `digest`."""

    digest: str
    edits: bytes
    args_position: int


class Rewordings:
    """Matches reworded calls in one verification, and keeps what it has found. It writes nothing to the run."""

    def __init__(self, journal: RunJournal, allowed: Wording) -> None:
        self.found: dict[int, Rewording] = {}  # These are by seq.
        self._journal = journal
        self._allowed = allowed

    def give_one(self, cursor: Cursor) -> bool:
        """Give a record to one of the calls that have matched none, and return whether there was such a record.

        Call this only once the agent has blocked, so that every unchanged call has had the chance to take its own.
        """
        for call in cursor.unmatched:
            if call.function in _FUNCTIONS and (fitting := list(self._fitting(call, cursor))):
                record, args = fitting[0] if len(fitting) == 1 else self._most_alike(call, fitting)
                self._keep(record, call, args)
                cursor.give(call, record)
                return True
        return False

    def note_match(self, call: Call, record: Record) -> None:
        """Take note of a call that has taken its record in the words from before the latest upgrade."""
        if call.digest != record.digest and record.has_digest(call.digest):
            self._keep(record, call, call.args)

    def _fitting(self, call: Call, cursor: Cursor) -> Iterator[tuple[Record, bytes]]:
        """Yield each record that the call may take, with the record's args in the call's wording."""
        issued = orjson.loads(call.args)
        for record in islice(cursor.due_records(), _MOST_CANDIDATES):
            if (record.begin.function, record.begin.key) == (call.function, call.key):
                recorded = orjson.loads(self._journal.value(record.begin_position))
                args = orjson.dumps(wording.reworded(call.function, recorded, issued, self._allowed))
                if values.equal(args, call.args) or any(
                    is_same and is_same(args) for is_same in (call.matches, call.resembles)
                ):
                    yield record, args

    def _most_alike(self, call: Call, fitting: list[tuple[Record, bytes]]) -> tuple[Record, bytes]:
        """Of calls that were open together, choose the one whose words are nearest, and of equals the first."""
        issued = orjson.loads(call.args)
        return max(fitting, key=lambda each: wording.similarity(orjson.loads(self._journal.args_of(each[0])), issued))

    def _keep(self, record: Record, call: Call, args: bytes) -> None:
        changes = list(edits.between(orjson.loads(self._journal.value(record.begin_position)), orjson.loads(args)))
        if not values.equal(args, self._journal.args_of(record)):
            digest = call.digest if changes else record.begin.digest
            self.found[record.seq] = Rewording(digest, orjson.dumps(changes), record.begin_position)
