"""Small runs for tests that write to a store directly."""

import orjson

from chidori_journal.model.entries import SetAside
from chidori_journal.model.values import digest
from chidori_journal.storage.operations import Snapshot, Write
from chidori_journal.storage.state_codec import decode_state

INPUT = b"null"
ENTRY = SetAside(seqs=())  # an entry that is valid anywhere in a journal


def state(number, run_id, *, epoch=0, finished=False, parent=0, **fields):
    """Build a run's state from its stored form, which does not change between releases."""
    stored = {"id": run_id, "number": number, "agent": "agent", "seed": "seed", "input": digest(INPUT)}
    stored |= {"created_at_ms": 0, "updated_at_ms": 0, "epoch": epoch, "status": "completed" if finished else "pending"}
    if parent:
        stored["parent"] = {"kind": "agent", "run_id": "parent", "run_number": parent, "seq": 1}
    return decode_state(orjson.dumps(stored | fields))


def snapshot(number, run_id, **options):
    return Snapshot.of(state(number, run_id, **options))


def create(number, run_id, *values, **options):
    """Return a run's first write, with one entry for each of the values."""
    return Write(number, 1, 0, [(ENTRY, value) for value in values], [INPUT], snapshot(number, run_id, **options))
