"""The bytes of entries, which every later release must still read."""

import pytest

from chidori_journal.model.entries import Begin, End
from chidori_journal.storage import codec


@pytest.mark.parametrize(
    ("entry", "tag", "fields"),
    [
        (
            Begin(1, "prompt", "d", 5, 1, 2, optional=True),
            0,
            b'{"seq":1,"function":"prompt","digest":"d","at_ms":5,"epoch":1,"number":2,"loose":true}',
        ),
        (End(1, 5, soft_failure=True), 1, b'{"seq":1,"at_ms":5,"disappoints":true}'),
    ],
)
def test_a_renamed_field_keeps_its_stored_name(entry, tag, fields):
    stored = bytes([tag, 0]) + len(fields).to_bytes(4) + fields + b"value"
    assert codec.encode_entry(entry, b"value", codec.Form.INLINE) == stored
    assert codec.decode_entry(stored) == entry
