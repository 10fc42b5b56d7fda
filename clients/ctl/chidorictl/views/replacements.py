"""Tells the user which secrets were found and replaced in a fixture or a page."""

from collections.abc import Sequence
from typing import Protocol

from chidori_common.views import wording
from chidori_common.views.shapes import Json
from chidorictl.views.output import say

_LISTED = 20


class Replaced(Protocol):
    """A secret that was replaced: its placeholder's name, what kind it is, and where it was first seen."""

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str: ...

    @property
    def where(self) -> str: ...


def announce(replaced: Sequence[Replaced]) -> None:
    if replaced:
        say(f"replaced {wording.count(len(replaced), 'secret')} with placeholders:")
    for each in replaced[:_LISTED]:
        say(f"  {each.name}: {each.kind}, first in {each.where}")
    if len(replaced) > _LISTED:
        say(f"  and {len(replaced) - _LISTED:,} more, which --json lists")


def as_json(replaced: Sequence[Replaced]) -> list[Json]:
    return [{"name": each.name, "kind": each.kind, "where": each.where} for each in replaced]
