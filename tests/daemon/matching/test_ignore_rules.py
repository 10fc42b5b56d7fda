"""Ignore rules: what each covers, which are refused, and which one a divergence suggests."""

import json
import time
import tomllib

import pytest

from chidori_common import capture
from chidori_journal.errors import Invalid
from chidorid.matching import patterns, suggestions
from chidorid.matching.ignore import IgnoreRules, parse_rules
from chidorid.sessions.turns.rules import rules_for

STAMP = {"pattern": r"\d\d:\d\d"}


def rules(*tables):
    return IgnoreRules(parse_rules(json.dumps(tables)))


def is_same(mask, recorded, issued):
    old, new = mask.reconciled(recorded, issued)
    assert (old == new) == (mask.apply(recorded) == mask.apply(issued))
    return old == new


@pytest.mark.parametrize(
    ("recorded", "issued", "may_differ"),
    [
        ("3 passed in 0.12s", "3 failed in 0.12s", False),
        ("3 passed in 0.12s", "4 passed in 0.12s", False),
        ("3 passed in 0.12s", "3 passed in 61.50s (0:01:01)", True),
        ("3 passed, 1 skipped in 0.12s", "3 passed, 1 skipped in 0.31s", True),
        ("Ran 2 tests in 0.001s", "Ran 2 tests in 0.014s", True),
    ],
)
def test_the_built_in_rules_ignore_how_long_tests_took_and_not_how_they_ended(recorded, issued, may_differ):
    assert is_same(rules_for(None).model_requests, recorded, issued) == may_differ


def test_a_pattern_alone_covers_requests_output_and_files():
    stamp = rules(STAMP)
    for mask in (stamp.model_requests, stamp.other_requests, stamp.output):
        assert is_same(mask, {"a": ["at 12:00 é"]}, {"a": ["at 13:59 é"]})
        assert not is_same(mask, "at 12:00 ok", "at 13:59 no") and not is_same(mask, "at 12:00", "at ")
    assert stamp.same_file("a/log", b"\xff 12:00\n", b"\xff 13:59\n")
    assert not stamp.same_file("a/log", b"12:00\n", b"13:59\n13:59\n")


def test_in_and_path_narrow_a_pattern():
    narrow = rules(STAMP | {"in": "files", "path": "*.log"}, STAMP | {"path": "body.system"})
    assert [narrow.same_file(path, b"12:00", b"12:01") for path in ("a/b.log", "a/b.txt")] == [True, False]
    assert is_same(narrow.model_requests, {"body": {"system": ["12:00"]}}, {"body": {"system": ["12:01"]}})
    assert not is_same(narrow.model_requests, {"body": {"input": "12:00"}}, {"body": {"input": "12:01"}})
    assert not is_same(narrow.output, "12:00", "12:01")


@pytest.mark.parametrize(
    ("path", "covers"),
    [
        ("body.a[*].x-y", True),
        ('args.body.a[1]["x-y"]', True),
        ("body.**.x*", True),
        ("body.a", True),
        ("body.a[0].x-y", False),
        ("body.x-y", False),
    ],
)
def test_a_path_covers_a_member_that_differs_or_is_missing(path, covers):
    mask = rules({"path": path}).model_requests
    for other in ({"x-y": 2}, {}):
        assert is_same(mask, {"body": {"a": [0, {"x-y": 1}]}}, {"body": {"a": [0, other]}}) == covers


@pytest.mark.parametrize(
    ("glob", "covered"),
    [("*.log", [1, 1, 0, 0]), ("/a.log", [1, 0, 0, 0]), ("out/", [0, 1, 1, 1]), ("out/**/c", [0, 0, 1, 0])],
)
def test_a_files_path_is_a_glob_as_in_git(glob, covered):
    files = rules({"in": "files", "path": glob})
    assert [files.ignores_file(path) for path in ("a.log", "out/b.log", "out/x/c", "src/out/d")] == covered


def test_shipped_rules_leave_other_http_requests_alone():
    shipped = IgnoreRules(shipped=parse_rules('[{"path": "body.user"}]'))
    assert not is_same(shipped.other_requests, {"body": {"user": "ann"}}, {"body": {"user": "bob"}})


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({}, "give a pattern, a path or both"),
        ({"pattern": "(?=a)"}, "no lookaround"),
        ({"pattern": r"\pL{900}"}, "too large"),
        ({"path": "out.log"}, 'in = "requests", "output" or "files"'),
        ({"in": "output", "path": "a[x"}, "cannot read the path"),
        ({"in": "stdout", "pattern": "a"}, "'output' or 'files'"),
        ({"patern": "a"}, "patern: unknown key"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(table, problem):
    with pytest.raises(Invalid) as refused:
        rules(STAMP, table)
    assert str(refused.value).startswith("replay.ignore[1]") and problem in str(refused.value)


def test_a_pattern_cannot_hang_a_comparison_or_loosen_it_by_being_slow(monkeypatch):
    monkeypatch.setattr(patterns, "_BUDGET_S", 0.05)
    text, started = b"a" * 300_000, time.process_time()
    assert not rules({"pattern": "(a+)+b"}).same_file("f", text, text + b"a")
    slow = rules({"pattern": "a.*b|a"})  # Each match is one letter, and the search for it reads all the rest.
    assert not slow.same_file("f", text, text + b"a") and slow.too_slow == ["a.*b|a"]
    assert not rules(*({"pattern": f"a|{n}"} for n in range(20))).same_file("f", text, text + b"a")
    assert time.process_time() - started < 3


def test_matches_are_found_all_through_a_long_text():
    old, new = (b"".join(b"line %d at %b\n" % (n, stamp) for n in range(12_000)) for stamp in (b"12:00", b"13:59"))
    assert rules(STAMP).same_file("f", old, new)


@pytest.mark.parametrize(
    ("recorded", "issued", "another"),
    [
        ("Tue Dec 29 16:02:24 UTC 2026", "Tue Dec 29 16:02:31 UTC 2026", "Fri Jan  1 09:00:00 UTC 2027"),
        ("2026-12-29T16:02:24.17Z", "2026-12-29T16:03:01.5Z", "2027-01-01T00:00:00.000Z"),
        ("Duration 0.0012345 seconds", "Duration 0.0023 seconds", "Duration 11.5 seconds"),
        ("chunk 3fa9c1", "chunk 990211", "chunk abcdef"),
        ("(call_Ab3xY9kQ2)", "(call_7hGtR4mWz)", "(call_AAAAbbbb1)"),
        (
            "123e4567-e89b-12d3-a456-426614174000",
            "923e4567-0000-12d3-a456-426614174abc",
            "0" * 8 + "-0000" * 4 + "0" * 8,
        ),
    ],
)
def test_the_suggested_pattern_covers_the_next_run_too_and_no_other_number(recorded, issued, another):
    old, new, later = (f"3 tests ran\nat {each} by me" for each in (recorded, issued, another))
    advice = suggestions.for_value("output", "output", old, new)
    suggested = rules(*tomllib.loads(advice.partition("\n")[2])["replay"]["ignore"])
    assert is_same(suggested.output, old, new) and is_same(suggested.output, old, later)
    assert not is_same(suggested.output, old, old.replace("3 tests", "4 tests"))


@pytest.mark.parametrize("line", ["{}", "{} ms", "[{}] started", "  7\t{}"])
def test_a_number_with_no_word_before_it_gets_no_pattern_for_every_number(line):
    old, new = (f"we ran 3 tests\n{line.format(number)}\n" for number in (823, 16))
    advice = suggestions.for_value("output", "output", old, new)
    suggested = rules(*tomllib.loads(advice.partition("\n")[2])["replay"]["ignore"])
    assert is_same(suggested.output, old, new)
    assert not is_same(suggested.output, old, old.replace("3 tests", "4 tests"))


def test_a_path_is_suggested_for_any_other_difference():
    old, new = ({"body": {"a-b": [word]}} for word in ("one", "two"))
    advice = suggestions.for_value("requests", 'args.body["a-b"][0]', old, new)
    advice += "\n" + suggestions.for_file("out/[x].txt", b"one", b"two").partition("\n")[2]
    suggested = rules(*tomllib.loads(advice.partition("\n")[2])["replay"]["ignore"])
    assert is_same(suggested.model_requests, old, new) and suggested.ignores_file("out/[x].txt")


@pytest.mark.parametrize(("name", "prefix"), [("chidori.toml", ""), ("pyproject.toml", "tool.chidori.")])
def test_a_project_gives_its_rules_in_either_file(tmp_path, name, prefix):
    (tmp_path / name).write_text(f"[[{prefix}replay.ignore]]\npattern = 'a'")
    assert json.loads(capture.ignore_rules_around(tmp_path)) == [{"pattern": "a"}]
    (tmp_path / name).write_text(f"[{prefix}replay.ignore]\npattern = 'a'")
    with pytest.raises(capture.BadSource, match=r"\[\[replay.ignore\]\]"):
        capture.ignore_rules_around(tmp_path)
