"""The rules of a policy, and how they decide on a call. There is no I/O here.

A test of an argument gives None when it cannot tell. Such a test fails an `allow` rule and matches an `ask` or `deny`
rule, so doubt always leads to the stricter decision.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from chidorid.policy.paths import is_same, is_under, matches_glob

Decision = Literal["allow", "ask", "deny"]
Profile = Literal["supervised", "trusted", "untrusted"]

_STRICTNESS = ("allow", "ask", "deny")
_DENIED_IF_UNTRUSTED = (
    "run:wait",
    "exec",
    "workspace:write",
    "workspace:delete",
    "workspace:adopt",
    "memory:set",
    "memory:delete",
    "memory:clear",
)
_MISSING = object()


@dataclass(frozen=True, slots=True)
class Url:
    """The parts of a URL that rules can match.

    They come from the library that makes the request, so that policy and the request cannot read a URL differently.
    """

    scheme: str
    host: str
    port: int
    path: str


@dataclass(frozen=True, slots=True)
class Subject:
    """A call as policy sees it: a target such as `tool:refund`, its arguments, and for HTTP its URL."""

    target: str
    args: Any = None
    url: Url | None = None
    alias: str = ""  # a second target that rules may use, such as a model's name without its provider
    is_unconfined: bool = False  # The call is a command, and the host has no sandbox to put it in.


@dataclass(frozen=True, slots=True)
class Verdict:
    """A decision, with the reason to show to a person and the rule or profile that made it."""

    decision: Decision
    reason: str
    rule: str
    is_recorded: bool = True  # If not, a safe request through the proxy is neither recorded nor replayed.


def host_matches(host: str, pattern: str) -> bool:
    return host == pattern or (pattern.startswith("*.") and host.endswith(pattern[1:]))


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)


def _equals(value: Any, operand: Any) -> bool | None:
    return is_same(value, operand) if isinstance(value, str) else bool(value == operand)


def _any(results: Iterable[bool | None]) -> bool | None:
    """Combine results with a three-valued "or": True if any is, else None if any is, else False."""
    found = set(results)
    return True if True in found else None if None in found else False


# Each test takes the argument and the rule's operand, which have the same type.
TESTS: Mapping[str, Callable[[Any, Any], bool | None]] = {
    "one_of": _equals,
    "min": operator.ge,
    "max": operator.le,
    "above": operator.gt,
    "below": operator.lt,
    "glob": matches_glob,
    "under": is_under,
}


@dataclass(frozen=True, slots=True)
class Condition:
    """A test of one argument, found at `path`. `test` is a key of `TESTS`."""

    path: tuple[str, ...]
    test: str
    operands: tuple[Any, ...]  # The condition holds if the test passes for any of these.

    def holds(self, args: Any) -> bool | None:
        """Whether the test passes. None if the argument is missing, of another type, or an ambiguous path."""
        for key in self.path:
            args = args.get(key, _MISSING) if isinstance(args, dict) else _MISSING
        comparable = [operand for operand in self.operands if _kind(operand) is _kind(args)]
        return _any(TESTS[self.test](args, operand) for operand in comparable) if comparable else None


@dataclass(frozen=True, slots=True)
class UrlPattern:
    """The `url` table of a rule. A part that is empty matches anything."""

    schemes: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    paths: tuple[str, ...] = ()

    def matches(self, url: Url) -> bool | None:
        """Whether `url` fits. None if servers could differ on whether its path is under one of `paths`."""
        return (
            (not self.schemes or url.scheme in self.schemes)
            and (not self.hosts or any(host_matches(url.host, host) for host in self.hosts))
            and (not self.ports or url.port in self.ports)
            and (not self.paths or _any(is_under(url.path, path) for path in self.paths))
        )


@dataclass(frozen=True, slots=True)
class Rule:
    """One `[[rule]]` of a policy file. It matches a call if a target, all conditions and the URL do."""

    targets: tuple[str, ...]
    verdict: Verdict
    conditions: tuple[Condition, ...] = ()
    url: UrlPattern | None = None

    def matches(self, subject: Subject) -> bool:
        names = filter(None, (subject.target, subject.alias))
        if not any(fnmatchcase(name, target) for name in names for target in self.targets):
            return False
        results = [condition.holds(subject.args) for condition in self.conditions]
        if self.url:
            results.append(self.url.matches(subject.url) if subject.url else False)
        # An amount sent as a string must not slip past a rule that would stop the number.
        when_unsure = self.verdict.decision != "allow"
        return all(when_unsure if result is None else result for result in results)


@dataclass(frozen=True, slots=True)
class Policy:
    """A list of rules, of which the first that matches decides. If none does, the profile decides."""

    profile: Profile
    rules: tuple[Rule, ...] = field(default=())
    owner: str = "the"  # the words before the profile's name in a reason, which say whose policy this is

    def decide(self, subject: Subject) -> Verdict:
        if rule := self._rule_for(subject):
            return rule.verdict
        is_external = subject.target.partition(":")[0] in ("http", "tool") or subject.is_unconfined
        name = f"{self.owner} {self.profile} profile"
        if self.profile == "untrusted" and (is_external or subject.target in _DENIED_IF_UNTRUSTED):
            return Verdict("deny", f"{name} does not allow it", self.profile)
        if self.profile == "supervised" and is_external:
            return Verdict("ask", f"{name} asks first", self.profile)
        return Verdict("allow", "", self.profile)

    def may_stop(self, target: str) -> bool:
        """Whether some call to this target could get another decision than `allow`."""
        for rule in self.rules:
            if any(fnmatchcase(target, pattern) for pattern in rule.targets):
                if rule.verdict.decision != "allow":
                    return True
                if not rule.conditions and not rule.url:
                    return False
        return Policy(self.profile).decide(Subject(target)).decision != "allow"

    def names_host(self, subject: Subject) -> bool:
        """Whether the deciding rule names the request's host exactly. Only such a rule allows a private address."""
        rule = self._rule_for(subject)
        return bool(rule and rule.url and subject.url and subject.url.host in rule.url.hosts)

    def named_urls(self) -> Iterable[UrlPattern]:
        """Return the `url` of each rule that names hosts and may let a request through."""
        return (rule.url for rule in self.rules if rule.url and rule.url.hosts and rule.verdict.decision != "deny")

    def _rule_for(self, subject: Subject) -> Rule | None:
        return next((rule for rule in self.rules if rule.matches(subject)), None)


def strictest(policies: Iterable[Policy], subject: Subject) -> Verdict:
    """Return the strictest verdict that any of `policies` gives."""
    return max((each.decide(subject) for each in policies), key=lambda verdict: _STRICTNESS.index(verdict.decision))
