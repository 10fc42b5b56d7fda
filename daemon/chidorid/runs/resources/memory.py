"""Values that outlive runs.

All runs share one set of values. A branch or a fork sees them through an overlay, and writes only to that. When the run
that it came from changes a shared value, the old value is copied into the overlay, so the change stays hidden.
"""

from chidori_journal.model import transitions
from chidori_journal.model.entries import MemoryChanged
from chidori_journal.model.lifecycle import Status
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.journal import RunJournal

_SHARED = 0
_DELETED = b""  # In an overlay, this hides whatever shared value the key has.


def _scope_prefix(scope: int) -> bytes:
    return scope.to_bytes(8)


def _key(scope: int, namespace: str, key: str) -> bytes:
    return _scope_prefix(scope) + f"{namespace}\0{key}".encode()


class Memory:
    """`memory` as one run sees it. A change commits together with the call that made it."""

    def __init__(self, journal: RunJournal, owner: RunJournal, tables: KeyValueTables) -> None:
        """`owner` is the journal that records the changes: the run's own, or that of the run whose memory it shares."""
        self._journal = journal
        self._owner = owner
        self._tables = tables

    def get(self, namespace: str, key: str) -> bytes | None:
        found = (self._tables.get("memory", _key(scope, namespace, key)) for scope in reversed(self._scopes))
        return next((value for value in found if value is not None), None) or None

    def keys(self, namespace: str, prefix: str = "") -> list[str]:
        found: dict[bytes, bytes] = {}
        for scope in self._scopes:
            found |= self._tables.under("memory", _key(scope, namespace, prefix))
        return sorted(prefix + rest.decode() for rest, value in found.items() if value != _DELETED)

    def put(self, namespace: str, key: str, value: bytes | None) -> None:
        """Set a key, or delete it if `value` is None."""
        scope, before = self._scope, self.get(namespace, key) or _DELETED
        self._owner.append(MemoryChanged(namespace, key), before)
        for overlay in self._owner.state.memory.overlays:
            if self._tables.get("memory", _key(overlay, namespace, key)) is None:
                self._put_row(_key(overlay, namespace, key), before)
        self._put_row(_key(scope, namespace, key), _DELETED if value is None and scope else value)

    def start_overlay(self, source: "Memory", origin: RunJournal, position: int | None) -> None:
        """Give this run an overlay that shows memory as `source` sees it.

        With a `position`, what the source's journal has changed after that is undone. `origin` is the journal of the
        run whose later writes to the shared values must stay hidden.
        """
        self._journal.apply(transitions.memory_overlay_started, origin.state.id)
        scope = self._scope
        if not origin.state.memory.scope and origin.state.progress.status is not Status.COMPLETED:
            origin.apply(transitions.memory_overlaid, scope)
            origin.link(self._journal)
        if source._scope:
            for rest, value in self._tables.under("memory", _scope_prefix(source._scope)).items():
                self._put_row(_scope_prefix(scope) + rest, value)
        for at, change in reversed(source._owner.ledger.memory_changes):
            if position is not None and at > position:
                self._put_row(_key(scope, change.namespace, change.key), source._owner.value(at))

    def _put_row(self, key: bytes, value: bytes | None) -> None:
        self._tables.put("memory", key, value, self._journal.family)

    @property
    def _scope(self) -> int:
        return self._journal.state.memory.scope

    @property
    def _scopes(self) -> list[int]:
        return sorted({_SHARED, self._scope})
