"""A run's mailbox."""

from collections.abc import Container
from typing import TYPE_CHECKING, Any

import orjson

from chidori_journal.errors import WrongState
from chidori_journal.model.entries import Consumed, PutBack, Signalled
from chidori_journal.replay.ledger import Record
from chidorid.clock import now_ms

if TYPE_CHECKING:
    from chidorid.runs.run import Run


class Signals:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._journal = run.journal

    def deliver(self, name: str, payload: bytes, sender: str, key: str = "", *, must_fit: bool = True) -> bool:
        """False if one with this key came before."""
        run, mailbox = self._run, self._journal.ledger.mailbox
        if key in mailbox.keys:
            return False
        if run.is_finished:
            raise WrongState(f"run {run.id} is {run.state.status}, and takes no more signals")
        if must_fit and len(mailbox.waiting) >= (limit := run.engine.config.limits.mailbox):
            raise WrongState(f"run {run.id} has {limit:,} signals waiting, the limit (limits.mailbox); try again later")
        self._journal.append(Signalled(name, sender, now_ms(), key), payload)
        run.calls.stir()
        return True

    def has(self, names: Container[str], sender: str) -> bool:
        mailbox = self._journal.ledger.mailbox
        return mailbox.first(names, sender) is not None

    def take(self, record: Record, names: Container[str], sender: str = "") -> dict[str, Any] | None:
        mailbox = self._journal.ledger.mailbox
        position = mailbox.first(names, sender)
        if position is None:
            return None
        signal = mailbox.waiting[position]
        self._journal.append(Consumed(record.seq, position))
        return {"name": signal.name, "payload": orjson.Fragment(self._journal.value(position)), "sender": signal.sender}

    def put_back(self, record: Record) -> None:
        """The call's cancel crossed its outcome."""
        if record.seq in self._journal.ledger.mailbox.taken:
            self._journal.append(PutBack(record.seq))
            self._run.calls.stir()
