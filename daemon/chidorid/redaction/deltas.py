"""Redacting a streamed reply, in which a secret may be split across several deltas."""

import base64
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import orjson

from chidori_common.redaction.replacer import Replacer

Delta = tuple[str, str]  # a kind and a text

_EVENT_DATA = re.compile(r"(?m)^(data: ?)(\{.*\})(?=\r?$)")


def rewrite(delta: Delta, change: Callable[[bytes], bytes]) -> Delta:
    """Apply `change` to the content of a delta. The text of a `bytes` delta is base64."""
    kind, text = delta
    if kind == "bytes":
        return kind, base64.b64encode(change(base64.b64decode(text))).decode()
    return kind, change(text.encode()).decode()


def regroup(deltas: Sequence[Delta], secrets: Replacer, *, is_final: bool) -> list[Delta]:
    """Move each secret that spans several deltas into the first of them, so that it can be replaced whole.

    No delta is added or merged away. But unless the stream `is_final`, the last deltas are left out if they may hold
    the start of a secret.
    """
    if not secrets.replacements:
        return list(deltas)
    parsed = [_Parsed(*delta) for delta in deltas]
    # Strings at the same path in successive deltas are pieces of one text.
    channels: defaultdict[tuple[str, ...], list[_Fragment]] = defaultdict(list)
    for index, each in enumerate(parsed):
        for path, holder, key in each.strings():
            channels[path].append(_Fragment(index, holder, key))
    count, spans = len(deltas), []
    for fragments in channels.values():
        texts = [fragment.holder[fragment.key].encode() for fragment in fragments]
        joined, ends = b"".join(texts), list(accumulate(map(len, texts)))
        if not is_final and (complete := secrets.complete_length(joined)) < len(joined):
            count = min(count, fragments[bisect_right(ends, complete)].index)
        for found in secrets.matches(joined):
            first, last = bisect_right(ends, found.start()), bisect_right(ends, found.end() - 1)
            ends[first:last] = [found.end()] * (last - first)
            spans.append((fragments[first].index, fragments[last].index))
        for fragment, text, (start, end) in zip(fragments, texts, pairwise([0, *ends]), strict=True):
            if joined[start:end] != text:
                fragment.holder[fragment.key] = joined[start:end].decode()
                parsed[fragment.index].has_changed = True
    # The deltas that are returned must not end between the parts of a secret.
    for first, last in sorted(spans, reverse=True):
        count = first if first < count <= last else count
    return [each.delta() for each in parsed[:count]]


@dataclass(frozen=True, slots=True)
class _Fragment:
    """One string inside a delta, which can be read and replaced as `holder[key]`."""

    index: int  # the index of the delta in the stream
    holder: Any
    key: str | int


class _Parsed:
    """The strings of one delta. A `wire` delta holds a provider's events, so it has each string of their JSON."""

    def __init__(self, kind: str, text: str) -> None:
        self.has_changed = False
        self._kind, self._text = kind, text
        self._values: list[Any] = [] if kind in ("bytes", "wire") else [text]
        if kind == "wire":
            with suppress(orjson.JSONDecodeError):
                self._values = [orjson.loads(found[2]) for found in _EVENT_DATA.finditer(text)]

    def strings(self) -> Iterator[tuple[tuple[str, ...], Any, str | int]]:
        return _strings(self._values, (self._kind,))

    def delta(self) -> Delta:
        if not self.has_changed:
            return self._kind, self._text
        if self._kind != "wire":
            return self._kind, self._values[0]
        events = iter(self._values)
        return self._kind, _EVENT_DATA.sub(lambda found: found[1] + orjson.dumps(next(events)).decode(), self._text)


def _strings(holder: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any, str | int]]:
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        inner = (*path, key) if isinstance(key, str) else path
        if isinstance(item, str):
            yield inner, holder, key
        elif isinstance(item, dict | list):
            yield from _strings(item, inner)
