"""`memory` in a backtest. The run writes to an overlay, which shows what the recorded run saw where that is known."""

from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

import orjson

from chidori_journal.replay.ledger import Phase
from chidorid.runs.backtesting.index import Recorded
from chidorid.runs.run import Run

_WRITES = ("memory.set", "memory.compare_and_set", "memory.delete", "memory.clear")


def undo_writes(run: Run, source: Run) -> None:
    """Give the keys that the recorded run changed the values that they had before it did."""
    first: dict[tuple[str, str], int] = {}
    for ledger in source.journal.ledgers():
        for position, change in ledger.memory_changes:
            first.setdefault((change.namespace, change.key), position)
    for (namespace, key), position in first.items():
        run.memory.put(namespace, key, source.journal.value(position) or None)


def apply(run: Run, taken: Recorded) -> None:
    """Put into the overlay what a call that has taken its record has read or written."""
    if taken.record.phase is not Phase.SUCCEEDED:
        return
    (namespace, key), result = _place(taken.args), orjson.loads(taken.result or b"null")
    match taken.function:
        case "memory.set" | "memory.compare_and_set" if result is not False:
            run.memory.put(namespace, key, orjson.dumps(orjson.loads(taken.args).get("value")))
        case "memory.get":
            run.memory.put(namespace, key, None if result is None else taken.result)
        case "memory.get_versioned":
            run.memory.put(namespace, key, orjson.dumps(result["value"]) if result["version"] else None)
        case "memory.delete":
            run.memory.put(namespace, key, None)
        case "memory.clear":
            for each in run.memory.keys(namespace):
                run.memory.put(namespace, each, None)


class Writes:
    """Tells whether the new run has so far made just the writes that the recorded one had."""

    def __init__(self, recorded: Iterable[Recorded]) -> None:
        self._recorded: dict[str, list[tuple[str, Recorded]]] = defaultdict(list)  # by namespace, each with its key
        self._new: dict[str, set[str]] = defaultdict(set)
        for each in recorded:
            if each.function in _WRITES and each.has_outcome:
                namespace, key = _place(each.args)
                self._recorded[namespace].append((key, each))

    def note_live(self, function: str, args: bytes) -> None:
        if function in _WRITES:
            namespace, key = _place(args)
            self._new[namespace].add(key)

    def leave_valid(self, call: Recorded, taken: Container[Recorded]) -> bool:
        """Whether a recorded call on memory would still have its result."""
        namespace, key = _place(call.args)
        left_out = {written for written, each in self._recorded[namespace] if each.seq < call.seq and each not in taken}
        differing = left_out | self._new[namespace]
        return not (differing & {key, ""} if key else differing)


def _place(args: bytes) -> tuple[str, str]:
    """Return a call's namespace and key. The key is empty if the call concerns the whole namespace."""
    fields: dict[str, Any] = orjson.loads(args or b"null") or {}
    return fields.get("namespace", "default"), fields.get("key", "")
