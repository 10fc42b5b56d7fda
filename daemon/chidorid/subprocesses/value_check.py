"""Checking a large value in a process of its own, since a parser holds the interpreter until it is done."""

import subprocess
import sys
from contextlib import suppress

from chidori_journal.errors import Invalid
from chidori_journal.model import values


def passes(data: bytes, limits: values.Limits) -> bool:
    """It blocks. False also if the check could not be made."""
    argv = [sys.executable, "-P", "-m", __name__, str(limits.value_bytes), str(limits.nesting)]
    with suppress(OSError), subprocess.Popen(argv, stdin=subprocess.PIPE) as process:
        assert process.stdin
        with process.stdin:
            process.stdin.write(data)  # `communicate` would write it a page at a time.
        return not process.wait()
    return False


if __name__ == "__main__":
    try:
        values.parse(sys.stdin.buffer.read(), "it", values.Limits(*map(int, sys.argv[1:])))
    except Invalid:
        sys.exit(1)
