"""Checking what an agent sends, before any of it is matched or recorded."""

from collections.abc import Callable
from typing import Any

from chidori_journal import values
from chidori_journal.entries import Failure
from chidori_journal.errors import Invalid
from chidori_journal.matching import Call
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.effects.base import Ending
from chidorid.runs import wire
from chidorid.runs.run import Run

Parse = Callable[[bytes, str, values.Limits], Any]

_KEY_CHARACTERS = 256
_SITE_CHARACTERS = 1024


def call_of(message: pb.Call) -> Call:
    function, args, site = message.function, values.mend(message.args), message.site[:_SITE_CHARACTERS]
    call = Call(message.number, message.parent, function, message.key, args, values.digest(args), site)
    call.idempotent, call.started = message.idempotent, message.started and function == "step"
    return call


def checked_args(run: Run, call: Call, parse: Parse = values.parse) -> Any:
    """The first time, it also takes any credentials out of the call."""
    if call.checked is not None:
        return call.checked
    effect = run.engine.effects.get(call.function)
    if effect is None:
        raise Invalid(f"unknown function {call.function[:80]!r}; there are: {', '.join(run.engine.effects)}")
    if not call.number:
        raise Invalid("a call's number counts from 1")
    if len(call.key) > _KEY_CHARACTERS:
        raise Invalid(f"the key is over the limit of {_KEY_CHARACTERS} characters")
    given = parse(call.unredacted or call.args, "args", run.engine.limits)
    args = effect.check({} if given is None else given)
    if not call.unredacted and (redacted := effect.redact(args, run)):
        call.unredacted, call.args, call.digest = call.args, redacted, values.digest(redacted)
    call.checked = args
    return args


def ending_of(run: Run, value: bytes, message: pb.Completion | pb.Finish, name: str) -> Ending:
    if message.HasField("failure"):
        return Ending(failure=wire.failure_in(message.failure, run.vault))
    value = values.mend(value)
    try:
        values.parse(value, name, run.engine.limits)
    except Invalid as error:
        # The body has run. Recording the refusal keeps it from running again.
        return Ending(failure=Failure(str(error), "chidori.InvalidValue"))
    return Ending(value)
