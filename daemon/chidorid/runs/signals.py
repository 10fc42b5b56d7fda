"""Putting signals into a run's mailbox, and taking them out. The mailbox is part of the journal."""

from collections.abc import Container
from typing import Any

import orjson

from chidori_journal.errors import WrongState
from chidori_journal.model.entries import Consumed, PutBack, Signalled
from chidori_journal.replay.ledger import Record
from chidorid.clock import now_ms
from chidorid.runs.run import Run


def deliver(
    run: Run, name: str, payload: bytes, sender: str, key: str = "", *, limit: int | None, reply_to: str = ""
) -> bool:
    """Add a signal, unless `limit` are waiting already. Returns False if a signal with this key came before."""
    mailbox = run.ledger.mailbox
    if key in mailbox.keys or key in run.earlier_signal_keys:
        return False
    if run.is_finished:
        raise WrongState(f"run {run.id} is {run.status}, and takes no more signals")
    if limit is not None and len(mailbox.waiting) >= limit:
        raise WrongState(f"run {run.id} has {limit:,} signals waiting, the limit (limits.mailbox); try again later")
    run.journal.append(Signalled(name, sender, now_ms(), key, reply_to), payload)
    run.notify()
    return True


def is_waiting(run: Run, names: Container[str], sender: str) -> bool:
    return run.ledger.mailbox.first(names, sender) is not None


def take(run: Run, record: Record, names: Container[str], sender: str = "") -> dict[str, Any] | None:
    """Give the oldest signal with one of these names to a call, and return it as the agent gets it."""
    mailbox = run.ledger.mailbox
    position = mailbox.first(names, sender)
    if position is None:
        return None
    signal = mailbox.waiting[position]
    run.journal.append(Consumed(record.seq, position))
    taken = {"name": signal.name, "payload": orjson.Fragment(run.journal.value(position)), "sender": signal.sender}
    if signal.reply_to:
        taken["reply_to"] = signal.reply_to
    return taken


def put_back(run: Run, record: Record) -> None:
    """Return the signal that a call took, if any. The agent cancelled the call while its outcome was on the way."""
    if record.seq in run.ledger.mailbox.taken:
        run.journal.append(PutBack(record.seq))
        run.notify()
