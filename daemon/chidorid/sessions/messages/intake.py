"""Checking what an agent sends, before any of it is matched or recorded."""

from functools import partial
from typing import Any

from chidori_journal.errors import Invalid
from chidori_journal.model import values
from chidori_journal.model.entries import Failure
from chidori_journal.replay.matching import Call
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid import wire
from chidorid.effects.base import Body, Ending, Task
from chidorid.redaction.vault import Vault
from chidorid.runs.run import Run
from chidorid.sessions.messages.gateway_client import FIRST_NUMBER

_KEY_CHARACTERS = 256
_SITE_CHARACTERS = 1024


def call_of(message: pb.Call) -> Call:
    function, args, site = message.function, values.repair(message.args), message.site[:_SITE_CHARACTERS]
    call = Call(message.number, message.parent, function, message.key, args, values.digest(args), site)
    call.idempotent, call.started = message.idempotent, message.started and function == "step"
    if function == "tool" and message.defaults:
        call.defaults = values.repair(message.defaults)
    return call


def checked_args(run: Run, vault: Vault, call: Call) -> Any:
    """Return the call's args as its effect takes them. The first time, this also puts the call in its stored form."""
    if call.checked is None:
        given = values.parse(call.exact_args or call.args, "args", run.engine.limits)
        take_args(run, vault, call, given, call.args if call.exact_args else vault.concealer().json(call.args))
    return call.checked


def take_args(run: Run, vault: Vault, call: Call, given: Any, concealed: bytes) -> None:
    """`given` is the args parsed, and `concealed` their text with placeholders for the known secrets."""
    effect = run.engine.effects.get(call.function)
    if effect is None:
        raise Invalid(f"unknown function {call.function[:80]!r}; there are: {', '.join(run.engine.effects)}")
    if not call.number:
        raise Invalid("a call's number counts from 1")
    if len(call.key) > _KEY_CHARACTERS:
        raise Invalid(f"the key is over the limit of {_KEY_CHARACTERS} characters")
    if call.defaults:
        values.parse(call.defaults, "the defaults", run.engine.limits)
    exact = effect.check({} if given is None else given)
    stored = exact if concealed is (call.exact_args or call.args) else effect.read(concealed)
    if not call.exact_args:
        _put_in_stored_form(run, vault, call, effect.stored_args(stored) or concealed)
        vault.learn_from_request(call.number, effect.credentials(exact))
    # What stays inside the daemon (a file, a signal, a child's input) is kept as it is stored.
    call.checked = exact if isinstance(effect, Body | Task) else stored


def ending_of(run: Run, vault: Vault, value: bytes, message: pb.Completion | pb.Finish, name: str) -> Ending:
    """Return the stored form of how a body or the agent has ended."""
    if message.HasField("failure"):
        return Ending(failure=wire.failure_in(message.failure, vault))
    value = values.repair(value)
    try:
        values.parse(value, name, run.engine.limits)
    except Invalid as error:
        # The body has run. Recording the refusal keeps it from running again.
        return Ending(failure=Failure(vault.conceal_text(str(error)), "chidori.InvalidValue"))
    return Ending(vault.conceal(value))


def _put_in_stored_form(run: Run, vault: Vault, call: Call, stored: bytes) -> None:
    effect = run.engine.effects[call.function]
    call.exact_args, call.key = call.args, vault.conceal_text(call.key)
    if stored is not call.args:
        vault.note(stored)
        call.args, call.digest = stored, values.digest(stored)
    # A request to the gateway has headers that are stored but not matched, and format 1 has prompts in another form.
    may_differ = call.number >= FIRST_NUMBER or (call.function == "prompt" and run.state.record_format == 1)
    if stored is not call.exact_args or vault.has_lasting_secrets or may_differ:
        same = partial(effect.same_args, record_format=run.state.record_format)
        call.matches = partial(vault.matches, issued=stored, same=same)
