"""Applying ignore rules to a JSON value or to a file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import orjson

from chidorid.matching.patterns import IGNORED, Pattern, blanked

Steps = tuple[str, ...]  # Each step of a path is a glob for one key, index or file name, or is `**` for any number.

_STEP = re.compile(r'(?:^|\.)([^.\[\]]+)|\[(\d+|\*)\]|\[("(?:[^"\\]|\\.)*")\]')


def json_steps(path: str) -> Steps:
    """Split a path such as `body.input[*].id`. Raises `ValueError` if it is malformed."""
    steps, position = [], 0
    while position < len(path):
        found = _STEP.match(path, position)
        if found is None:
            raise ValueError(f"cannot read the path {path!r}; write it like body.messages[*].content")
        steps.append(found[1] or found[2] or orjson.loads(found[3]))
        position = found.end()
    return tuple(steps)


def file_steps(glob: str) -> Steps:
    """Split a glob as git does: one with no slash before its end matches a name in any folder."""
    names = tuple(name for name in glob.split("/") if name not in ("", "."))
    return names if "/" in glob.rstrip("/") else ("**", *names)


@dataclass(frozen=True, slots=True)
class Mask:
    """What the rules ignore at one place in a value, and below it."""

    is_ignored: bool = False
    patterns: frozenset[Pattern] = frozenset()
    below: frozenset[tuple[Steps, Pattern | None]] = frozenset()  # These rules have steps left to match.

    @staticmethod
    def of(rules: Iterable[tuple[Steps, Pattern | None]], inherited: frozenset[Pattern] = frozenset()) -> "Mask":
        """Each rule is a path from here, and the pattern to ignore under it. With None, all of it is ignored."""
        here, below = set(), set()
        for steps, pattern in rules:
            while steps[:1] == ("**",):  # It may stand for no step at all.
                below.add((steps, pattern))
                steps = steps[1:]
            if steps:
                below.add((steps, pattern))
            else:
                here.add(pattern)
        return Mask(None in here, inherited.union(filter(None, here)), frozenset(below))

    def at(self, *keys: str | int) -> "Mask":
        mask = self
        for key in keys:
            if mask.is_ignored or not mask.below:
                break
            matched = ((steps, pattern) for steps, pattern in mask.below if fnmatchcase(str(key), steps[0]))
            mask = Mask.of(((s if s[0] == "**" else s[1:], pattern) for s, pattern in matched), mask.patterns)
        return mask

    def apply(self, value: Any) -> Any:
        """Return the value without its ignored members, and with `IGNORED` for its ignored text and list items."""
        if self.is_ignored:
            return IGNORED
        if not self.patterns and not self.below:
            return value
        if isinstance(value, dict):
            return {key: mask.apply(item) for key, item in value.items() if not (mask := self.at(key)).is_ignored}
        if isinstance(value, list):
            return [self.at(index).apply(item) for index, item in enumerate(value)]
        if isinstance(value, str) and self.patterns:
            return blanked(value.encode(), self.patterns).decode(errors="replace")
        return value

    def reconciled(self, recorded: Any, issued: Any) -> tuple[Any, Any]:
        """Return both values such that they differ only where no rule covers the difference.

        Unlike `apply`, this searches only texts that differ, and keeps every member of `recorded`.
        """
        if self.is_ignored or (not self.patterns and not self.below):
            return recorded, recorded if self.is_ignored else issued
        if isinstance(recorded, dict) and isinstance(issued, dict):
            return self._reconciled_members(recorded, issued)
        if isinstance(recorded, list) and isinstance(issued, list):
            pairs = [self.at(i).reconciled(*pair) for i, pair in enumerate(zip(recorded, issued, strict=False))]
            shared = len(pairs)
            return [old for old, _ in pairs] + recorded[shared:], [new for _, new in pairs] + issued[shared:]
        if isinstance(recorded, str) and isinstance(issued, str) and recorded != issued:
            old, new = self.apply(recorded), self.apply(issued)
            return (recorded, recorded) if old == new else (old, new)
        return recorded, issued

    def reconciled_json(self, recorded: bytes, issued: bytes) -> tuple[bytes, bytes]:
        if recorded == issued or self == Mask():
            return recorded, issued
        old, new = self.reconciled(orjson.loads(recorded), orjson.loads(issued))
        return orjson.dumps(old), orjson.dumps(new)

    def _reconciled_members(self, recorded: dict[str, Any], issued: dict[str, Any]) -> tuple[Any, Any]:
        old, new = dict(recorded), dict(issued)
        for key in recorded | issued:
            mask = self.at(key)
            if key in recorded and key in issued:
                old[key], new[key] = mask.reconciled(recorded[key], issued[key])
            elif mask.is_ignored and key in recorded:
                new[key] = recorded[key]
            elif mask.is_ignored:
                del new[key]
        return old, new
