"""The kinds of effect, which differ in who runs them and in what a crash does to them.

An effect sees its run only through an `EffectContext`. It neither writes to the journal nor talks to the agent: it
returns an `Outcome`, and the daemon records that before anyone sees it.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import orjson

from chidori_journal.model import values
from chidori_journal.model.entries import Charge, Failure, Usage, WaitKind
from chidori_journal.model.facts import Awaited
from chidori_journal.model.files import File
from chidori_journal.replay.ledger import Record
from chidori_proto.v1.common_pb2 import Source
from chidorid.effects.context import EffectContext, Progress
from chidorid.policy.rules import Subject
from chidorid.rate_limits.demands import Demand
from chidorid.validation import Shape

Args = TypeVar("Args", bound=Shape)


@dataclass(frozen=True, slots=True)
class FileChanges:
    """Entries to put into the workspace, or to delete. `contents` has those of their blobs that are not stored yet."""

    entries: Mapping[str, File | None]
    contents: Sequence[bytes]


@dataclass(frozen=True, slots=True)
class Setback:
    """How an attempt of a task has gone wrong, for a retry policy to judge. Without one, it is never retried."""

    summary: str = ""  # This describes an outcome that is no failure, such as an HTTP 503.
    code: int = 0  # the HTTP status or the exit code
    is_transient: bool = True  # It is retried unless the policy chooses for itself.
    may_have_happened: bool = True  # It is not known that the attempt had no effect.
    retry_after_s: float = 0


@dataclass(slots=True)
class Outcome:
    """How a call has ended: with a JSON value or with a failure, and at what cost."""

    value: bytes = b""
    failure: Failure | None = None
    charge: Charge | None = None
    warning: str = ""
    # The call succeeded, but its value reports a failure (such as an HTTP 500), so retrying the run repeats the call.
    soft_failure: bool = False
    files: FileChanges | None = None  # These commit together with the end of the call.
    setback: Setback | None = None

    @staticmethod
    def of(result: Any, *, charge: Charge | None = None, warning: str = "") -> "Outcome":
        return Outcome(orjson.dumps(result), charge=charge, warning=warning)

    @staticmethod
    def failed(kind: str, message: str) -> "Outcome":
        """Return a failure that SDKs raise as their error class named `kind`."""
        return Outcome(failure=Failure(message, f"chidori.{kind}"))


class Effect(ABC, Generic[Args]):
    """One function that agents can call. Subclass `AgentFunction`, `Instant`, `Waiting` or `Task`, not this class.

    An effect needs a `function` name and the `shape` of its args. Every method here has a default that suits most.
    """

    function: ClassVar[str]
    shape: type[Args]
    # After a retry, a recorded result may stand in for a new call with the same args.
    copyable: ClassVar[bool] = True
    # In a fork, the origin's result may stand in for a new call with the same args.
    reusable: ClassVar[bool] = True

    def check(self, args: Any) -> Args:
        """Turn the JSON value that an agent sent into `shape`, or raise `Invalid`."""
        return self.shape.check(args, "args")

    def read(self, args: bytes) -> Args:
        """Parse args that were checked before they were stored."""
        return self.check(orjson.loads(args) or {})

    def recorded(self, context: EffectContext, record: Record) -> Args:
        return self.read(context.recorded_args(record))

    def is_unsafe(self, args: Args, *, idempotent: bool) -> bool:
        """Whether only a person can say that the call may run again after it was interrupted."""
        return False

    def only_reads(self, args: Args) -> bool:
        """Whether a retried step or tool makes this call anew. Otherwise it gets the earlier attempt's result."""
        return not self.copyable

    def prepare(self, args: Args, context: EffectContext, sent: Mapping[str, Source]) -> None:
        """Check a new call against the world, and raise `Invalid` before it is recorded. `sent` has child code."""

    def can_reuse(self, args: Args, context: EffectContext, origin_id: str, record: Record) -> bool:
        """Whether a fork's call may take the result of `record`, which its origin made with the same args."""
        return self.reusable

    def given(self, result: Any) -> Outcome:
        """Return the outcome for a result that a person gives in place of running the call, or raise `Invalid`."""
        return Outcome.of(result)

    def subject(self, args: Args, context: EffectContext) -> Subject | None:
        """Return what policy rules are matched against, or None if policy does not cover this call."""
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
        """Return what the call will store as a file, if anything, so that a large one can be stored ahead."""
        return b""

    def label(self, args: Args) -> str:
        """Return a few words that tell this call from others in a list."""
        return ""

    def excerpt(self, result: Any) -> str:
        """Return the result as people want to see it in a list."""
        return "" if result is None else orjson.dumps(result).decode()

    async def close(self) -> None:
        """Release what the effect holds, since the daemon is stopping."""


# Every effect of the daemon, by its function's name.
Effects = Mapping[str, Effect[Any]]


class AgentFunction(Effect[Args]):
    """An effect that the agent runs in its own process. After a crash it runs again, unless it is unsafe."""


class Instant(Effect[Args]):
    """An effect that begins and ends in one commit, so it happens exactly once. It must not block."""

    @abstractmethod
    def perform(self, args: Args, context: EffectContext, record: Record) -> Outcome: ...


class Waiting(Effect[Args]):
    """An effect in which nothing runs. Its call stays open until a person, another run or its deadline ends it."""

    kind: ClassVar[WaitKind]

    def start(self, args: Args, context: EffectContext, record: Record) -> Outcome | None:
        """Set up the wait, in the commit that begins the call. Return an outcome to end the call at once."""
        return None

    def poll(self, context: EffectContext, record: Record) -> Outcome | None:
        """Return the outcome if the wait is over. This is called after `start`, and whenever the run is notified."""
        return None

    def stop(self, context: EffectContext, record: Record) -> None:
        """Undo what `start` set up, since the call was cancelled or has failed."""

    def awaited(self, context: EffectContext, record: Record) -> Awaited:
        return "timer" if self.kind == "timer" else "person"

    def depends_on(self, context: EffectContext, record: Record) -> str:
        """Return the id of the one run that can end this wait, or nothing if anyone else can too."""
        return ""

    def seconds(self, args: Args) -> float | None:
        """Return how long the call may wait before `expire` ends it, or None if it has no deadline."""
        return None

    def expire(self, args: Args) -> Outcome:
        raise AssertionError(f"{self.function} has no deadline")


class Task(Effect[Args]):
    """An effect that the daemon runs once the call's begin is on disk. It outlives the agent's process.

    It is given the exact args, secrets included. Its caller takes the secrets out of all that it reports.
    """

    @abstractmethod
    async def perform(self, args: Args, progress: Progress) -> Outcome: ...

    def demand(self, args: Args, context: EffectContext) -> Demand | None:
        """Return what the call's first request asks of the shared limits, or None if no limit can cover it."""
        return None


class PaidTask(Task[Args]):
    """A task that costs money, and so counts against a budget."""

    @abstractmethod
    def load_prices(self) -> "asyncio.Future[None]":
        """Start loading the price list. Until that is done, `reserve` and `cost` would block the event loop."""

    @abstractmethod
    def reserve(self, args: Args, context: EffectContext) -> Charge | None:
        """Return the charge for this request if its usage never arrives, or None if it cannot be sent."""

    @abstractmethod
    def input_cost(self, args: Args, context: EffectContext) -> float:
        """Estimate what merely sending a large request costs. Return 0 for a small one, or if there is no price."""

    @abstractmethod
    def cost(self, model: str, usage: Usage) -> float | None:
        """Return what this usage costs at today's prices, or None if the model has no price."""
