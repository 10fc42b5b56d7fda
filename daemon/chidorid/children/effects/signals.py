"""`wait_signal` and `poll_signal` take a signal from the run's mailbox, and `reply` answers one."""

from typing import Annotated, Any

import orjson
from pydantic import Field

from chidori_journal.model.facts import Awaited
from chidori_journal.replay.ledger import Record
from chidorid.children.actors import Actors
from chidorid.children.factory import ChildFactory
from chidorid.effects.base import Instant, Outcome, Waiting
from chidorid.effects.context import EffectContext
from chidorid.effects.timers import Seconds
from chidorid.runs import signals
from chidorid.runs.asks import ID_PATTERN, Asks
from chidorid.runs.family import awaited_by_waiting_for
from chidorid.validation import Shape

Name = Annotated[str, Field(min_length=1, max_length=256)]


class PollArgs(Shape):
    """The names of the signals that are wanted."""

    names: list[Name] = Field(min_length=1, max_length=100)


class WaitArgs(PollArgs):
    """The signals to wait for. With a `sender`, only that run's count."""

    timeout: Seconds | None = None
    sender: str = ""


class PollSignal(Instant[PollArgs]):
    """Gives the oldest matching signal, or null if none is waiting."""

    function = "poll_signal"
    shape = PollArgs

    def __init__(self, factory: ChildFactory) -> None:
        self._factory = factory

    def label(self, args: PollArgs) -> str:
        return ", ".join(args.names)

    def perform(self, args: PollArgs, context: EffectContext, record: Record) -> Outcome:
        return Outcome.of(signals.take(self._factory.caller(context), record, args.names))


class WaitSignal(Waiting[WaitArgs]):
    """Ends with a matching signal, with null at its timeout, or with `Stranded` once its sender has ended."""

    function = "wait_signal"
    shape = WaitArgs
    kind = "signal"

    def __init__(self, factory: ChildFactory, actors: Actors) -> None:
        self._factory = factory
        self._actors = actors

    def label(self, args: WaitArgs) -> str:
        return ", ".join(args.names)

    def seconds(self, args: WaitArgs) -> float | None:
        return args.timeout

    def expire(self, args: WaitArgs) -> Outcome:
        return Outcome.of(None)

    def start(self, args: WaitArgs, context: EffectContext, record: Record) -> None:
        if args.sender:
            run = self._factory.caller(context)
            self._actors.observe(run, self._actors.find(run, args.sender))

    def poll(self, context: EffectContext, record: Record) -> Outcome | None:
        run, args = self._factory.caller(context), self.recorded(context, record)
        sender = self._actors.find(run, args.sender) if args.sender else None
        if signal := signals.take(run, record, args.names, sender.id if sender else ""):
            return Outcome.of(signal)
        if sender and sender.is_finished:
            return Outcome.failed("Stranded", f"{args.sender} is {sender.status}, and will send nothing more")
        # Someone outside could still signal. But an actor's failure that nobody knows of must not be waited out.
        if args.timeout is None and not sender and (why := self._actors.take_unreported_failure(run, record)):
            return Outcome.failed("Stranded", f"no actor is left to send {self.label(args)}: {why}")
        return None

    def depends_on(self, context: EffectContext, record: Record) -> str:
        run, args = self._factory.caller(context), self.recorded(context, record)
        sender = self._actors.find(run, args.sender) if args.sender else None
        return "" if sender is None or signals.is_waiting(run, args.names, sender.id) else sender.id

    def awaited(self, context: EffectContext, record: Record) -> Awaited:
        senders = self._actors.senders(self._factory.caller(context))
        return awaited_by_waiting_for(senders) if senders else "person"


class ReplyArgs(Shape):
    """A reply, and the `reply_to` of the signal that it answers. A signal that expects no reply has none."""

    to: str = Field(default="", pattern=f"^({ID_PATTERN})?$")
    value: Any = None


class Reply(Instant[ReplyArgs]):
    """Gives an ask its reply, and says whether this was the one that counts."""

    function = "reply"
    shape = ReplyArgs
    reusable = False

    def __init__(self, factory: ChildFactory, asks: Asks) -> None:
        self._factory = factory
        self._asks = asks

    def label(self, args: ReplyArgs) -> str:
        return args.value if isinstance(args.value, str) else orjson.dumps(args.value).decode()

    def perform(self, args: ReplyArgs, context: EffectContext, record: Record) -> Outcome:
        run = self._factory.caller(context)
        state = self._asks.state_of(run, args.to) if args.to else None
        if state and state.is_open:
            self._asks.close(run, args.to, orjson.dumps(args.value))
            return Outcome.of(True)
        # This is no error, since a run that is retried may rightly come to reply again.
        if state:
            why = "has had a reply already" if state.reply else "was left behind by continue_with"
            return Outcome.of(False, warning=f"this reply went to nobody, since its ask {why}")
        # These kinds of run have the signals of another run, whose askers do not wait for this one.
        relations = run.state.relations
        if args.to and not (relations.origin or relations.backtest or run.state.identity.is_imported):
            return Outcome.failed(
                "InvalidCall", f"run {run.id} was never asked {args.to}; only the asked run can reply"
            )
        return Outcome.of(False)
