"""Checking what an agent sends, before any of it is matched or recorded."""

from typing import Any

import orjson

from chidori_journal import values
from chidori_journal.entries import Failure
from chidori_journal.errors import Invalid
from chidori_journal.matching import Call
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.effects.base import Ending
from chidorid.runs import wire
from chidorid.runs.run import Run

_KEY_CHARACTERS = 256
_SITE_CHARACTERS = 1024


def call_of(message: pb.Call) -> Call:
    args, site = values.mend(message.args), message.site[:_SITE_CHARACTERS]
    call = Call(message.number, message.parent, message.function, message.key, args, values.digest(args), site)
    call.idempotent, call.started = message.idempotent, message.started and message.function == "step"
    return call


def checked_args(run: Run, call: Call) -> Any:
    """It also takes any credentials out of the call."""
    effects = run.engine.effects
    if call.function not in effects:
        raise Invalid(f"unknown function {call.function[:80]!r}; there are: {', '.join(effects)}")
    if not call.number:
        raise Invalid("a call's number counts from 1")
    if len(call.key) > _KEY_CHARACTERS:
        raise Invalid(f"the key is over the limit of {_KEY_CHARACTERS} characters")
    effect, data = effects[call.function], call.unredacted or call.args
    given = orjson.loads(data) if call.is_valid else values.parse(data, "args", run.engine.limits)
    args = effect.check({} if given is None else given)
    if not call.unredacted and (redacted := effect.redact(args, run)):
        call.unredacted, call.args, call.digest = call.args, redacted, values.digest(redacted)
    return args


def ending_of(run: Run, value: bytes, message: pb.Completion | pb.Finish, name: str, *, is_valid: bool) -> Ending:
    if message.HasField("failure"):
        return Ending(failure=wire.failure_in(message.failure, run.vault))
    value = values.mend(value)
    try:
        if not is_valid:
            values.parse(value, name, run.engine.limits)
    except Invalid as error:
        # The body has run. Recording the refusal keeps it from running again.
        return Ending(failure=Failure(str(error), "chidori.InvalidValue"))
    return Ending(value)
