"""Values that outlive runs. A branch or a fork sees them through an overlay, and writes only to that."""

from typing import TYPE_CHECKING

from chidori_journal.model.entries import MemoryChanged
from chidori_journal.model.lifecycle import Status

if TYPE_CHECKING:
    from chidorid.runs.run import Run

_SHARED = 0
_GONE = b""  # In an overlay: the key is deleted, whatever lies beneath.


def scope_prefix(scope: int) -> bytes:
    return scope.to_bytes(8)


def _key(scope: int, namespace: str, key: str) -> bytes:
    return scope_prefix(scope) + f"{namespace}\0{key}".encode()


class Memory:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._key_values = run.engine.key_values

    def get(self, namespace: str, key: str) -> bytes | None:
        found = (self._key_values.get("memory", _key(scope, namespace, key)) for scope in reversed(self._scopes))
        return next((value for value in found if value is not None), None) or None

    def keys(self, namespace: str, prefix: str = "") -> list[str]:
        found: dict[bytes, bytes] = {}
        for scope in self._scopes:
            found |= self._key_values.under("memory", _key(scope, namespace, prefix))
        return sorted(prefix + rest.decode() for rest, value in found.items() if value != _GONE)

    def put(self, namespace: str, key: str, value: bytes | None) -> None:
        scope = self._run.state.memory_scope
        owner, before = self._run.family.owner, self.get(namespace, key) or _GONE
        owner.journal.append(MemoryChanged(namespace, key), before)
        for overlay in owner.state.overlays:
            if self._key_values.get("memory", _key(overlay, namespace, key)) is None:
                self._put_row(_key(overlay, namespace, key), before)
        self._put_row(_key(scope, namespace, key), _GONE if value is None and scope else value)

    def start_overlay(self, source: "Run", position: int | None = None) -> None:
        """On memory as that run sees it; with a position of its journal, without what it has changed since."""
        scope = self._run.state.memory_scope = self._run.state.number
        origin = self._run.engine.get(source.family.owner.state.memory_origin) or source.family.owner
        self._run.state.memory_origin = origin.id
        if not origin.state.memory_scope and origin.state.status is not Status.COMPLETED:
            origin.state.overlays += (scope,)
            origin.journal.save_state()
            origin.journal.link(self._run.journal)
        if source.state.memory_scope:
            for rest, value in self._key_values.under("memory", scope_prefix(source.state.memory_scope)).items():
                self._put_row(scope_prefix(scope) + rest, value)
        journal = source.family.owner.journal
        for at, change in reversed(journal.ledger.memory_changes):
            if position is not None and at > position:
                self._put_row(_key(scope, change.namespace, change.key), journal.value(at))

    def _put_row(self, key: bytes, value: bytes | None) -> None:
        self._key_values.put("memory", key, value, self._run.journal.family)

    @property
    def _scopes(self) -> list[int]:
        return sorted({_SHARED, self._run.state.memory_scope})
