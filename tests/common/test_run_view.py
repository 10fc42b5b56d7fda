"""The rules of search, diffs and comparison, which need no daemon."""

import json

import pytest

from chidori_common.views.run_view import calls, comparison, diffs, search
from chidori_common.views.run_view.conversations import Conversations
from chidori_proto.v1.history_pb2 import FileChange, Record

PROMPT = Record(
    seq=1,
    function="prompt",
    state="completed",
    key="customer-7",
    model="openai:the-model",
    args=json.dumps(
        {
            "system": "Never mention otters.",
            "messages": [{"role": "user", "content": "x" * 300_000 + " the very end"}],
            "tools": [{"name": "t", "description": 'say "héllo" to C:\\temp\\new'}],
        }
    ).encode(),
    result=b'{"content": [{"type": "text", "text": "a+b (c)"}], "stop_reason": "end_turn"}',
)


@pytest.mark.parametrize(
    ("wanted", "field"),
    [
        ("OTTERS", "system prompt"),
        ("customer-7", "key"),
        ("the-model", "model"),
        ('say "héllo"', "arguments"),
        ("C:\\temp\\new", "arguments"),
        ("description", "arguments"),
        ("the very end", "user"),
        ("a+b (c)", "assistant"),
        ("a.b", None),
    ],
)
def test_search_covers_every_part_of_a_call(wanted, field):
    conversations = Conversations()
    conversations.add(PROMPT)
    match = search.first_match(1, search.fields_of_call(calls.detail(PROMPT, conversations.turn(1))), wanted)
    assert (match and (match["field"], match["text"].lower())) == (field and (field, wanted.lower()))


def diff_of(old, new, **after):
    sides = {
        side: {"path": "f", "id": content.hex() or "empty", "size": len(content), "mode": 0o644}
        for side, content in (("before", old), ("after", new))
        if content is not None
    }
    contents = {(each or b"").hex() or "empty": each for each in (old, new) if each is not None}
    if after:
        sides["after"] |= after
    return diffs.of_file(FileChange(**sides), contents)


def test_a_diff_has_hunks_and_counts():
    found = diff_of(b"a\n--b\n", b"a\n++c\nd")
    assert found["diff"] == "@@ -1,2 +1,3 @@\n a\n---b\n+++c\n+d\n\\ No newline at end of file\n"
    assert (found["kind"], found["added_lines"], found["removed_lines"]) == ("changed", 2, 1)
    assert diff_of(b"a\n", None)["kind"] == "removed"


def test_a_file_without_a_diff_says_why():
    assert diff_of(None, b"\x89PNG\0")["note"] == "A binary file, 5 bytes."
    assert diff_of(b"a", b"b", size=2**21)["note"] == "Too large to compare, 1 byte → 2,097,152 bytes."
    assert diff_of(b"a", b"a", mode=0o755)["note"] == "Its mode changed from 644 to 755."
    assert diff_of(None, b"")["note"] == "An empty file."


def digests(*steps):
    records = (
        Record(seq=seq, function="step", label=name, state="completed", args=args, result=result)
        for seq, (name, args, result) in enumerate(steps, 1)
    )
    return [comparison.digest(record, "r") for record in records]


def test_calls_are_aligned_around_one_that_only_one_run_made():
    left = digests(("a", b'{"x":1,"y":2}', b"1"), ("b", b"2", b"1"), ("c", b"3", b"1"), ("gone", b"4", b"1"))
    right = digests(("a", b'{"y":2,"x":1}', b"1"), ("new", b"5", b"1"), ("b", b"6", b"1"), ("c", b"3", b"2"))
    assert [tuple(pair.values()) for pair in comparison.align(left, right)] == [
        (1, 1, "same"),
        (None, 2, "only_right"),
        (2, 3, "args_differ"),
        (3, 4, "result_differs"),
        (4, None, "only_left"),
    ]
