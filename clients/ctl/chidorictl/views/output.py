"""Prints results on stdout with `show`, and progress and errors on stderr with `say`.

Control characters are escaped, so that recorded text cannot control the terminal.
"""

import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import orjson

from chidori_client.tooling import terminal

_ROWS_AT_ONCE = 200

say = terminal.say


def show(text: str) -> None:
    print(terminal.printable(text), flush=True)


def show_content(content: bytes) -> None:
    """Print a file's bytes exactly, unless stdout is a terminal."""
    if sys.stdout.isatty():
        show(content.decode(errors="replace").removesuffix("\n"))
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()


def show_json(value: Any) -> None:
    print(terminal.printable_json(orjson.dumps(value).decode()), flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], *, widths: Sequence[int] | None = None) -> None:
    """Print rows in batches, so that a long list is never held whole. With `widths`, print each row as it comes."""
    rows, at_once = iter(rows), 1 if widths else _ROWS_AT_ONCE
    widths = widths or [0] * len(header)
    batch = [header, *islice(rows, at_once)]
    while batch:
        cells = [[terminal.printable(" ".join(cell.splitlines())) for cell in row] for row in batch]
        widths = [max(width, *(len(row[column]) for row in cells)) for column, width in enumerate(widths)]
        show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))
        batch = list(islice(rows, at_once))
