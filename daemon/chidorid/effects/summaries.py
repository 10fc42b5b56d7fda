"""Putting a call and its result into a few words. An imported record may have any function and any args."""

from contextlib import suppress

import orjson

from chidori_journal.errors import Invalid
from chidorid.effects.base import Effects

_DESCRIPTION_CHARACTERS = 80


def describe(effects: Effects, function: str, args: bytes) -> str:
    """Return a call's function and its shortened label, for a message."""
    text = " ".join(label(effects, function, args)[: 4 * _DESCRIPTION_CHARACTERS].split())
    if len(text) > _DESCRIPTION_CHARACTERS:
        text = text[:_DESCRIPTION_CHARACTERS] + "…"
    return f'{function} "{text}"' if text else function


def label(effects: Effects, function: str, args: bytes) -> str:
    with suppress(KeyError, Invalid):
        return effects[function].label(effects[function].read(args))
    match orjson.loads(args):
        case {"name": str(text)} | {"text": str(text)} | {"message": str(text)} | {"url": str(text)}:
            return text
    return ""


def excerpt(effects: Effects, function: str, result: bytes) -> str:
    value = orjson.loads(memoryview(result))
    with suppress(LookupError, TypeError):
        return effects[function].excerpt(value)
    return "" if value is None else result.decode()
