"""Checking what an agent sends, and taking the secrets out of it, before any of it is matched or recorded."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import orjson

from chidori_journal.errors import Invalid
from chidori_journal.model import values
from chidori_journal.model.entries import Failure
from chidori_journal.model.retries import RetryPolicy
from chidori_journal.replay.matching import Call
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid import wire
from chidorid.effects.base import AgentFunction, Effects, Outcome, Task
from chidorid.persistence.staging import LARGE_ABOVE_BYTES, Staging
from chidorid.redaction.vault import Vault
from chidorid.sessions.messages.gateway_client import FIRST_GATEWAY_NUMBER
from chidorid.settings import Settings
from chidorid.subprocesses import value_check

_KEY_CHARACTERS = 256
_SITE_CHARACTERS = 1024


def call_of(message: pb.Call) -> Call:
    function, args, site = message.function, values.repair(message.args), message.site[:_SITE_CHARACTERS]
    call = Call(message.number, message.parent, function, message.key, args, values.digest(args), site)
    call.idempotent, call.started = message.idempotent, message.started and function == "step"
    if function == "tool" and message.defaults:
        call.defaults = values.repair(message.defaults)
    if message.HasField("retry"):
        call.retry = _retry_policy(message.retry)
    return call


def _retry_policy(given: pb.RetryPolicy) -> RetryPolicy:
    numbers: dict[str, Any] = {field.name: value for field, value in given.ListFields() if field.has_presence}
    return RetryPolicy(
        **numbers, codes=tuple(given.codes), errors=tuple(given.errors), agent_chooses=given.agent_chooses
    )


def is_large(message: pb.Call | pb.Completion | pb.Finish) -> bool:
    """Whether a message must go through `Intake.prepare` first, so that it holds up no other run."""
    return len(_value_of(message)) > LARGE_ABOVE_BYTES


class Intake:
    """Turns one agent's messages into their stored form, in which known secrets are placeholders."""

    def __init__(
        self, effects: Effects, settings: Settings, vault: Vault, record_format: int, staging: Staging | None
    ) -> None:
        """`staging` stores large values ahead of their entries. A session that stores nothing has none."""
        self._effects = effects
        self._settings = settings
        self._vault = vault
        self._record_format = record_format
        self._staging = staging

    def checked_args(self, call: Call) -> Any:
        """Return the call's args as its effect takes them. The first time, this also puts the call in stored form."""
        if call.checked is None:
            given = values.parse(call.exact_args or call.args, "args", self._settings.value_limits)
            self._check(call, given, call.args if call.exact_args else self._vault.concealer().json(call.args))
        return call.checked

    def outcome_of(self, value: bytes, message: pb.Completion | pb.Finish, name: str) -> Outcome:
        """Return the stored form of how a step, a tool or the agent has ended. `name` is for an error message."""
        if message.HasField("failure"):
            return Outcome(failure=wire.failure_in(message.failure, self._vault))
        value = values.repair(value)
        try:
            values.parse(value, name, self._settings.value_limits)
        except Invalid as error:
            # The function has run. Recording the refusal keeps it from running again.
            return Outcome(failure=Failure(self._vault.conceal_text(str(error)), "chidori.InvalidValue"))
        return Outcome(self._vault.conceal(value))

    async def prepare(self, message: pb.Call | pb.Completion | pb.Finish) -> Call | Outcome | None:
        """Do the slow work on a large value off the event loop.

        Whatever is wrong with the value is left for the ordinary checks to find, and to put into words.
        """
        return await (self._large_call(message) if isinstance(message, pb.Call) else self._large_outcome(message))

    def _check(self, call: Call, given: Any, concealed: bytes) -> None:
        """Set `call.checked`. `given` is the parsed args, and `concealed` their text with placeholders."""
        effect = self._effects.get(call.function)
        if effect is None:
            raise Invalid(f"unknown function {call.function[:80]!r}; there are: {', '.join(self._effects)}")
        if not call.number:
            raise Invalid("a call's number counts from 1")
        if len(call.key) > _KEY_CHARACTERS:
            raise Invalid(f"the key is over the limit of {_KEY_CHARACTERS} characters")
        if call.retry:
            call.retry.check(call.function)
        if call.defaults:
            values.parse(call.defaults, "the defaults", self._settings.value_limits)
        exact = effect.check({} if given is None else given)
        stored = exact if concealed is (call.exact_args or call.args) else effect.read(concealed)
        if not call.exact_args:
            self._put_in_stored_form(call, effect.stored_args(stored) or concealed)
            self._vault.learn_from_request(call.number, effect.credentials(exact))
        # What stays inside the daemon (a file, a signal, a child's input) is kept as it is stored.
        call.checked = exact if isinstance(effect, AgentFunction | Task) else stored

    def _put_in_stored_form(self, call: Call, stored: bytes) -> None:
        vault = self._vault
        call.exact_args, call.key = call.args, vault.conceal_text(call.key)
        if stored is not call.args:
            vault.note(stored)
            call.args, call.digest = stored, values.digest(stored)
        # A gateway request has headers that are stored but not matched, and format 1 has prompts in another form.
        may_differ = call.number >= FIRST_GATEWAY_NUMBER or (call.function == "prompt" and self._record_format == 1)
        if stored is not call.exact_args or vault.has_lasting_secrets or may_differ:
            same = partial(self._effects[call.function].same_args, record_format=self._record_format)
            call.matches = partial(vault.matches, issued=stored, same=same)

    async def _large_call(self, message: pb.Call) -> Call:
        call = await asyncio.to_thread(call_of, message)
        if await self._is_valid(call.args):
            concealed = await asyncio.to_thread(self._vault.concealer().json, call.args)
            with suppress(Invalid):
                self._check(call, orjson.loads(call.args), concealed)
        if call.checked is not None and self._staging:
            await self._staging.store_ahead(call.args)
            if content := self._effects[call.function].file_in(call.checked):
                await self._staging.store_ahead(content, is_file=True)
        return call

    async def _large_outcome(self, message: pb.Completion | pb.Finish) -> Outcome | None:
        exact = await asyncio.to_thread(lambda: values.repair(_value_of(message)))
        if message.HasField("failure") or not await self._is_valid(exact):
            return None
        value = await asyncio.to_thread(self._vault.concealer().json, exact)
        if value is not exact:
            self._vault.note(value)
        if self._staging:
            await self._staging.store_ahead(value)
        return Outcome(value)

    async def _is_valid(self, data: bytes) -> bool:
        limits = self._settings.value_limits
        return len(data) <= limits.value_bytes and await asyncio.to_thread(value_check.passes, data, limits)


def _value_of(message: pb.Call | pb.Completion | pb.Finish) -> bytes:
    if isinstance(message, pb.Call):
        return message.args
    return message.result if isinstance(message, pb.Completion) else message.output
