"""Validating a large JSON value in a child process. In a thread, the parser would hold the GIL until it was done."""

import subprocess
import sys
from contextlib import suppress

from chidori_journal.errors import Invalid
from chidori_journal.model import values


def passes(data: bytes, limits: values.Limits) -> bool:
    """Whether `data` is a valid value within `limits`. This blocks, and is also false if the check cannot run."""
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
