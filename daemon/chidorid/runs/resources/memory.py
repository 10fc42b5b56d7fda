"""Values that outlive runs.

All runs share one set of values. A branch or a fork sees them through an overlay, and writes only to that. When the run
that it came from changes a shared value, the old value is copied into the overlay, so the change stays hidden.

The table `memory_labels` has a row for each shared value, under the same key, with the labels of the run that wrote it.
"""

from collections.abc import Collection, Mapping

from chidori_journal.model import transitions
from chidori_journal.model.entries import MemoryChanged
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.memory_labels import MemoryLabels
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.journal import RunJournal

_SHARED = 0
_DELETED = b""  # In an overlay, this hides whatever shared value the key has.


def _scope_prefix(scope: int) -> bytes:
    return scope.to_bytes(8)


def _key(scope: int, namespace: str, key: str) -> bytes:
    return _scope_prefix(scope) + f"{namespace}\0{key}".encode()


def name_of(row_key: bytes) -> tuple[str, str]:
    """Return the namespace and the key that a row stands for."""
    namespace, _, key = row_key[len(_scope_prefix(_SHARED)) :].decode().partition("\0")
    return namespace, key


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

    def put(self, namespace: str, key: str, value: bytes | None, *, is_update: bool = False) -> None:
        """Set a key, or delete it if `value` is None. `is_update` says that the value was computed from the old one."""
        scope, before = self._scope, self.get(namespace, key) or _DELETED
        self._owner.append(MemoryChanged(namespace, key), before)
        for overlay in self._owner.state.memory.overlays:
            if self._tables.get("memory", _key(overlay, namespace, key)) is None:
                self._put_row(_key(overlay, namespace, key), before)
        self._put_row(_key(scope, namespace, key), _DELETED if value is None and scope else value)
        if scope == _SHARED:
            self._label_value(_key(scope, namespace, key), is_deleted=value is None, is_update=is_update)

    def label_earlier_writes(self, writers: Collection[int], labels: Mapping[str, str]) -> None:
        """Give new labels to the shared values that these runs of this one's family were the last to write."""
        if self._scope != _SHARED:
            return
        changes = (change for ledger in self._owner.ledgers() for _, change in ledger.memory_changes)
        for key in {_key(_SHARED, change.namespace, change.key) for change in changes}:
            stored = self._tables.get("memory_labels", key)
            if stored and (known := MemoryLabels.decode(stored)).writer in writers:
                self._tables.put("memory_labels", key, known.with_late_labels(labels).encode(), self._journal.family)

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
        if position is None:
            return
        ledgers = source._owner.ledgers(after_seq=source._owner.ledger_at(position).last_seq - 1)
        for at, change in reversed([found for ledger in ledgers for found in ledger.memory_changes]):
            if at > position:
                self._put_row(_key(scope, change.namespace, change.key), source._owner.value(at))

    def _label_value(self, key: bytes, *, is_deleted: bool, is_update: bool) -> None:
        state, stored = self._journal.state, self._tables.get("memory_labels", key)
        # The top-level run may have been labelled after it started this one.
        labels = self._owner.state.identity.labels | state.identity.labels
        if is_deleted:
            row = None
        elif is_update and stored:
            row = MemoryLabels.decode(stored).updated_by(state.number, labels).encode()
        else:
            row = MemoryLabels(state.number, labels).encode()
        if row != stored:
            self._tables.put("memory_labels", key, row, self._journal.family)

    def _put_row(self, key: bytes, value: bytes | None) -> None:
        self._tables.put("memory", key, value, self._journal.family)

    @property
    def _scope(self) -> int:
        return self._journal.state.memory.scope

    @property
    def _scopes(self) -> list[int]:
        return sorted({_SHARED, self._scope})
