"""Prints text safely. Recorded text may come from a model, and must not be able to control the terminal."""

import getpass
import os
import re
import sys

import orjson

# Control characters, and the characters that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Return the text with its unprintable characters escaped."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def printable_json(text: str) -> str:
    """Return JSON for the same value, with its unprintable characters escaped."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def format_output(output: bytes) -> str:
    """Return a run's encoded output for printing: a string as it is, and anything else as indented JSON."""
    value = orjson.loads(output or b"null")
    if isinstance(value, str):
        return printable(value) if sys.stdout.isatty() else value
    return printable_json(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())


def say(text: str) -> None:
    """Print progress or an error on stderr."""
    print(printable(text), file=sys.stderr, flush=True)


def can_ask() -> bool:
    """Return whether there is a terminal at which a person could answer a question."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def user() -> str:
    """Return the name under which this user's approvals and signals are recorded."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"
