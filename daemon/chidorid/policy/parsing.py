"""Reading a policy file.

Anything unknown is refused with its line number, so that a typo can never allow a call by accident.
"""

import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from math import isfinite
from typing import Any, NoReturn, get_args
from urllib.parse import unquote

from chidori_journal.errors import Invalid
from chidorid.policy.rules import TESTS, Condition, Decision, Profile, Rule, UrlPattern, Verdict

MAX_BYTES = 2**20

_TARGETS = (
    "http",
    "exec",
    "run:wait",
    *(f"workspace:{action}" for action in ("read", "write", "list", "delete", "adopt")),
    *(f"memory:{action}" for action in ("get", "set", "list", "delete", "clear")),
    *(f"child:{kind}" for kind in ("branch", "agent", "actor", "detached")),
)
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY"}
_HEADER = re.compile(r"""\s*\[\[\s*["']?rule["']?\s*\]\]""")
_HOST = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*")
_OPERANDS = {"one_of": (str, int, float, bool), "glob": (str,), "under": (str,)}


@dataclass(frozen=True, slots=True)
class PolicyFile:
    """The contents of a policy file. `profile` is None if the file names none."""

    profile: Profile | None
    rules: tuple[Rule, ...]


def text_of(name: str, content: bytes) -> str:
    """Decode a policy file, or raise `Invalid` if it is too large, empty or not UTF-8."""
    if len(content) > MAX_BYTES:
        raise Invalid(f"{name} is over the limit of 1 MiB for a policy")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"{name} is not UTF-8; save it as UTF-8") from None
    if not text.strip():  # A failed write can leave an empty file, which would silently drop every rule.
        raise Invalid(f"{name} is empty; give it a profile or a rule")
    return text


@lru_cache(maxsize=64)
def parse(name: str, text: str) -> PolicyFile:
    """Parse a policy, or raise `Invalid`. `name` is the file name to use in errors and reasons."""
    lines = text.split("\n")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise Invalid(f"{name}:{line[1] if line else len(lines)}: {error}; see docs/policy.md") from None
    top = _Location(name, lines, 0)
    top.require_keys(document, ("profile", "rule"))
    tables = document.get("rule", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        top.refuse("rule", "each rule starts with [[rule]]")
    starts = [number for number, line in enumerate(lines) if _HEADER.match(line)]
    locations = (_Location(name, lines, starts[index] if index < len(starts) else 0) for index in range(len(tables)))
    profile = top.choice(document, "profile", get_args(Profile)) if "profile" in document else None
    return PolicyFile(profile, tuple(map(_rule, tables, locations)))


@dataclass(frozen=True, slots=True)
class _Location:
    """A table of the file, for checks that report a line number.

    tomllib keeps no positions, so a key's line is found by searching from `start`, the table's first line.
    """

    name: str
    lines: list[str]
    start: int

    def refuse(self, key: str, problem: str) -> NoReturn:
        pattern = re.compile(rf"(?<![\w-]){re.escape(key)}[\"']?\s*[=.\]]")
        found = (
            n for n in range(self.start, len(self.lines)) if key and pattern.search(self.lines[n].partition("#")[0])
        )
        raise Invalid(f"{self.name}:{next(found, self.start) + 1}: {problem}; see docs/policy.md")

    def require_keys(self, table: dict[str, Any], known: Collection[str]) -> None:
        for key in table:
            if key not in known:
                self.refuse(key, f"unknown key {key[:80]!r}{_suggestion(key, known)}")

    def choice(self, table: dict[str, Any], key: str, choices: Collection[str]) -> Any:
        if table.get(key) not in list(choices):
            self.refuse(key if key in table else "", f"{key} must be one of {', '.join(choices)}")
        return table[key]

    def listed(self, table: dict[str, Any], key: str, *kinds: type) -> tuple[Any, ...]:
        """Return the value of `key` as a tuple. The file may give one value or a list, of the types in `kinds`."""
        items = table.get(key, ())
        items = tuple(items) if isinstance(items, list | tuple) else (items,)
        is_valid = all(type(item) in kinds and (type(item) is not float or isfinite(item)) for item in items)
        if not is_valid or (key in table and not items):
            kind = "string" if kinds == (str,) else "plain value" if str in kinds else "number"
            self.refuse(key, f"{key} takes a {kind}, or a list of them")
        return items


def _suggestion(word: str, known: Collection[str]) -> str:
    close = get_close_matches(word[:80], known, 1)
    return f" (is it {close[0]!r}?)" if close else f" (there are: {', '.join(known)})"


def _rule(table: dict[str, Any], location: _Location) -> Rule:
    location.require_keys(table, ("target", "decision", "reason", "args", "url", "method", "record"))
    targets = location.listed(table, "target", str)
    if not targets:
        location.refuse("", "the rule needs a target")
    for target in targets:
        is_tool_or_model = re.fullmatch(r"(tool|prompt):[^\s,|]+", target)
        if not is_tool_or_model and not any(fnmatchcase(known, target) for known in _TARGETS):
            location.refuse(
                "target", f"unknown target {target[:80]!r}{_suggestion(target, (*_TARGETS, 'tool:*', 'prompt:*'))}"
            )
    for key in ("url", "method", "record"):
        if key in table and targets != ("http",):
            location.refuse(key, f"{key} goes only with the target http")
    for key in ("args", "url"):
        if key in table and not (isinstance(table[key], dict) and table[key]):
            location.refuse(key, f"{key} takes a table of what to match")
    conditions = list(_conditions(table.get("args", {}), location))
    if methods := location.listed(table, "method", str):
        if {method.upper() for method in methods} - _METHODS:
            location.refuse("method", f"the method is one of {', '.join(sorted(_METHODS))}")
        conditions.append(Condition(("method",), "one_of", tuple(method.upper() for method in methods)))
    where = f"{location.name}:{location.start + 1}"
    reason = " ".join(location.listed(table, "reason", str)) or f"the rule at {where} says so"
    verdict = Verdict(location.choice(table, "decision", get_args(Decision)), reason, where, table.get("record", True))
    if not isinstance(verdict.is_recorded, bool):
        location.refuse("record", "record is true or false")
    if not verdict.is_recorded and verdict.decision != "allow":
        location.refuse("record", "record = false goes only with the decision allow")
    return Rule(targets, verdict, tuple(conditions), _url(table["url"], location) if "url" in table else None)


def _conditions(args: dict[str, Any], location: _Location) -> Iterator[Condition]:
    for name, wanted in args.items():
        path = tuple(name.split("."))
        if not isinstance(wanted, dict) or not wanted:
            yield Condition(path, "one_of", location.listed(args, name, *_OPERANDS["one_of"]))
            continue
        location.require_keys(wanted, TESTS)
        yield from (
            Condition(path, test, location.listed(wanted, test, *_OPERANDS.get(test, (int, float)))) for test in wanted
        )


def _url(table: dict[str, Any], location: _Location) -> UrlPattern:
    location.require_keys(table, ("scheme", "host", "port", "path"))
    url = UrlPattern(
        location.listed(table, "scheme", str),
        tuple(host.lower().strip("[]").removesuffix(".") for host in location.listed(table, "host", str)),
        location.listed(table, "port", int),
        tuple(map(unquote, location.listed(table, "path", str))),
    )
    if set(url.schemes) - {"http", "https"}:
        location.refuse("scheme", "the scheme is http or https")
    if not all(map(_HOST.fullmatch, url.hosts)):
        location.refuse("host", "a host is a name in ASCII, *.name or an address, with no scheme, port or path")
    if not all(path.startswith("/") and not set(path) & set("*?#;") for path in url.paths):
        location.refuse("path", "a path is a prefix that starts with /, and has no *, query or fragment")
    if not all(0 < port < 2**16 for port in url.ports):
        location.refuse("port", "a port is from 1 to 65535")
    return url
