"""The bitmap index by which runs are found from a filter.

A term is one fact that a filter can ask for, such as a status or a label. Runs are grouped by number into blocks. For
each term and block, one row has a bit for each run with that term. A filter is then a few bitwise operations for each
block, however rare or common its terms and their combination are.

The index is derived from the runs' states, and changes in the same transaction. Damage to it fails no read and no
commit: a bitmap is worked out again from the runs' own rows, and `check` reports the damage.
"""

import hashlib
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from operator import or_

from chidori_journal.errors import Damaged
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import RunState
from chidori_journal.storage.codec import number_key
from chidori_journal.storage.lmdb.tables import Tables, Transaction

_BLOCK_RUNS = 512
_TERM_BYTES = 16
_NO_END = 2**62
_TIMES = struct.Struct(">qq")
_ANY_TIME = (-(2**63), 2**63 - 1)


@lru_cache(maxsize=1024)
def _term(*words: str) -> bytes:
    """A term is a digest, so that it fits in a key whatever its length."""
    return hashlib.blake2b("\0".join(words).encode(), digest_size=_TERM_BYTES).digest()


_EVERY_RUN = _term("run")
_TOP_LEVEL = _term("top-level")
_NEEDS_PERSON = _term("needs a person")
# In place of a bitmap, this row of a block has the earliest and the latest time at which one of its runs was created.
_CREATED = _term("created")


class RunIndex:
    """Keeps the table `bitmaps`, and the table `terms`, which has each run's two times followed by its terms."""

    def __init__(self, tables: Tables) -> None:
        self._bitmaps = tables.bitmaps
        self._terms = tables.terms

    def put(self, txn: Transaction, state: RunState) -> None:
        """Index a run as it is now. If nothing that a filter can ask for has changed, this writes nothing."""
        self._replace(txn, state.number, _row_of(state))

    def remove(self, txn: Transaction, number: int) -> None:
        self._replace(txn, number, b"")

    def find(self, txn: Transaction, run_filter: RunFilter, before: int) -> Iterator[int]:
        """Yield the numbers of the matching runs below `before`, in descending order."""
        for block, bits in self._matching(txn, run_filter, before):
            for offset in _set_bits(bits):
                number = block * _BLOCK_RUNS + offset
                if not run_filter.has_times or self._matches_times(txn, number, run_filter):
                    yield number

    def count(self, txn: Transaction, run_filter: RunFilter) -> Counter[Status]:
        """Count the matching runs by status."""
        matching = dict(self._matching(txn, run_filter, _NO_END))
        if run_filter.has_times:
            matching = {block: self._within_times(txn, block, bits, run_filter) for block, bits in matching.items()}
        return +Counter({status: self._take(txn, matching, _term("status", status)) for status in Status})

    def count_by_agent(self, txn: Transaction, agent_of: Callable[[int], str]) -> Iterator[tuple[str, int]]:
        """Yield each agent with its number of top-level runs, beginning with the agent of the newest run.

        The index has no names. So `agent_of` is asked about the newest run that has not been counted, and then all the
        runs of that agent are counted at once.
        """
        uncounted = dict(self._matching(txn, RunFilter(), _NO_END))
        for block in uncounted:
            while uncounted[block]:
                offset = uncounted[block].bit_length() - 1
                uncounted[block] ^= 1 << offset
                with suppress(Damaged):
                    agent = agent_of(block * _BLOCK_RUNS + offset)
                    yield agent, 1 + self._take(txn, uncounted, _term("agent", agent))

    def check(self, txn: Transaction, state: RunState) -> None:
        """Raise `Damaged` unless every filter that the run matches would find it."""
        row = _row_of(state)
        block, offset = divmod(state.number, _BLOCK_RUNS)
        earliest, latest = self._creation_range(txn, block) or (1, 0)
        if (
            self._terms.get(txn, number_key(state.number)) != row
            or not earliest <= state.identity.created_at_ms <= latest
            or not all(self._bits(txn, term, block) >> offset & 1 for term in _terms_in(row))
        ):
            raise Damaged("the index for filters is wrong")

    def _matching(self, txn: Transaction, run_filter: RunFilter, before: int) -> Iterator[tuple[int, int]]:
        """Yield each block, last first, with the bits of its runs that match the filter in all but their times."""
        required = [_term("label", key, value) for key, value in run_filter.labels.items()]
        if run_filter.agent:
            required.append(_term("agent", run_filter.agent))
        required.append(_EVERY_RUN if run_filter.with_children else _TOP_LEVEL)
        choices = []  # A run must have one term of each of these lists.
        if run_filter.needs_person:
            choices.append([_NEEDS_PERSON, *(_term("worker", *each) for each in run_filter.missing_workers)])
        if run_filter.statuses:
            choices.append([_term("status", status) for status in run_filter.statuses])
        for block in self._blocks_with(txn, required[0], up_to=before // _BLOCK_RUNS):
            if run_filter.has_times and not self._may_match_times(txn, block, run_filter):
                continue
            bits = (1 << min(before - block * _BLOCK_RUNS, _BLOCK_RUNS)) - 1
            for term in required:
                bits = bits and bits & self._bits(txn, term, block)
            for terms in choices:
                bits = bits and bits & reduce(or_, (self._bits(txn, term, block) for term in terms))
            if bits:
                yield block, bits

    def _take(self, txn: Transaction, bits_by_block: dict[int, int], term: bytes) -> int:
        """Clear the bits of the runs that have this term, and return how many those were."""
        count = 0
        for block in self._blocks_with(txn, term, up_to=_NO_END):
            if bits := bits_by_block.get(block):
                taken = bits & self._bits(txn, term, block)
                bits_by_block[block] = bits ^ taken
                count += taken.bit_count()
        return count

    def _replace(self, txn: Transaction, number: int, row: bytes) -> None:
        block, offset = divmod(number, _BLOCK_RUNS)
        terms = _terms_in(row)
        try:
            old_row = self._terms.get(txn, number_key(number)) or b""
            if old_row == row:
                return
            changed = _terms_in(old_row) ^ terms
        except Damaged:  # The run's old terms are unknown, so every bitmap of its block is put right.
            keys = (key for key in self._bitmaps.keys(txn, b"") if key.endswith(number_key(block)))
            changed = terms | {key[:_TERM_BYTES] for key in keys} - {_CREATED}
        for term in changed:
            bits = self._bits(txn, term, block)
            bits = bits | 1 << offset if term in terms else bits & ~(1 << offset)
            self._bitmaps.put_or_delete(txn, term + number_key(block), _encode_bits(bits) or None)
        self._terms.put_or_delete(txn, number_key(number), row or None)
        if row:
            self._widen_creation_range(txn, block, _TIMES.unpack_from(row)[0])
        elif not self._bits(txn, _EVERY_RUN, block):
            self._bitmaps.delete(txn, _CREATED + number_key(block))

    def _blocks_with(self, txn: Transaction, term: bytes, *, up_to: int) -> Iterator[int]:
        for key in self._bitmaps.keys_before(txn, term + number_key(up_to + 1)):
            if not key.startswith(term):
                return
            yield int.from_bytes(key[_TERM_BYTES:])

    def _bits(self, txn: Transaction, term: bytes, block: int) -> int:
        try:
            return int.from_bytes(self._bitmaps.get(txn, term + number_key(block)) or b"")
        except Damaged:
            bits = 0
            for offset in range(_BLOCK_RUNS):
                with suppress(Damaged):
                    if term in _terms_in(self._terms.get(txn, number_key(block * _BLOCK_RUNS + offset)) or b""):
                        bits |= 1 << offset
            return bits

    def _creation_range(self, txn: Transaction, block: int) -> tuple[int, int] | None:
        try:
            stored = self._bitmaps.get(txn, _CREATED + number_key(block))
        except Damaged:
            return _ANY_TIME
        return _TIMES.unpack(stored) if stored else None

    def _widen_creation_range(self, txn: Transaction, block: int, created_at_ms: int) -> None:
        known = self._creation_range(txn, block)
        times = (*(known or ()), created_at_ms)
        if known != (min(times), max(times)):
            self._bitmaps.put(txn, _CREATED + number_key(block), _TIMES.pack(min(times), max(times)))

    def _may_match_times(self, txn: Transaction, block: int, run_filter: RunFilter) -> bool:
        earliest, latest = self._creation_range(txn, block) or _ANY_TIME
        nearest_ms = min(max(earliest, run_filter.created_since_ms), latest)
        return run_filter.matches_times(created_at_ms=nearest_ms, updated_at_ms=earliest)

    def _within_times(self, txn: Transaction, block: int, bits: int, run_filter: RunFilter) -> int:
        """Keep the bits of the runs whose times match. Only a block that the filter cuts through is read run by run."""
        ends = self._creation_range(txn, block) or _ANY_TIME
        if all(run_filter.matches_times(created_at_ms, updated_at_ms=_NO_END) for created_at_ms in ends):
            return bits
        first = block * _BLOCK_RUNS
        return sum(1 << offset for offset in _set_bits(bits) if self._matches_times(txn, first + offset, run_filter))

    def _matches_times(self, txn: Transaction, number: int, run_filter: RunFilter) -> bool:
        try:
            return run_filter.matches_times(*_TIMES.unpack_from(self._terms.require(txn, number_key(number))))
        except Damaged:  # The caller reads the run's state, which has the times too.
            return True


def _row_of(state: RunState) -> bytes:
    identity = state.identity
    parts = [
        _TIMES.pack(identity.created_at_ms, state.progress.updated_at_ms),
        _EVERY_RUN,
        _term("status", state.progress.status),
        _term("agent", identity.agent),
    ]
    if state.is_top_level:
        parts.append(_TOP_LEVEL)
    if state.needs_person:
        parts.append(_NEEDS_PERSON)
    if worker := state.awaited_worker:
        parts.append(_term("worker", *worker))
    parts += (_term("label", key, value) for key, value in identity.labels.items())
    return b"".join(parts)


def _terms_in(row: bytes) -> set[bytes]:
    return {row[at : at + _TERM_BYTES] for at in range(_TIMES.size, len(row), _TERM_BYTES)}


def _encode_bits(bits: int) -> bytes:
    return bits.to_bytes((bits.bit_length() + 7) // 8)


def _set_bits(bits: int) -> Iterator[int]:
    """Yield the positions of the bits that are set, highest first."""
    while bits:
        highest = bits.bit_length() - 1
        yield highest
        bits ^= 1 << highest
