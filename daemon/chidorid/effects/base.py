"""The four kinds of effect, which differ in who runs them and in what a crash does to them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

import orjson

from chidori_common.redaction.placeholders import Rewriter
from chidori_journal.model import values
from chidori_journal.model.entries import Charge, Failure, WaitKind
from chidori_journal.model.state import Awaited
from chidori_journal.replay.ledger import Record
from chidori_proto.v1.common_pb2 import Source
from chidorid.policy.rules import Subject
from chidorid.validation import Shape

if TYPE_CHECKING:
    from chidorid.runs.run import Run

Args = TypeVar("Args", bound=Shape)


@dataclass(slots=True)
class Ending:
    value: bytes = b""
    failure: Failure | None = None
    charge: Charge | None = None
    warning: str = ""
    soft_failure: bool = False

    @staticmethod
    def of(result: Any, *, charge: Charge | None = None, warning: str = "") -> "Ending":
        return Ending(orjson.dumps(result), charge=charge, warning=warning)

    @staticmethod
    def failed(kind: str, message: str) -> "Ending":
        return Ending(failure=Failure(message, f"chidori.{kind}"))


class Effect(ABC, Generic[Args]):
    function: ClassVar[str]
    shape: type[Args]
    # Whether a recorded result may stand in for a call with the same args: after a retry, and in a fork.
    copyable: ClassVar[bool] = True
    reusable: ClassVar[bool] = True

    def read(self, args: bytes) -> Args:
        """Args that have been checked before."""
        return self.check(orjson.loads(args) or {})

    def check(self, args: Any) -> Args:
        return self.shape.check(args, "args")

    def recorded(self, run: "Run", record: Record) -> Args:
        return self.read(run.journal.value(record.begin_position))

    def is_unsafe(self, args: Args, *, idempotent: bool) -> bool:
        """Whether only a person can say that it may run again after it was interrupted."""
        return False

    def prepare(self, args: Args, run: "Run", sent: Mapping[str, Source]) -> None:
        """Check a call that is not a replay against the world, and raise `Invalid` before it is recorded."""

    def can_reuse(self, args: Args, run: "Run", origin: "Run", record: Record) -> bool:
        """Whether a fork's call may take the result of the origin's record with the same args."""
        return self.reusable

    def given(self, result: Any) -> Ending:
        """A result that a person gives for a call that does not run. Raises `Invalid` if it does not fit."""
        return Ending.of(result)

    def subject(self, args: Args, run: "Run") -> Subject | None:
        """What the call is to policy, if it is gated."""
        return None

    def stored_args(self, args: Args) -> bytes | None:
        """Return the args as they are stored, if more than the known secrets must be taken out of them."""
        return None

    def credentials(self, args: Args) -> dict[str, str]:
        """Return what `stored_args` blanks, each by a name of its own."""
        return {}

    def same_args(self, recorded: bytes, issued: bytes, *, record_format: int) -> bool:
        """Whether the stored args of a record and of a call stand for the same call."""
        return values.equal(recorded, issued)

    def format_1_forms(self, args: bytes) -> list[bytes]:
        """Return the other forms in which a run of record format 1 may hold a call with these stored args."""
        return []

    def for_agent(self, result: bytes, issued: bytes, read_recorded: Callable[[], bytes]) -> bytes:
        """Return a result as the agent gets it. `issued` is the args of its call, or empty if they are not at hand."""
        return result

    def file_in(self, args: Args) -> bytes:
        """What the call will store as a file, if anything."""
        return b""

    async def close(self) -> None:
        """The daemon is stopping."""

    def label(self, args: Args) -> str:
        """A few words that tell this call from others in a list."""
        return ""

    def excerpt(self, result: Any) -> str:
        """The result, as people want to see it in a list."""
        return "" if result is None else orjson.dumps(result).decode()


class Body(Effect[Args]):
    """The agent runs it. After a crash it runs again, unless it is unsafe."""


class Instant(Effect[Args]):
    """It begins and ends in one commit, so it happens exactly once."""

    @abstractmethod
    def perform(self, args: Args, run: "Run", record: Record) -> Ending: ...


class Waiting(Effect[Args]):
    """Nothing runs: it is a begin in the journal until a person, another run or its deadline ends it."""

    kind: ClassVar[WaitKind]

    def start(self, args: Args, run: "Run", record: Record) -> None:
        """Called in the commit of each begin."""

    def poll(self, run: "Run", record: Record) -> Ending | None:
        """Called after the start, and whenever the run is stirred."""
        return None

    def stop(self, run: "Run", record: Record) -> None:
        """Called if the call is cancelled or fails."""

    def awaited(self, run: "Run", record: Record) -> Awaited:
        return "timer" if self.kind == "timer" else "person"

    def depends_on(self, run: "Run", record: Record) -> "Run | None":
        """Return the one run that can end this wait, if nobody else can and it has not done so yet."""
        return None

    def seconds(self, args: Args) -> float | None:
        return None

    def expire(self, args: Args) -> Ending:
        raise AssertionError(f"{self.function} has no deadline")


class Progress(Protocol):
    """How a task reports before it ends."""

    @property
    def run(self) -> "Run": ...

    @property
    def raw_args(self) -> bytes: ...

    def blanker(self, also: Iterable[str] = ()) -> Rewriter:
        """Return what blanks the daemon's own secrets, and `also` these, in a response."""

    def delta(self, kind: str, text: str, /) -> None: ...

    def charge_on_cancel(self, charge: "Meter") -> None:
        """Say how to learn what the attempt in flight has used, should it be cut short."""

    async def attempt_failed(self, error: str, charge: Charge | None) -> None:
        """Record an attempt that will be tried again. Returns once that is on disk.

        If the budget does not cover another attempt, the task is cancelled instead, and its call is held.
        """


class Meter(Protocol):
    def __call__(self) -> Charge | None: ...


class Task(Effect[Args]):
    """The daemon runs it once its begin is on disk. It outlives the agent's process.

    It is given the exact args, secrets included, and its caller takes the secrets out of all that it reports.
    """

    @abstractmethod
    async def perform(self, args: Args, progress: Progress) -> Ending: ...
