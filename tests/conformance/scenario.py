"""Loads the scenarios. Each says what an agent is given and what it must give back; README.md has the format."""

import json
import re
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from pathlib import Path

import pytest

from support import toolchains

SDKS = {
    "python": pytest.param("python"),
    "typescript": pytest.param("typescript", marks=pytest.mark.needs("node")),
    "go": pytest.param("go", marks=pytest.mark.needs("go"), id="golang"),
}

# The operations that make no call.
_LOCAL = ("value", "describe", "effect", "gate", "fail", "attempt")


@dataclass(frozen=True)
class Scenario:
    program: list
    about: str = ""
    name: str = ""
    effects: list = field(default_factory=list)
    visits: int = 0
    sdks: tuple = tuple(SDKS)

    def with_gates(self):
        """Return a copy with gates: `between-N` before each call, `step-N` or `tool-N` inside each, and `end`."""
        gated = _gated(self.program, count())
        return replace(self, program=[*gated, {"op": "gate", "name": "end"}])

    def gates(self):
        return [op["name"] for op in _operations(self.program) if op["op"] == "gate"]

    def unsafe_tools(self):
        return sum(op["op"] == "tool" and not op.get("idempotent") for op in _operations(self.program))


SCENARIOS = [
    Scenario(name=path.stem, **json.loads(path.read_text(encoding="utf-8")))
    for path in sorted(Path(__file__).with_name("scenarios").glob("*.json"))
]


def scenarios_of(sdk):
    return [scenario for scenario in SCENARIOS if sdk in scenario.sdks]


def available_sdks():
    return [sdk for sdk, case in SDKS.items() if not any(toolchains.missing(*mark.args) for mark in case.marks)]


def each_sdk(*names):
    return pytest.mark.parametrize("sdk", [SDKS[name] for name in names or SDKS])


def each_scenario(*names):
    cases = [
        pytest.param(sdk, scenario, marks=SDKS[sdk].marks, id=f"{SDKS[sdk].id or sdk}-{scenario.name}")
        for sdk in names or SDKS
        for scenario in scenarios_of(sdk)
    ]
    return pytest.mark.parametrize(("sdk", "scenario"), cases)


def with_matches(expected, actual):
    """Return `expected`, with each pattern in it replaced by the actual value if that value matches."""
    match expected, actual:
        case {"$like": pattern}, str() if re.fullmatch(pattern, actual):
            return actual
        case {"$instant": time}, str() if datetime.fromisoformat(time) == datetime.fromisoformat(actual):
            return actual
        case dict(), dict():
            return {key: with_matches(item, actual.get(key)) for key, item in expected.items()}
        case list(), list() if len(expected) == len(actual):
            return list(map(with_matches, expected, actual))
    return expected


def _operations(block):
    for op in block:
        yield op
        for inner in (op.get("do", []), *op.get("each", [])):
            yield from _operations(inner)


def _gated(block, numbers):
    gated = []
    for index, op in enumerate(block):
        op = dict(op)
        # No gate may go before an operation that uses the last result, or it would get the gate's result instead.
        uses_last = '{"is": "last"}' in json.dumps([op.get(key) for key in ("args", "value", "text")])
        if index and op["op"] not in _LOCAL and not uses_last:
            gated.append({"op": "gate", "name": f"between-{next(numbers)}"})
        if "do" in op:
            inside = [{"op": "gate", "name": f"{op['op']}-{next(numbers)}"}] if op["op"] in ("step", "tool") else []
            op["do"] = [*inside, *_gated(op["do"], numbers)]
        if "each" in op:
            op["each"] = [_gated(each, numbers) for each in op["each"]]
        gated.append(op)
    return gated
