"""Asks: signals whose sender waits for a reply.

The signal itself goes through the mailbox like any other. Whether it has been answered, and with what, is kept in a
key-value table beside the journal, and commits together with the journal's entries. So a repeated ask finds its reply
with one lookup, however long the run has lived.
"""

import secrets
from dataclasses import dataclass

from chidori_journal.errors import Conflict
from chidori_journal.model.values import digest
from chidori_journal.storage.codec import number_key
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs import signals
from chidorid.runs.run import Run

# A row's key is the run's number, one of these bytes, and the ask's id. A closed row holds the reply.
_OPEN, _CLOSED = b"o", b"c"
ID_PATTERN = r"ask-[0-9a-f]{24}"


@dataclass(frozen=True, slots=True)
class AskState:
    """Where an ask stands. `reply` is JSON. It is empty while the ask is open, and if it was closed without one."""

    is_open: bool
    reply: bytes = b""


def ask_id(key: str) -> str:
    """Return the id of the ask with this idempotency key, or a new id if the key is empty."""
    return f"ask-{digest(key.encode())[:24] if key else secrets.token_hex(12)}"


class Asks:
    """Delivers asks and keeps their replies. An ask reaches its run once, and only its first reply counts."""

    def __init__(self, tables: KeyValueTables) -> None:
        self._tables = tables

    def deliver(self, run: Run, id: str, name: str, payload: bytes, sender: str, key: str, *, limit: int) -> bool:
        """Put an ask into the run's mailbox. Returns False if it came before."""
        if self.state_of(run, id):
            return False
        if not signals.deliver(run, name, payload, sender, key, limit=limit, reply_to=id):
            raise Conflict(f"run {run.id} has had a signal with this key, which expected no reply; use another key")
        self._put(run, _OPEN, id, b"")
        return True

    def state_of(self, run: Run, id: str) -> AskState | None:
        """Return where an ask stands, or None if the run was never asked it. The answer may not be on disk yet."""
        if self._tables.get("asks", _key(run, _OPEN, id)) is not None:
            return AskState(is_open=True)
        reply = self._tables.get("asks", _key(run, _CLOSED, id))
        return None if reply is None else AskState(is_open=False, reply=reply)

    def close(self, run: Run, id: str, reply: bytes) -> None:
        """End an open ask with a reply, or with none if `reply` is empty."""
        self._put(run, _OPEN, id, None)
        self._put(run, _CLOSED, id, reply)

    def close_forgotten(self, run: Run, next_input: bytes) -> None:
        """Before a `continue_with`, end the asks that the agent has taken and whose ids it does not pass on.

        It could never reply to those, so their askers would wait for as long as the run lives.
        """
        unread = {signal.reply_to for signal in run.ledger.mailbox.waiting.values()}
        for id in self._tables.under("asks", _key(run, _OPEN, "")):
            if id.decode() not in unread and id not in next_input:
                self.close(run, id.decode(), b"")

    def _put(self, run: Run, kind: bytes, id: str, value: bytes | None) -> None:
        self._tables.put("asks", _key(run, kind, id), value, run.journal.family)


def _key(run: Run, kind: bytes, id: str) -> bytes:
    return number_key(run.number) + kind + id.encode()
