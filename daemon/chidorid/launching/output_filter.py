"""Keeping an agent's secrets out of its output files, with a process between the two."""

import marshal
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from chidori_common.redaction import replacer
from chidorid.launching.output import Output
from chidorid.sandbox.view import own_python

# A process that the agent has left behind may keep the pipes open for as long as it likes.
_DRAIN_S = 2.0


@dataclass(frozen=True, slots=True)
class Streams:
    """The descriptors that an agent's process writes to, and those of the files where that ends up."""

    stdout: int
    stderr: int
    files: tuple[int, int]
    # Blocks until the files have what the agent wrote. Call it once the agent has ended.
    drain: Callable[[], None] = lambda: None


@contextmanager
def opened(output: Output, replacements: Mapping[bytes, bytes]) -> Iterator[Streams]:
    """Open the streams for a new process, to be started inside the block. With no replacements they are the files."""
    with ExitStack() as stack:
        out, log = (stack.enter_context(path.open("ab")).fileno() for path in (output.out, output.log))
        if not replacements:
            yield Streams(out, log, (out, log))
            return
        (from_out, to_out), (from_log, to_log) = _pipe(stack), _pipe(stack)
        passed = (from_out, out, from_log, log)
        # The filter gets a session of its own, so that it ends only when the pipes do, with all of them written.
        process = subprocess.Popen(
            [own_python(), "-I", "-S", os.path.realpath(replacer.__file__), *map(str, passed)],
            env={},
            pass_fds=passed,
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        assert process.stdin
        with process.stdin:
            process.stdin.write(marshal.dumps(dict(replacements)))

        def drain() -> None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_DRAIN_S)

        yield Streams(to_out, to_log, (out, log), drain)


def _pipe(stack: ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    for end in ends:
        stack.callback(os.close, end)
    return ends
