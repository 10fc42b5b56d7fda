"""How many runs each key of a queue has started lately, and what they have spent."""

import hashlib
from typing import Literal

import orjson

from chidori_common.quantities import Rate
from chidori_journal.storage.groups import FamilyHandle
from chidorid.clock import now_ms
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.gating.rolling import RollingTotal

RateName = Literal["starts_per_key", "budget_per_key"]

_PREFIX = b"key-usage/"
_SWEEP_EVERY_MS = 3_600_000


class KeyUsage:
    """Keeps the totals behind `starts_per_key` and `budget_per_key`. Each commits with the event that it counts.

    A key often names a customer, so only its hash is stored.
    """

    def __init__(self, tables: KeyValueTables) -> None:
        self._tables = tables
        self._swept_at_ms = 0

    def of(self, queue: str, key: str, name: RateName) -> RollingTotal:
        stored = self._tables.get("notes", _row(queue, key, name))
        return RollingTotal(tuple(map(tuple, orjson.loads(stored)["parts"]))) if stored else RollingTotal()

    def add(self, queue: str, key: str, name: RateName, rate: Rate, amount: float, family: FamilyHandle) -> None:
        at_ms = now_ms()
        if at_ms - self._swept_at_ms > _SWEEP_EVERY_MS:
            self._delete_expired(at_ms)
        total = self.of(queue, key, name).plus(amount, rate, at_ms)
        row = {"parts": total.parts, "expires_at_ms": at_ms + rate.period_ms}
        self._tables.put("notes", _row(queue, key, name), orjson.dumps(row), family)

    def unpriced_model(self, queue: str, key: str) -> str:
        """Return a model whose cost the key's budget has lately been unable to count, if there is one."""
        stored = self._tables.get("notes", _row(queue, key, "unpriced"))
        row = orjson.loads(stored) if stored else None
        return row["model"] if row and row["expires_at_ms"] > now_ms() else ""

    def note_unpriced(self, queue: str, key: str, model: str, budget: Rate, family: FamilyHandle) -> None:
        row = {"model": model, "expires_at_ms": now_ms() + budget.period_ms}
        self._tables.put("notes", _row(queue, key, "unpriced"), orjson.dumps(row), family)

    def _delete_expired(self, at_ms: int) -> None:
        self._swept_at_ms = at_ms
        for name, stored in self._tables.under("notes", _PREFIX).items():
            if orjson.loads(stored)["expires_at_ms"] <= at_ms:
                self._tables.put("notes", _PREFIX + name, None)


def _row(queue: str, key: str, name: str) -> bytes:
    return _PREFIX + hashlib.sha256(orjson.dumps((queue, key, name))).hexdigest().encode()
