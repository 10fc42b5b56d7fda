"""Writing to stdout and stderr. Recorded text is always shown as text."""

import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import orjson

from chidori_client._console.terminal import printable, printable_json
from chidori_client._console.terminal import say as say

_ROWS_AT_ONCE = 200


def show(text: str) -> None:
    """A result."""
    print(printable(text), flush=True)


def show_content(content: bytes) -> None:
    """A file: exactly as it is, unless that would reach a terminal."""
    if sys.stdout.isatty():
        show(content.decode(errors="replace").removesuffix("\n"))
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()


def show_json(value: Any) -> None:
    print(printable_json(orjson.dumps(value).decode()), flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, widths: Sequence[int] | None = None) -> None:
    """In batches, so that a long list is never held whole. With `widths`, each row is shown as it comes."""
    rows, at_once = iter(rows), 1 if widths else _ROWS_AT_ONCE
    widths = widths or [0] * len(header)
    batch = [header, *islice(rows, at_once)]
    while batch:
        cells = [[printable(" ".join(cell.splitlines())) for cell in row] for row in batch]
        widths = [max(width, *(len(row[column]) for row in cells)) for column, width in enumerate(widths)]
        show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))
        batch = list(islice(rows, at_once))
