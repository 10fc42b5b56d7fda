"""Ignore rules, which name what may differ between a record and its replay. docs/testing.md describes them."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, Self

import orjson
from pydantic import Field, model_validator

from chidori_journal.errors import Invalid
from chidorid.matching.masks import Mask, Steps, file_steps, json_steps
from chidorid.matching.patterns import Budget, Pattern, blanked
from chidorid.validation import Shape

Place = Literal["requests", "results", "output", "files"]

_MAX_RULES = 100
_MAX_CHARACTERS = 1000
_ROOTS = {"requests": "args", "results": "args", "output": "output"}  # A divergence prints a path with this in front.
# Without `in`, any other path is more likely meant for a file, where the rule would silently do nothing.
_STARTS_OF_REQUEST_PATHS = ((), ("body",), ("headers",), ("url",))


class Ignore(Shape):
    """Something that differs from one run to the next, as one `[[replay.ignore]]` table gives it."""

    where: Place | None = Field(None, alias="in")
    path: str = Field("", max_length=_MAX_CHARACTERS)
    pattern: str = Field("", max_length=_MAX_CHARACTERS)

    def applies_to(self, place: Place) -> bool:
        """A rule with no `in` applies everywhere, unless it has a path, which is then one in a request.

        A rule for `results` marks a command's result in a model request, so it applies only on a resume.
        """
        if place == "results":
            return self.where == "results" or self.applies_to("requests")
        if self.where:
            return place == self.where
        return place == "requests" or not self.path

    @property
    def steps(self) -> Steps:
        if not self.path:
            return ()
        if self.where == "files":
            return file_steps(self.path)
        steps = json_steps(self.path)
        return steps[1:] if steps[0] == _ROOTS[self.where or "requests"] else steps

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.path and not self.pattern:
            raise ValueError("give a pattern, a path or both")
        is_in_request = "/" not in self.path and self.steps[:1] in _STARTS_OF_REQUEST_PATHS
        if self.where is None and not is_in_request:
            raise ValueError(f'say where the path {self.path!r} is, with in = "requests", "output" or "files"')
        _ = self.steps
        if self.pattern:
            Pattern(self.pattern, Budget())
        return self


def parse_rules(text: str) -> list[Ignore]:
    """Read a project's rules, which its client has sent as a JSON list. Raises `Invalid` for a bad one."""
    try:
        tables = orjson.loads(text or "[]")
    except orjson.JSONDecodeError:
        tables = None
    if not isinstance(tables, list) or len(tables) > _MAX_RULES:
        raise Invalid(f"replay.ignore must be a list of at most {_MAX_RULES} tables, each headed [[replay.ignore]]")
    return [Ignore.check(table, f"replay.ignore[{index}]") for index, table in enumerate(tables)]


class IgnoreRules:
    """The rules of one replay, as a mask for each kind of thing that is compared."""

    def __init__(self, own: Sequence[Ignore] = (), shipped: Sequence[Ignore] = ()) -> None:
        """`own` are the project's rules. `shipped` rules know only model APIs, so they skip other HTTP requests."""
        self._own = own
        self._all = [*shipped, *own]
        self._budget = Budget()
        self._patterns: dict[str, Pattern] = {}

    @cached_property
    def model_requests(self) -> Mask:
        return self._mask(self._all, "requests")

    @cached_property
    def skeletons(self) -> Mask:
        return self._mask(self._all, "results")

    @cached_property
    def other_requests(self) -> Mask:
        return self._mask(self._own, "requests")

    @cached_property
    def output(self) -> Mask:
        return self._mask(self._all, "output")

    @cached_property
    def _files(self) -> Mask:
        return self._mask(self._all, "files")

    @property
    def too_slow(self) -> list[str]:
        """The patterns that have been switched off because they took too long."""
        return [source for source, pattern in self._patterns.items() if pattern.is_too_slow]

    def ignores_file(self, path: str) -> bool:
        """Whether a file may differ in any way, or be missing. `path` is relative to the workspace."""
        return self._files.at(*path.split("/")).is_ignored

    def masked_file(self, path: str, content: bytes) -> bytes:
        """Return a file's content with `IGNORED` for all that the patterns cover, which suits a diff."""
        return blanked(content, self._files.at(*path.split("/")).patterns)

    def same_file(self, path: str, recorded: bytes, new: bytes) -> bool:
        """Whether two contents differ only in what is ignored. This may be called on another thread."""
        if recorded == new or self.ignores_file(path):
            return True
        return self.masked_file(path, recorded) == self.masked_file(path, new)

    def _mask(self, rules: Iterable[Ignore], place: Place) -> Mask:
        return Mask.of((rule.steps, self._compiled(rule.pattern)) for rule in rules if rule.applies_to(place))

    def _compiled(self, source: str) -> Pattern | None:
        if source and source not in self._patterns:
            self._patterns[source] = Pattern(source, self._budget)
        return self._patterns.get(source)
