"""Checking and delivering the signals that come from outside the daemon."""

import math
from dataclasses import dataclass

import orjson

from chidori_journal.errors import Invalid, NoReply
from chidori_journal.model import values
from chidorid.operations.access import Principal
from chidorid.operations.arguments import MAX_NAME_CHARACTERS
from chidorid.runs import signals
from chidorid.runs.asks import Asks, ask_id
from chidorid.runs.run import Run
from chidorid.settings import Settings

_BROWSER_MAILBOX_DIVISOR = 100


@dataclass(frozen=True, slots=True)
class NewSignal:
    """A signal as a caller gives it. `sender` is the person whom the caller names, and `key` may be empty."""

    name: str
    payload: bytes = b""
    key: str = ""
    sender: str = ""
    expects_reply: bool = False


@dataclass(frozen=True, slots=True)
class CheckedSignal:
    """A signal that is fit to be stored. `reply_to` is the id of an ask, and is empty for a plain signal."""

    name: str
    payload: bytes
    key: str
    sender: str
    reply_to: str
    mailbox_limit: int


class Signalling:
    """Delivers signals in two steps, so that a bad one is refused before the run that it would start exists."""

    def __init__(self, asks: Asks, settings: Settings) -> None:
        self._asks = asks
        self._settings = settings

    def check(self, caller: Principal, signal: NewSignal) -> CheckedSignal:
        if not 0 < len(signal.name) <= MAX_NAME_CHARACTERS or len(signal.key) > MAX_NAME_CHARACTERS:
            raise Invalid(f"a signal's name has 1 to {MAX_NAME_CHARACTERS} characters, and its key no more")
        caller.require_may_signal(signal.name)
        payload = values.repair(signal.payload) or b"null"
        values.parse(payload, "the payload", self._settings.value_limits)
        key, sender = signal.key, caller.name_on_record(signal.sender)
        if caller.scope and key:
            # A browser has keys of its own. With another sender's, it could read that reply, or suppress that signal.
            key = f"browser-{values.digest(orjson.dumps([sender, signal.name, key]))}"
        limit = self._settings.limits.mailbox
        if caller.scope:  # A browser must leave room for its back end's signals.
            limit = math.ceil(limit / _BROWSER_MAILBOX_DIVISOR)
        return CheckedSignal(signal.name, payload, key, sender, ask_id(key) if signal.expects_reply else "", limit)

    def deliver(self, run: Run, signal: CheckedSignal) -> bool:
        """Put a signal into the run's mailbox. Returns False if one with the same key came before."""
        payload, limit = run.vault.conceal(signal.payload), signal.mailbox_limit
        if not signal.reply_to:
            return signals.deliver(run, signal.name, payload, signal.sender, signal.key, limit=limit)
        if run.is_finished and not self._asks.state_of(run, signal.reply_to):
            raise NoReply(f"run {run.id} is {run.status}, and takes no more signals")
        return self._asks.deliver(run, signal.reply_to, signal.name, payload, signal.sender, signal.key, limit=limit)
