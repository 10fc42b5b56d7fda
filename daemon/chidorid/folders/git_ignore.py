"""Decides which paths the `.gitignore` files of a workspace ignore, as gitignore(5) describes.

An agent can write these files. Patterns are therefore matched one name at a time with `fnmatch`, which never takes
exponential time, whereas the usual libraries turn a whole pattern into a regular expression that can.
"""

import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

FILE_NAME = ".gitignore"

_MAX_PATTERNS = 2000  # of one file
_MAX_PATTERN_CHARACTERS = 1024
_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+[^\]]*\]|.", re.DOTALL)
_UP_TO_TRAILING_SPACES = re.compile(r"(?:\\.|[^ ]| ++(?!$))*")


@dataclass(frozen=True, slots=True)
class _Pattern:
    names: tuple[re.Pattern[str] | None, ...]  # None stands for `**`.
    is_anchored: bool
    is_negated: bool
    is_for_folders: bool

    def matches(self, names: Sequence[str]) -> bool:
        if not self.is_anchored:
            return self.names[0] is None or self.names[0].match(names[-1]) is not None
        matched = {0}  # These are the numbers of names that the pattern so far can cover.
        for wanted in self.names:
            if wanted is None:
                matched = set(range(min(matched), len(names) + 1))
            else:
                matched = {count + 1 for count in matched if count < len(names) and wanted.match(names[count])}
            if not matched:
                return False
        return len(names) in matched


class IgnoreRules:
    """The rules of one tree. Its `.gitignore` files must not change while this object is in use."""

    def __init__(self, read: Callable[[str], bytes]) -> None:
        """`read` returns the content of the file at a path, or nothing if there is none."""
        self._read = read
        self._patterns: dict[str, list[_Pattern]] = {}  # by folder, last first
        self._folders: dict[str, bool] = {"": False}

    def ignores(self, path: str, *, is_folder: bool = False) -> bool:
        names = path.split("/")
        return self._is_in_ignored_folder(names) or self._matches(names, is_folder=is_folder)

    def _is_in_ignored_folder(self, names: list[str]) -> bool:
        for depth in range(1, len(names)):
            folder = "/".join(names[:depth])
            if folder not in self._folders:
                self._folders[folder] = self._matches(names[:depth], is_folder=True)
            if self._folders[folder]:
                return True
        return False

    def _matches(self, names: list[str], *, is_folder: bool) -> bool:
        """The last pattern that matches decides, and a deeper file comes before those above it."""
        for depth in reversed(range(len(names))):
            relative = names[depth:]
            for pattern in self._patterns_in("/".join(names[:depth])):
                if (is_folder or not pattern.is_for_folders) and pattern.matches(relative):
                    return not pattern.is_negated
        return False

    def _patterns_in(self, folder: str) -> list[_Pattern]:
        if folder not in self._patterns:
            text = self._read(f"{folder}/{FILE_NAME}".removeprefix("/")).decode("utf-8-sig", "replace")
            lines = [line.removesuffix("\r") for line in text.split("\n") if line.strip() and not line.startswith("#")]
            usable = [line for line in lines[:_MAX_PATTERNS] if len(line) <= _MAX_PATTERN_CHARACTERS]
            self._patterns[folder] = [_parse(line) for line in reversed(usable)]
        return self._patterns[folder]


def _parse(line: str) -> _Pattern:
    trimmed = _UP_TO_TRAILING_SPACES.match(line)
    assert trimmed
    body = trimmed[0].removeprefix("!").removesuffix("/")
    names = body.removeprefix("/").split("/")
    if len(names) > 1 and names[-1] == "**":
        names.append("*")  # `a/**` matches what is inside `a`, but not `a` itself.
    return _Pattern(
        names=tuple(None if name == "**" else _compile(name) for name in names),
        is_anchored="/" in body,
        is_negated=line.startswith("!"),
        is_for_folders=trimmed[0].endswith("/"),
    )


def _compile(name: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate("".join(map(_for_fnmatch, _TOKEN.findall(name)))))


def _for_fnmatch(token: str) -> str:
    """Respell the two things that `fnmatch` lacks: an escape with a backslash, and a set that starts with `^`."""
    if token.startswith("\\") and len(token) == 2:
        return f"[{token[1]}]" if token[1] in "*?[" else token[1]
    return f"[!{token[2:]}" if token.startswith("[^") else token
