"""One reader's events, in batches of a bounded size."""

import asyncio
import zlib
from dataclasses import dataclass
from typing import Literal, cast

import orjson

from chidori_common.views import events, shapes
from chidori_journal.model.lifecycle import FINISHED
from chidori_journal.model.state import RunState
from chidorid.operations.access import RunScope
from chidorid.operations.views.events.cursors import Cursor
from chidorid.operations.views.events.journals import CallChange, JournalReader, Step
from chidorid.operations.views.events.streams import Piece
from chidorid.operations.views.records import RecordViews
from chidorid.operations.views.runs import RunViews

CallDetail = Literal["brief", "full", "none"]

_BATCH_BYTES = 64 * 1024
_STEPS_PER_TURN = 32  # Other work goes on after this many.
_ALL_KINDS = frozenset({"text", "reasoning", "tool_call", "stdout", "stderr"})


@dataclass(frozen=True, slots=True)
class Event:
    """`data` is one of `events.Event`, as JSON."""

    id: str
    type: str
    data: bytes


class EventReader:
    """Builds the events that follow a cursor. A status comes only after every call that led to it.

    With a `scope`, the reader is a browser, and gets nothing but statuses and the text of replies.
    """

    def __init__(
        self, cursor: Cursor, views: RunViews, records: RecordViews, *, calls: CallDetail, scope: RunScope | None
    ) -> None:
        self.cursor = cursor
        self.is_behind = False  # The last batch was full, so another may be ready at once.
        self._views = views
        self._records = records
        self._is_browser = scope is not None
        self._calls = "none" if self._is_browser else calls
        self._kinds = frozenset({"text"}) if self._is_browser else _ALL_KINDS
        self._journals = JournalReader(scope)

    async def next_batch(self) -> list[Event]:
        cursor, batch, size = self.cursor, [], 0
        state = await self._views.committed_state(cursor.root.run)
        cursor.has_ended, self.is_behind = False, True
        for count, step in enumerate(self._journals.read(cursor.root), 1):
            if shown := await self._shown(step):
                batch.append(event := self._event(shown))
                size += len(event.id) + len(event.data)
                if size >= _BATCH_BYTES:
                    return batch
            if count % _STEPS_PER_TURN == 0:
                await asyncio.sleep(0)
        self.is_behind = False
        status = self._status(state)
        if (checksum := zlib.crc32(orjson.dumps(status))) != cursor.status_checksum:
            cursor.status_checksum = checksum
            batch.append(self._event(status))
        # The children of a finished run may still be cleaning up, but the run's own outcome is final.
        if state.progress.status in FINISHED:
            cursor.has_ended = True
            batch.append(self._event({"type": "end", "status": state.progress.status.value}))
        return batch

    def _event(self, shown: events.Event) -> Event:
        return Event(self.cursor.id, shown["type"], orjson.dumps(shown))

    async def _shown(self, step: Step) -> events.Event | None:
        match step:
            case Piece(seq, "reset"):
                return {"type": "reset", "seq": seq}
            case Piece(seq, kind, text) if text and kind in self._kinds:
                return cast(events.PieceEvent, {"type": kind, "seq": seq, "text": text})
            case CallChange(run, record) if self._calls != "none":
                (view,), _ = await self._records.page([(run, record)], brief=self._calls == "brief")
                if self._calls == "brief":
                    return {"type": "call", "call": shapes.brief_record(view)}
                return {
                    "type": "call",
                    "call": cast(events.FullCall, {**shapes.brief_record(view), **shapes.record(view)}),
                }
            case CallChange(run, record, ends_stream=True) if ended := self._records.of(run, record, brief=True):
                return {"type": "stream_end", "seq": record.seq, "state": ended.state}
        return None

    def _status(self, state: RunState) -> events.StatusEvent:
        if self._is_browser:
            return {"type": "status", "run": {"run_id": state.id, "status": state.progress.status.value}}
        return {"type": "status", "run": shapes.live_run(self._views.of(state))}
