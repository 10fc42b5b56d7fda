"""What a run is waiting for, as people see it. An approval shows everything that the person would be approving."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from chidori_journal.model.entries import Begin, Held
from chidori_journal.model.facts import Wait
from chidori_journal.model.state import DECISIONS, RunState
from chidori_journal.storage.store import Store
from chidori_proto.v1 import runs_pb2
from chidorid.children.effects.signals import WaitArgs
from chidorid.effects.agent_functions import FunctionArgs
from chidorid.effects.base import Effects
from chidorid.effects.question import Question
from chidorid.runs.calls.records import idempotency_key
from chidorid.runs.registry import RunRegistry

_LABEL_CHARACTERS = 200
_DETAILS_CHARACTERS = 64 * 1024
_KEPT_VIEWS = 256
_KEPT_BRIEF_VIEWS = 4096

_BEYOND_ASCII = re.compile(r"[^ -~]")
# Python calls these printable, but they are drawn as nothing or as a blank: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U0001d159\U000e0100-\U000e01ef]"
)


class _Waiter(NamedTuple):
    """All that the view of a wait takes from its run's state. None of it ever changes."""

    id: str
    number: int
    parent_id: str

    @staticmethod
    def of(state: RunState) -> "_Waiter":
        return _Waiter(state.id, state.number, _parent_id(state))


class WaitViews:
    """Describes the waits of runs. A call's arguments are shown with nothing invisible in them."""

    def __init__(self, registry: RunRegistry, store: Store, effects: Effects) -> None:
        self._registry = registry
        self._store = store
        self._effects = effects
        # Lists are polled, and a view may take reading large args or a whole journal. A wait's view never changes.
        self._cut_view = lru_cache(_KEPT_VIEWS)(self._cut)
        self._brief_view = lru_cache(_KEPT_BRIEF_VIEWS)(self._brief)

    def most_pressing(self, state: RunState) -> runs_pb2.Wait | None:
        """Return the run's first request for a decision, or else its first wait, with a short prompt and no details."""
        wait = min(state.waiting.waits, key=lambda wait: wait.kind not in DECISIONS, default=None)
        return self._brief_view(_Waiter.of(state), wait) if wait else None

    def of(self, state: RunState, *, with_children: bool, whole_details: bool) -> Iterator[runs_pb2.Wait]:
        """Yield the run's waits and then, `with_children`, those of the children that hold it up.

        Long details are cut off, unless `whole_details` is set.
        """
        for wait in state.waiting.waits:
            yield (self._view if whole_details else self._cut_view)(_Waiter.of(state), wait)
        if with_children and any(
            wait.kind in ("children", "signal") and wait.awaited == "person" for wait in state.waiting.waits
        ):
            for child in filter(None, map(self._store.run, self._store.child_ids(state.number))):
                if child.relations.parent and child.relations.parent.attempt == 1 and child.waiting.on_person:
                    # A paused branch counts as ended for its parent, unless it is paused by the budget.
                    waits = self.of(child, with_children=True, whole_details=whole_details)
                    yield from (
                        wait
                        for wait in waits
                        if wait.kind in ("budget", "pause") or child.relations.parent.kind != "branch"
                    )

    def _cut(self, run: _Waiter, wait: Wait) -> runs_pb2.Wait:
        view = self._view(run, wait)
        if len(details := view.details) > _DETAILS_CHARACTERS:
            rest = f"`chidorictl show {run.id}` has all {len(details):,} characters"
            view.details = f"{details[:_DETAILS_CHARACTERS]}\n(cut off here: {rest})"
        return _without_spare_memory(view)

    def _brief(self, run: _Waiter, wait: Wait) -> runs_pb2.Wait:
        view = self._view(run, wait, with_details=False)
        view.prompt = _shortened(view.prompt)
        view.ClearField("choices")
        view.ClearField("default_answer")
        return _without_spare_memory(view)

    def _view(self, run: _Waiter, wait: Wait, *, with_details: bool = True) -> runs_pb2.Wait:
        begin = self._store.entry(run.number, wait.begin_position)
        assert isinstance(begin, Begin)
        effect = self._effects[begin.function]
        given = self._store.value(run.number, wait.begin_position)
        args = effect.read(given)
        view = runs_pb2.Wait(
            seq=wait.seq,
            kind=wait.kind,
            occurrence=wait.occurrence,
            deadline_at_ms=wait.deadline_ms,
            since_at_ms=wait.since_ms,
            site=begin.site,
            target=visible(wait.target),
            run_id=run.id,
        )
        call = f"{begin.function} {_label(effect.label(args))}"
        if wait.reason:
            view.prompt = f"{call}: {visible(wait.reason) if wait.kind == 'timer' else wait.reason}"
            if with_details and wait.kind not in ("limit", "timer"):  # Nobody has to judge a wait that ends by itself.
                view.details = _visible_json(self._with_unrecorded(given, run, wait))
        elif isinstance(args, Question):
            view.prompt, view.details = args.prompt[:_DETAILS_CHARACTERS], _text(args.details) if with_details else ""
            view.choices.extend(args.choices)
            if args.default is not None:
                view.default_answer = args.default
        elif isinstance(args, WaitArgs):
            view.prompt = f"the signal {' or '.join(args.names)}"
            view.choices.extend(args.names)
            if args.sender:
                view.sender = run.parent_id if args.sender == "parent" else args.sender
                view.prompt += f" from {view.sender}"
        elif wait.unclaimed:
            seqs = ", ".join(map(str, wait.unclaimed[:10]))
            view.prompt = f"{call} ran again and took another path, after a tool had run (among seq {seqs})"
        elif wait.kind == "doubt":
            view.prompt = f"{call} was interrupted, and may or may not have happened"
            if with_details:
                view.details = visible(_text(args.args)) if isinstance(args, FunctionArgs) else _visible_json(given)
                view.idempotency_key = visible(self._idempotency_key(run, begin))
        else:
            view.prompt = call
        return view

    def _with_unrecorded(self, args: bytes, run: _Waiter, wait: Wait) -> bytes:
        """Return a held call's args, with those added that the tool gets but that are not recorded (its defaults)."""
        held = self._store.entry(run.number, wait.begin_position + 1)  # A hold directly follows its call's begin.
        if not isinstance(held, Held) or not held.unrecorded:
            return args
        # Both are JSON objects. Joining their text keeps the args exactly as they were sent.
        return args.rstrip()[:-1] + b"," + held.unrecorded.encode()[1:]

    def _idempotency_key(self, run: _Waiter, begin: Begin) -> str:
        loaded = self._registry.related(run.id) if begin.function == "tool" else None
        return idempotency_key(loaded, loaded.ledger.records[begin.seq]) if loaded else begin.idempotency_key


def visible(text: str) -> str:
    """Write each character that a person could not see, or that reorders text, as its JSON escape."""

    def escaped(found: re.Match[str]) -> str:
        character = found[0]
        if character.isprintable() and not _BLANK.match(character):
            return character
        units = character.encode("utf-16-be").hex(" ", 2).split()
        return "".join(f"\\u{unit}" for unit in units)

    return _BEYOND_ASCII.sub(escaped, text)


def _visible_json(data: bytes) -> str:
    """Escape invisible characters without changing the value. A raw tab or line break in JSON is only white space."""
    return visible(data.translate(bytes.maketrans(b"\t\r\n", b"   ")).decode())


def _label(text: str) -> str:
    return _shortened(visible(text[: _LABEL_CHARACTERS + 1]))


def _without_spare_memory(view: runs_pb2.Wait) -> runs_pb2.Wait:
    """Return a copy that is fit to be kept. A message holds on to every value that its fields have ever had."""
    return runs_pb2.Wait.FromString(view.SerializeToString())


def _shortened(line: str) -> str:
    return line if len(line) <= _LABEL_CHARACTERS else f"{line[:_LABEL_CHARACTERS]}…"


def _parent_id(state: RunState) -> str:
    if state.relations.actor:
        return state.relations.actor.spawner
    return state.relations.parent.run_id if state.relations.parent else ""


def _text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else orjson.dumps(value).decode()
