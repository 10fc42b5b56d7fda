"""The rules for run ids. Only a generated id may be shortened: `ticket-1` must never stand for `ticket-12`."""

import re
import secrets

from chidori_journal.errors import Invalid
from chidori_journal.storage.store import Store

MAX_ID_CHARACTERS = 128
MAX_STORED_ID_BYTES = 511  # A child's id is longer than a user may choose, and must still fit in a key of the store.
CHILD_SUFFIX = re.compile(r"-op\d+-(branch|agent|actor)\b")  # This follows the parent's id in a child's.

_CHOSEN_ID = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_ID_CHARACTERS - 1}}}")
_GENERATED_CHARACTERS = 12
_SHORTEST_PREFIX = 4
_LISTED = 3


def generate() -> str:
    return secrets.token_hex(_GENERATED_CHARACTERS // 2)


def check(run_id: str) -> None:
    """Raise `Invalid` unless a user may choose this id."""
    if not _CHOSEN_ID.fullmatch(run_id):
        raise Invalid(
            f"a run id has up to {MAX_ID_CHARACTERS} letters, digits, '.', '_' and '-', "
            "and starts with a letter or digit"
        )
    if reserved := CHILD_SUFFIX.search(run_id):
        raise Invalid(f"{reserved[0]!r} in an id is kept for the children of runs; choose another id")


def complete(store: Store, prefix: str) -> str:
    """Return the one generated id that starts with `prefix`, or `prefix` itself if there is none."""
    if not _SHORTEST_PREFIX <= len(prefix) < _GENERATED_CHARACTERS:
        return prefix
    states = (store.run(each) for each in list(store.run_ids(prefix)) if len(each) == _GENERATED_CHARACTERS)
    found = [state.id for state in states if state and state.identity.has_generated_id]
    if len(found) > 1:
        more = ", …" if len(found) > _LISTED else ""
        raise Invalid(f"{prefix!r} could be {', '.join(found[:_LISTED])}{more}; give more of the id")
    return found[0] if found else prefix
