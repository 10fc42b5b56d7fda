"""The sandbox of a command, which can write only to its private copy of a workspace."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from chidorid.sandbox import monitor
from chidorid.sandbox.places import Place
from chidorid.sandbox.sandbox import Sandbox, stage

_MB = 2**20


@dataclass(frozen=True, slots=True)
class Invocation:
    """How to start a command. The process must inherit `spec`, which holds the sandbox's settings."""

    argv: list[str]
    env: Mapping[str, str]
    cwd: Path
    spec: IO[bytes] | None = None


class CommandSandbox:
    """Builds sandboxed commands. Nothing that an agent has chosen, such as a variable, acts outside the sandbox."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self.workspace_bytes = sandbox.config.workspace_mb * _MB

    @property
    def backend(self) -> str:
        return self._sandbox.support.backend

    @contextmanager
    def invocation(
        self, argv: list[str], env: Mapping[str, str], cwd: str, place: Place, token: str
    ) -> Iterator[Invocation]:
        """Give the command line that runs `argv` in the folder `cwd` of the workspace. It ends when the daemon does."""
        if not self.backend:
            # The shell reports a program that is missing in the way that it does in the sandbox.
            yield Invocation(["/bin/sh", "-c", 'exec "$@"', "sh", *argv], env, place.work / cwd)
            return
        command = {"argv": argv, "env": dict(env), "cwd": str(place.workspace / cwd), "daemon": os.getpid()}
        with self._sandbox.spec(place, token, command=command) as spec:
            inner = self._sandbox.confined(place, "/", spec)
            yield Invocation([*stage(monitor.__file__, spec), *inner], {}, Path("/"), spec)

    def limit_passed(self, exit_code: int, stderr: str) -> str:
        """Return which limit the monitor stopped a command for, or nothing if the exit code is the command's own."""
        return self._sandbox.limit_passed(exit_code, "the command") if stderr.endswith(monitor.STOPPED) else ""
