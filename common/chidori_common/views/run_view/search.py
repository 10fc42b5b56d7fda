"""Finds a text in a run's calls. Case is ignored, and every other character stands for itself.

A report has no daemon to ask, so console/src/run/data/search.ts searches the same fields of the same objects.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import orjson

from chidori_common.views.run_view import objects

_CONTEXT_CHARACTERS = 60

Fields = Iterable[tuple[str, str | None]]


def fields_of_run(run: objects.Overview) -> Fields:
    return [("input", run["input"]), ("output", run["output"]), ("error", run["error"]), ("error", run["traceback"])]


def fields_of_call(detail: objects.CallDetail) -> Fields:
    call, turn, error = detail["call"], detail["turn"], detail["error"]
    if turn:
        yield from (("system prompt", block) for block in turn["system"])
        for message in (*turn["inserted"], *turn["said"], *([turn["reply"]] if turn["reply"] else [])):
            yield from ((message["role"], text) for part in message["parts"] for text in (part["name"], part["text"]))
    yield from (("arguments", detail["args"]), ("result", detail["result"]))
    if error:
        yield from (("error", text) for text in (error["type"], error["message"], error["traceback"], error["data"]))
    for attempt in detail["attempts"]:
        yield from (("attempt", attempt["error"]), ("attempt", attempt["partial_text"]))
    yield from (("partial reply", detail["partial_text"]), ("warning", detail["warning"]))
    yield from (("key", detail["key"]), ("source", detail["site"]), ("function", call["function"]))
    yield from (("model", call.get("model")), ("child", call.get("child_label")), ("approver", call.get("approved_by")))
    if "changed_files" in call:
        yield from (("file", path) for path in call["changed_files"]["paths"])


def first_match(seq: int, fields: Fields, wanted: str) -> objects.Match | None:
    pattern = re.compile(re.escape(wanted), re.IGNORECASE)
    for name, value in fields:
        for text in _spellings(value or ""):
            if found := pattern.search(text):
                before = text[max(0, found.start() - _CONTEXT_CHARACTERS) : found.start()]
                after = text[found.end() : found.end() + _CONTEXT_CHARACTERS]
                return {"seq": seq, "field": name, "before": before, "text": found[0], "after": after}
    return None


def _spellings(text: str) -> Iterator[str]:
    """JSON escapes quotes and backslashes, so it is searched as it is shown too."""
    if "\\" in text and text.lstrip().startswith(("{", "[", '"')):
        with suppress(orjson.JSONDecodeError):
            yield "\n".join(_strings(orjson.loads(text)))
    yield text


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _strings(item)
