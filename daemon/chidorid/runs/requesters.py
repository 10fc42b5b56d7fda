"""What the proxy needs to know of a sandboxed process, which is an agent or one of its commands."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Protocol

from chidorid.effects.http_args import HttpArgs
from chidorid.redaction.deltas import Delta
from chidorid.runs.run import Run


@dataclass(frozen=True, slots=True)
class Ended:
    """How a request has ended: with the result of `http`, or with the type and the message of an error."""

    result: bytes = b""
    error_type: str = ""
    message: str = ""


class Requester(Protocol):
    """A process whose requests become calls of `run`."""

    @property
    def run(self) -> Run: ...

    @property
    def is_verifying(self) -> bool: ...

    def warn(self, message: str) -> None:
        """Give the run a warning, unless the process is only verifying it."""

    def has_recorded(self, host: str | None, port: int) -> bool:
        """Whether the run has recorded a request to this port of `host`, or of loopback if that is None."""

    def request(self, args: HttpArgs) -> AsyncGenerator[Delta | Ended]:
        """Make a call of `http`, and yield its deltas and then its end. Closing this early is a client's hang-up."""
