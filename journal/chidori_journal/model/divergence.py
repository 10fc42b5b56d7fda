"""The stored description of where a replay left its journal."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Difference:
    path: str = ""
    recorded: str = ""
    issued: str = ""
    diff: str = ""
    hint: str = ""


@dataclass(frozen=True, slots=True)
class Divergence:
    kind: Literal["changed_call", "extra_call", "missing_call", "changed_output"]
    seq: int
    summary: str
    difference: Difference = Difference()
    site: str = ""
