"""The idempotency keys of the signals that a run had before `continue_with`."""

from collections.abc import Iterable

from chidori_journal.model.values import digest
from chidori_journal.storage.codec import number_key
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.journal import RunJournal


class EarlierSignalKeys:
    """A set of keys in a key-value table, so that neither a signal nor a wake has to read the earlier journals."""

    def __init__(self, journal: RunJournal, tables: KeyValueTables) -> None:
        self._journal = journal
        self._tables = tables

    def __contains__(self, key: str) -> bool:
        has_continued = self._journal.state.inputs.journal_start > 1
        return bool(key) and has_continued and self._tables.get("signal_keys", self._row(key)) is not None

    def add(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._tables.put("signal_keys", self._row(key), b"1", self._journal.family)

    def _row(self, key: str) -> bytes:
        return number_key(self._journal.state.number) + bytes.fromhex(digest(key.encode()))
