"""A result does not change in ways that `==` misses, and a step cannot change what it was given."""

import enum
import functools
import uuid
from collections import defaultdict, deque
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import pydantic
import pytest

from chidori_client import InvalidValue, chidori
from chidori_client._codec import annotations, values
from support.provider import calls_tool, says

BERLIN = ZoneInfo("Europe/Berlin")
MEETING = datetime(2026, 3, 28, 9, tzinfo=BERLIN)


class Patch(pydantic.BaseModel, extra="allow"):
    name: str | None = None
    email: str | None = None
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    due: datetime | None = None


def round_trip(result, annotation):
    data = annotations.encode_result(result, annotation, "result", values.DEFAULT_LIMITS)
    return annotations.rebuild_with_details(values.decode(data), annotation, "result")


def test_unset_fields_and_time_zones_are_kept_live_and_on_replay(attached):
    def plan() -> list[Patch]:
        return [Patch(name="new", due=MEETING, note=1)]

    async def main():
        (patch,) = await chidori.step("plan", plan)
        assert patch.model_dump(exclude_unset=True) == {"name": "new", "due": MEETING, "note": 1}
        return [str(patch.due + timedelta(days=1)), str(patch.id)]

    live = attached.run(main)
    assert live[0] == "2026-03-29 09:00:00+02:00" and attached.replay(main) == live


def test_an_attached_runs_input_keeps_its_unset_fields_and_matches_its_plain_json(attached):
    async def main(patch: Patch):
        return sorted(patch.model_fields_set)

    patch = Patch(name="new")
    assert attached.run(main, patch) == attached.run(main, patch) == attached.replay(main) == ["name"]
    attached.id += "-plain"
    assert attached.run(main, patch.model_dump()) == attached.run(main, patch)


class Size(enum.StrEnum):
    LARGE = "large"


class Slot(NamedTuple):
    start: datetime
    size: str


@dataclass(frozen=True, slots=True)
class Plan:
    slots: dict[str, Slot]
    days: frozenset[datetime]
    anything: Any


@pytest.mark.parametrize(
    ("annotation", "result"),
    [
        (datetime, datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=BERLIN)),
        (datetime, datetime(2026, 3, 29, 2, 30, tzinfo=BERLIN)),
        (datetime, datetime(2026, 10, 25, 2, 30, fold=1)),
        (datetime, datetime(2026, 1, 1, tzinfo=UTC)),
        (datetime, datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET"))),
        (time, time(9, tzinfo=BERLIN)),
        (Size | str, Size.LARGE),
        (Plan, Plan({"a": Slot(MEETING, Size.LARGE)}, frozenset([MEETING]), Size.LARGE)),
        (pydantic.RootModel[list[datetime]], pydantic.RootModel[list[datetime]]([MEETING])),
        (dict[str, datetime], {"$value": MEETING}),
        (Any, {"$python": [], "$value": 1}),
    ],
    ids=["fold", "gap", "naive", "utc", "named", "time", "union", "nested", "root", "typed key", "key"],
)
def test_a_result_prints_as_it_did(annotation, result):
    assert repr(round_trip(result, annotation)) == repr(result)


def test_a_providers_own_model_keeps_its_unset_fields():
    from openai.types.chat import ChatCompletionMessage

    message = ChatCompletionMessage.construct(role="assistant", content="Hello")
    assert round_trip(message, ChatCompletionMessage).to_dict() == {"role": "assistant", "content": "Hello"}


class Summer(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=2 if 3 < moment.month < 11 else 1)


class Cart(pydantic.BaseModel):
    _coupon: str = ""


@dataclass
class Draft:
    text: str


def with_attribute(value, name):
    setattr(value, name, "set later")
    return value


@pytest.mark.parametrize(
    ("annotation", "result", "complaint"),
    [
        (list[datetime], [MEETING.replace(tzinfo=Summer())], r"result\.0 has a time zone.*use zoneinfo"),
        (Cart, with_attribute(Cart(), "_coupon"), r"result\._coupon would not come back"),
        (Draft, with_attribute(Draft("a"), "score"), r"result\.score would not come back"),
        (defaultdict[str, int], defaultdict(lambda: 1, a=2), "would not come back"),
    ],
    ids=["zone", "private", "attribute", "factory"],
)
def test_what_cannot_be_kept_is_refused(annotation, result, complaint):
    with pytest.raises(InvalidValue, match=complaint):
        round_trip(result, annotation)


def test_a_step_or_tool_that_changes_what_it_was_given_fails_with_the_cure(attached):
    @chidori.tool
    def reword(draft):
        draft.text = "new"

    def fill_and_fail(rows):
        rows[0]["seen"] = True
        raise OSError("disk")

    async def main():
        for call, what in [
            (lambda: chidori.step("collect", [].append, "a"), "collect changed the list whose method it is"),
            (lambda: chidori.step("take", deque([object()]).clear), "the deque whose method it is"),
            (lambda: chidori.step("sort", list.sort, [2, 1]), "sort changed its argument 1"),
            (lambda: chidori.step("bound", functools.partial(dict.clear, {"a": 1})), "its bound argument 1"),
            (lambda: chidori.step("fill", fill_and_fail, [{}]), "fill changed its argument 1"),
            (lambda: reword(Draft("old")), "reword changed its argument draft"),
        ]:
            with pytest.raises(InvalidValue, match=f"{what}.*change a copy and return that"):
                await call()
        return [await chidori.step("get", {"a": 1}.get, "a"), await chidori.step("sorted", sorted, [2, 1])]

    assert attached.run(main) == attached.replay(main) == [1, [1, 2]]


def test_a_tool_may_change_the_arguments_that_a_model_gave_it(attached, provider):
    @chidori.tool
    def last(items):
        return items.pop()

    async def main():
        return await chidori.prompt("Which is last?", tools=[last], model="openai:test-model")

    provider.will(calls_tool("last", '{"items": ["a", "b"]}'), says("b"))
    assert attached.run(main) == attached.replay(main) == "b"
    assert attached.records()[1]["result"] == "b"


def test_an_excluded_field_that_was_given_its_default_stays_set():
    class Page(pydantic.BaseModel):
        raw: str | None = pydantic.Field(None, exclude=True)

    assert round_trip(Page(raw=None), Page).model_fields_set == {"raw"}
    assert round_trip(Page(), Page).model_fields_set == set()
    with pytest.raises(InvalidValue):
        round_trip(Page(raw="lost"), Page)
