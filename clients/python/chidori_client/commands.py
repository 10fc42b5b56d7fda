"""The result of `chidori.exec`."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class CommandResult:
    """How a command ended, and what it printed.

    Attributes:
        code: The exit code, or 128 + N if the signal N ended the command.
        stdout: What the command wrote to its standard output.
        stderr: What the command wrote to its standard error.
        truncated: Whether the output was too long to keep whole.
    """

    code: int
    stdout: str
    stderr: str
    truncated: bool = False
