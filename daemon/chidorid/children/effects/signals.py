"""`wait_signal` and `poll_signal`: taking from the run's mailbox."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from chidori_journal.model.state import Awaited
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Ending, Instant, Waiting
from chidorid.effects.timers import Seconds
from chidorid.validation import Shape

if TYPE_CHECKING:
    from chidorid.runs.run import Run

Name = Annotated[str, Field(min_length=1, max_length=256)]


class PollArgs(Shape):
    names: list[Name] = Field(min_length=1, max_length=100)


class WaitArgs(PollArgs):
    timeout: Seconds | None = None
    sender: str = ""


class PollSignal(Instant[PollArgs]):
    function = "poll_signal"
    shape = PollArgs

    def label(self, args: PollArgs) -> str:
        return ", ".join(args.names)

    def perform(self, args: PollArgs, run: "Run", record: Record) -> Ending:
        return Ending.of(run.signals.take(record, args.names))


class WaitSignal(Waiting[WaitArgs]):
    function = "wait_signal"
    shape = WaitArgs
    kind = "signal"

    def label(self, args: WaitArgs) -> str:
        return ", ".join(args.names)

    def seconds(self, args: WaitArgs) -> float | None:
        return args.timeout

    def expire(self, args: WaitArgs) -> Ending:
        return Ending.of(None)

    def start(self, args: WaitArgs, run: "Run", record: Record) -> None:
        if args.sender:
            run.actors.observe(run.actors.find(args.sender))

    def poll(self, run: "Run", record: Record) -> Ending | None:
        args = self.recorded(run, record)
        sender = run.actors.find(args.sender) if args.sender else None
        if signal := run.signals.take(record, args.names, sender.id if sender else ""):
            return Ending.of(signal)
        if sender and sender.is_finished:
            return Ending.failed("Stranded", f"{args.sender} is {sender.state.status}, and will send nothing more")
        # Someone outside could still signal. But an actor's failure that nobody has heard of must not be waited out.
        if args.timeout is None and not sender and (why := run.actors.take_unheard_failure(record)):
            return Ending.failed("Stranded", f"no actor is left to send {self.label(args)}: {why}")
        return None

    def depends_on(self, run: "Run", record: Record) -> "Run | None":
        args = self.recorded(run, record)
        sender = run.actors.find(args.sender) if args.sender else None
        return None if sender is None or run.signals.has(args.names, sender.id) else sender

    def awaited(self, run: "Run", record: Record) -> Awaited:
        senders = run.actors.senders()
        return run.family.awaited_of(senders) if senders else "person"
