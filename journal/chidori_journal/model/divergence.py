"""The stored description of where a replay left its journal."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Difference:
    """The first place at which two JSON values differ: an excerpt of each, a word diff, and a likely cause."""

    path: str = ""
    recorded: str = ""
    issued: str = ""
    diff: str = ""
    hint: str = ""


@dataclass(frozen=True, slots=True)
class Divergence:
    """Why a replay stopped: the agent did something other than what the journal has at `seq`."""

    kind: Literal["changed_call", "extra_call", "missing_call", "changed_output", "changed_file"]
    seq: int
    summary: str
    difference: Difference = Difference()
    site: str = ""
