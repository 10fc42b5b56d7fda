"""The entry point of `chidorictl`. It imports only what the command line needs, since imports are most of a start."""

import os
import sys

from chidori_proto.release import VERSION
from chidorictl import catalog

# gRPC reads these on import. Its fork handlers and its own log would only add noise to stderr.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")


def main() -> None:
    try:
        code = _run(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # as in `chidorictl ls | head`
        os._exit(0)
    sys.exit(code)


def _run(words: list[str]) -> int:
    match words:
        case []:
            print(catalog.overview(), file=sys.stderr)
            return 2
        case ["-h" | "--help", *_] | ["help"]:
            print(catalog.overview())
        case ["help", *command]:
            return _run([*command, "--help"])
        case ["--version"]:
            print(VERSION)
        case ["__complete", line]:  # The scripts that `chidorictl completion` prints call this.
            from chidorictl import completing

            sys.stdout.buffer.write(os.fsencode(completing.answer(line)))
        case _:
            from chidorictl import dispatch

            return dispatch.run(words)
    return 0
