"""Run ids that the daemon generates. Only these may be shortened: `ticket-1` must never stand for `ticket-12`."""

import secrets

from chidori_journal.errors import Invalid
from chidori_journal.storage.store import Store

_ID_CHARACTERS = 12
_SHORTEST_PREFIX = 4
_LISTED = 3


def generate() -> str:
    return secrets.token_hex(_ID_CHARACTERS // 2)


def complete(store: Store, prefix: str) -> str:
    """Return the one generated id that starts with `prefix`, or `prefix` itself if there is none."""
    if not _SHORTEST_PREFIX <= len(prefix) < _ID_CHARACTERS:
        return prefix
    states = (store.run(each) for each in list(store.run_ids(prefix)) if len(each) == _ID_CHARACTERS)
    found = [state.id for state in states if state and state.has_generated_id]
    if len(found) > 1:
        more = ", …" if len(found) > _LISTED else ""
        raise Invalid(f"{prefix!r} could be {', '.join(found[:_LISTED])}{more}; give more of the id")
    return found[0] if found else prefix
