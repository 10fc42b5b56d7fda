"""Labels: the `key=value` pairs by which users find, steer and erase runs."""

import re
from collections.abc import Mapping

from chidori_journal.errors import Invalid

MAX_LABELS = 32
MAX_KEY_CHARACTERS = 63
MAX_VALUE_CHARACTERS = 256

_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]*")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check(labels: Mapping[str, str]) -> None:
    """Raise `Invalid` unless a run may have all of these labels."""
    if len(labels) > MAX_LABELS:
        raise Invalid(f"a run has {MAX_LABELS} labels at most, and this would make {len(labels):,}")
    for key, value in labels.items():
        if len(key) > MAX_KEY_CHARACTERS or not _KEY.fullmatch(key):
            raise Invalid(
                f"{key[:100]!r} cannot be a label's key; use 1 to {MAX_KEY_CHARACTERS} ASCII letters, digits, "
                "'.', '_', '-' and '/', starting with a letter or digit"
            )
        if not 0 < len(value) <= MAX_VALUE_CHARACTERS or _CONTROL_CHARACTER.search(value):
            raise Invalid(
                f"the value of the label {key} must have 1 to {MAX_VALUE_CHARACTERS} characters, "
                "and no control character"
            )


def changed(labels: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """Return the labels after these changes, sorted by key. The value None removes a label."""
    return {key: value for key, value in sorted({**labels, **changes}.items()) if value is not None}


def includes(labels: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels.items()
