"""Values and errors come back the same, live and on replay, or are refused with their path."""

import json
import math
import sys
import traceback
import uuid
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chidori_client import InvalidValue, RecordedError, chidori
from chidori_client._codec import values as sdk_values
from chidori_journal.errors import Invalid
from chidori_journal.model import values as journal_values

LIMITS = journal_values.Limits()

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.sampled_from(["$bytes", "$$bytes"]), inner),
    max_leaves=10,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(VALUES)
def test_any_value_survives_encoding_and_is_accepted_unchanged(value):
    data = sdk_values.encode(value, "value")
    assert repr(sdk_values.decode(data)) == repr(value)
    assert journal_values.repair(data) == data
    assert journal_values.equal(data, json.dumps(journal_values.parse(data, "value", LIMITS), sort_keys=True).encode())


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b'{"a": [1, 18446744073709551616]}', r"v\.a\[1\] is not"),
        (b'{"a b": -9223372036854775809}', r'v\["a b"\] is not'),
        (b'{"a": NaN}', r"v\.a is not"),
        (b"[1e999]", r"v\[0\] is not"),
        (b"[" * 201 + b"]" * 201, "limits.nesting"),
        (b"[" * 100_000, "not valid JSON"),
        (b'"\xff"', "not valid JSON"),
    ],
    ids=range(7),
)
def test_the_daemon_refuses_what_it_could_not_give_back(data, complaint):
    with pytest.raises(Invalid, match=complaint):
        journal_values.parse(data, "v", LIMITS)


def test_half_a_surrogate_pair_becomes_the_replacement_character():
    repaired = journal_values.repair(rb'["\ud83d", "\uD83D\uDE00", "\\ud83d", "\ude00\ud83d"]')
    assert json.loads(repaired) == ["\ufffd", "😀", "\\ud83d", "\ufffd\ufffd"]
    assert sdk_values.decode(sdk_values.encode(["\ud83d", "😀"], "v")) == ["\ufffd", "😀"]


def both_ways(attached, function):
    """What the agent gets from a step, live and on replay."""
    got = []

    async def main():
        try:
            got.append(await chidori.step("produce", function))
        except Exception as error:
            got.append(error)

    attached.run(main)
    attached.replay(main)
    return got


def test_numbers_and_bytes_are_exact(attached):
    value = {"z": [2**53 + 1, 2**64 - 1, 1, 1.0, -0.0], "a": {"nested": bytes(range(256))}, "$bytes": 1}
    assert list(map(repr, both_ways(attached, lambda: value))) == [repr(value)] * 2
    assert (
        "[9007199254740993,18446744073709551615,1,1.0,-0.0]" in attached.box.ctl("trace", attached.id, "--json").stdout
    )


@pytest.mark.parametrize("bad", [math.nan, math.inf, 2**64, object(), {1: 2}])
def test_what_json_cannot_hold_is_refused_with_its_path(attached, bad):
    live, replayed = both_ways(attached, lambda: {"items": [0, bad]})
    assert type(live) is type(replayed) is InvalidValue
    assert str(live) == str(replayed) and "result.items[1]" in str(live)


def test_live_code_gets_the_recorded_value_and_not_the_original(attached):
    assert both_ways(attached, lambda: (1, uuid.UUID(int=0))) == [[1, str(uuid.UUID(int=0))]] * 2


class Money(pydantic.BaseModel):
    amount: Decimal
    receipt: bytes = pydantic.Field(alias="Receipt")


@dataclass
class Order:
    placed: datetime
    total: Money
    tags: frozenset[str]


ORDER = Order(
    datetime(2026, 3, 29, 3, 30, tzinfo=ZoneInfo("Europe/Paris")),
    Money(amount=Decimal("1.10"), Receipt=b"\xff"),
    frozenset("abc"),
)


def test_a_return_annotation_rebuilds_the_type(attached):
    def orders() -> "list[Order]":
        return [ORDER]

    live, replayed = both_ways(attached, orders)
    assert live == replayed == [ORDER]
    assert replayed[0].placed.utcoffset() == ORDER.placed.utcoffset()


def test_the_input_and_output_of_a_run_are_rebuilt_too(attached):
    async def main(order: Order) -> Money:
        return order.total

    assert attached.run(main, ORDER) == attached.run(main, ORDER) == ORDER.total


def test_a_class_that_is_gone_or_changed_is_a_named_error(attached, monkeypatch):
    def order() -> "Order":
        return ORDER

    async def main():
        await chidori.step("order", order)
        await chidori.input("Go?")

    async def catches():
        try:
            await chidori.step("order", order)
        except InvalidValue as error:
            seen.append(str(error))
        await chidori.input("Go?")

    seen = []
    attached.run_until_paused(main)
    monkeypatch.setattr(sys.modules[__name__], "Order", Money)
    attached.run_until_paused(catches)
    monkeypatch.delattr(sys.modules[__name__], "Order")
    with pytest.raises(Exception, match="name 'Order' is not defined"):
        attached.run(main)
    assert "does not fit Money" in seen[0]


class Declined(Exception):
    def __init__(self, code, *, socket):
        super().__init__(f"declined with {code}")
        self.code, self.socket = code, socket


class Opaque(Exception):
    def __init__(self, handle):
        self._handle = handle

    def __str__(self):
        return f"opaque {type(self._handle).__name__}"


def local_error():
    class Local(ValueError):
        pass

    return Local("local")


@pytest.mark.parametrize(
    "error",
    [
        KeyError("missing"),
        FileNotFoundError(2, "No such file or directory", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        json.JSONDecodeError("Expecting value", "x", 0),
        Declined(402, socket=object()),
        Opaque(object()),
        local_error(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_comes_back_with_its_class_and_its_text(attached, error):
    def fail():
        raise error

    for got in both_ways(attached, fail):
        assert got is not error and isinstance(got, type(error)) and str(got) == str(error)
        assert getattr(got, "code", None) == getattr(error, "code", None)
        assert getattr(got, "errno", None) == getattr(error, "errno", None)
        assert "raise error" in "".join(traceback.format_exception(got))


def test_an_error_whose_class_was_renamed_names_it(attached, monkeypatch):
    def fail():
        raise Declined(402, socket=None)

    async def main():
        await chidori.step("pay", fail)

    with pytest.raises(Declined):
        attached.run(main)
    monkeypatch.delattr(sys.modules[__name__], "Declined")
    with pytest.raises(RecordedError, match="declined with 402") as caught:
        attached.replay(main)
    assert caught.value.type.endswith(":Declined")


def test_a_20_mb_result_replays_and_one_over_the_limit_fails_once(attached):
    runs, big = [], "".join(uuid.uuid4().hex for _ in range(1000)) * 650

    @chidori.tool
    def fetch(copies):
        runs.append(copies)
        return big * copies

    async def main():
        assert await fetch(1) == big
        with pytest.raises(InvalidValue, match=r"over the limit of 67,108,864 \(limits.value_bytes\)"):
            await fetch(4)

    attached.run(main)
    attached.replay(main)
    assert runs == [1, 4]


def test_the_clock_ids_and_random_numbers_repeat_on_replay(attached):
    async def main():
        inner = [await chidori.step("draw", lambda: chidori.random.random()) for _ in range(2)]
        return [await chidori.now(), await chidori.uuid(), chidori.random.random(), *inner]

    recorded = attached.run(main)
    assert attached.replay(main) == recorded
    assert len(set(recorded[2:])) == 3


@dataclass
class Approved:
    note: str


@dataclass
class Refused:
    note: str


@dataclass
class Doubled:
    cents: int

    def __post_init__(self):
        self.cents *= 2


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@pytest.mark.parametrize(
    ("annotation", "result"),
    [(Approved | Refused, Refused("no")), (list[Doubled], [Doubled(1)]), (Login, Login(password="hunter2"))],
    ids=["union", "post_init", "secret"],
)
def test_a_result_that_would_come_back_changed_is_refused(attached, annotation, result):
    def produce():
        return result

    produce.__annotations__["return"] = annotation
    for got in both_ways(attached, produce):
        assert type(got) is InvalidValue and "would not come back" in str(got)
