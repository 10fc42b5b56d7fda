"""The totals of what has been spent, by hour, agent and model.

They change in the transaction that stores the charge, so a crash can neither lose a charge nor count it twice. Damage
to a row fails no read and no commit: the row counts as empty, and `check` reports it.
"""

import hashlib
import json  # A total may outgrow the 64 bits that orjson allows.
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from chidori_journal.errors import Damaged
from chidori_journal.model.entries import Usage
from chidori_journal.model.spend import HourlySpend, Spend
from chidori_journal.storage.codec import number_key
from chidori_journal.storage.lmdb.tables import Table, Tables, Transaction

_NUMBER_BYTES = 8

# An agent, a model, and then the requests, the unpriced requests, the cost, and the four counts of tokens.
_Row = tuple[str, str, int, int, float, int, int, int, int]


class SpendingTotals:
    """Keeps the table `spending`, whose keys are an hour and a digest of an agent and a model.

    The table `run_spending` has each run's share of those rows, under the run's number followed by the same key.
    """

    def __init__(self, tables: Tables) -> None:
        self._totals = tables.spending
        self._shares = tables.run_spending

    def add(self, txn: Transaction, run_number: int, spent: HourlySpend) -> None:
        names = hashlib.blake2b(json.dumps([spent.agent, spent.model]).encode(), digest_size=16).digest()
        key, row = number_key(max(0, spent.hour)) + names, _row_of(spent)
        _change(txn, self._totals, key, row, sign=1)
        _change(txn, self._shares, number_key(run_number) + key, row, sign=1)

    def subtract_run(self, txn: Transaction, run_number: int) -> None:
        for key in list(self._shares.keys(txn, number_key(run_number))):
            if share := _read(txn, self._shares, key):
                _change(txn, self._totals, key[_NUMBER_BYTES:], share, sign=-1)

    def within(self, txn: Transaction, hours: range) -> Iterator[HourlySpend]:
        first, end = number_key(max(0, hours.start)), number_key(max(0, hours.stop))
        for key, _ in takewhile(lambda item: item[0] < end, self._totals.stored_rows(txn, first)):
            if row := _read(txn, self._totals, key):
                agent, model, requests, unpriced, cost_usd, *tokens = row
                spend = Spend(requests, Usage(*tokens), cost_usd, unpriced)
                yield HourlySpend(int.from_bytes(key[:_NUMBER_BYTES]), agent, model, spend)


def _row_of(spent: HourlySpend) -> _Row:
    spend, usage = spent.spend, spent.spend.usage
    tokens = usage.input_tokens, usage.output_tokens, usage.cache_creation_tokens, usage.cache_read_tokens
    return spent.agent, spent.model, spend.requests, spend.unpriced_requests, spend.cost_usd, *tokens


def _read(txn: Transaction, table: Table, key: bytes) -> _Row | None:
    with suppress(Damaged):
        if stored := table.get(txn, key):
            return tuple(json.loads(stored))
    return None


def _change(txn: Transaction, table: Table, key: bytes, by: _Row, *, sign: int) -> None:
    """Add or subtract the figures of `by`. A row with no request left is deleted, and its names with it."""
    old = _read(txn, table, key)
    before = old[2:] if old else (0,) * len(by[2:])
    figures = [max(0, total + sign * amount) for total, amount in zip(before, by[2:], strict=True)]
    table.put_or_delete(txn, key, json.dumps([*by[:2], *figures]).encode() if figures[0] else None)
