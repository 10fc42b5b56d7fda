"""Storing notifications with their events, and seeing them delivered."""

import asyncio
import secrets
import struct
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import structlog

from chidori_journal.errors import Damaged, NotFound
from chidori_journal.storage.operations import KeyValueTable, PutKeys
from chidori_journal.storage.store import Store
from chidori_proto.v1.admin_pb2 import ReceiverStatus
from chidorid.clock import now_ms
from chidorid.notifications import events, fingerprints
from chidorid.notifications.deliveries import Deliveries
from chidorid.notifications.posting import Poster, Refusal
from chidorid.notifications.receivers import ID_BYTES, Receiver
from chidorid.persistence.committer import Committer
from chidorid.runs.run import Run

log = structlog.get_logger(__name__)

_TABLE: KeyValueTable = "notifications"
_MESSAGE_ID_BYTES = 16
_KEY = struct.Struct(f">QQ{_MESSAGE_ID_BYTES}s{ID_BYTES}s")


class _Key(NamedTuple):
    """The key of a stored notification. It begins with the run's number, so deleting the run deletes the row."""

    run_number: int
    at_ms: int
    message_id: bytes
    receiver_id: bytes

    @staticmethod
    def of(packed: bytes) -> "_Key":
        return _Key(*_KEY.unpack(packed))

    @property
    def packed(self) -> bytes:
        return _KEY.pack(*self)


class Notifier:
    """Looks at each write of a run, and adds a row to it for each event and each receiver that wants that event."""

    def __init__(
        self, store: Store, committer: Committer, poster: Poster, receivers: list[Receiver], *, is_shared: bool
    ) -> None:
        self._is_shared = is_shared
        self._store = store
        self._committer = committer
        self._poster = poster
        self._receivers = {receiver.id: receiver for receiver in receivers}
        self._deliveries: dict[bytes, Deliveries] = {}
        self._is_stopped = False

    def start(self) -> None:
        """Take up the notifications that are stored."""
        if self._is_shared and self._receivers:
            self._committer.submit(
                PutKeys([("notes", fingerprints.NOTE, fingerprints.encode(self._receivers.values()))])
            )
        for key in sorted(self._stored_keys(), key=lambda key: key.at_ms):
            self._deliver(key)

    def configure(self, receivers: list[Receiver]) -> None:
        """Take on the receivers of a new config, and try again at once whatever has failed."""
        self._receivers = {receiver.id: receiver for receiver in receivers}
        for receiver_id, deliveries in list(self._deliveries.items()):
            if receiver_id in self._receivers:
                deliveries.retry_now()
            else:
                self._deliveries.pop(receiver_id).stop()
        self.start()

    async def stop(self) -> None:
        self._is_stopped = True
        tasks = [task for deliveries in self._deliveries.values() for task in deliveries.stop()]
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._poster.close()

    def observe(self, run: Run) -> None:
        """Call this before each write of a run, once its status has been derived."""
        if not self._receivers or run.state.relations.backtest:
            return
        journal = run.journal
        before = journal.state_before_write
        for event in () if before is run.state else events.between(before, run.state):
            at_ms, message_id = now_ms(), secrets.token_bytes(_MESSAGE_ID_BYTES)
            for receiver_id in self._wanting(event.name):
                key = _Key(run.number, at_ms, message_id, receiver_id)
                body = events.payload(event, run.state, run.root.id, at_ms)
                self._committer.put_row(_TABLE, key.packed, body, journal.family)
                journal.after_commit(partial(self._deliver, key))

    def status(self) -> Iterator[ReceiverStatus]:
        keys = self._stored_keys() if self._receivers else []
        for receiver_id, receiver in self._receivers.items():
            times_ms = [key.at_ms for key in keys if key.receiver_id == receiver_id]
            deliveries = self._deliveries.get(receiver_id)
            yield ReceiverStatus(
                origin=receiver.origin,
                pending=len(times_ms),
                oldest_at_ms=min(times_ms, default=0),
                error=deliveries.error if deliveries and times_ms else "",
            )

    def _stored_keys(self) -> list[_Key]:
        try:
            return [_Key.of(key) for key, _ in self._store.scan_keys(_TABLE)]
        except Damaged as error:  # The daemon must still start, so that the damage can be looked into.
            log.error("cannot read the notifications", error=str(error))
            return []

    def _wanting(self, event_name: str) -> list[bytes]:
        return [receiver_id for receiver_id, receiver in self._receivers.items() if event_name in receiver.events]

    def _deliver(self, key: _Key) -> None:
        if self._is_stopped:
            return
        if key.receiver_id not in self._receivers:
            self._pass_on(key)
            return
        if key.receiver_id not in self._deliveries:
            self._deliveries[key.receiver_id] = Deliveries(self._attempt)
        self._deliveries[key.receiver_id].add(key.packed)

    def _pass_on(self, key: _Key) -> None:
        """Give a notification whose URL has left the config to the receivers that now want its event.

        The URL may only have been corrected. If no receiver wants the event, the row stays, in case one comes back.
        """
        body = self._store.get_key(_TABLE, key.packed)
        heirs = [key._replace(receiver_id=each) for each in self._wanting(events.name_in(body))] if body else []
        if heirs:
            self._committer.submit(PutKeys([(_TABLE, key.packed, None), *((_TABLE, x.packed, body) for x in heirs)]))
        for heir in heirs:
            self._committer.after_pending(partial(self._deliver, heir))

    async def _attempt(self, packed: bytes) -> Refusal | None:
        key, body = _Key.of(packed), self._store.get_key(_TABLE, packed)
        receiver = self._receivers[key.receiver_id]
        if body is None:  # Its run has been deleted.
            return None
        if self._has_run(key) and (refusal := await self._poster.post(receiver, f"msg_{key.message_id.hex()}", body)):
            log.warning("notification failed", receiver=receiver.origin, error=refusal.error)
            return refusal
        await self._committer.commit(PutKeys([(_TABLE, packed, None)]))
        return None

    def _has_run(self, key: _Key) -> bool:
        """A row that was passed on just as its run was deleted may have outlived the run."""
        try:
            self._store.run_by_number(key.run_number)
        except NotFound:
            return False
        return True
