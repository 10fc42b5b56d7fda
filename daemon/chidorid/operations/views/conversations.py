"""Keeping the conversations of the runs that readers look at."""

import asyncio
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from chidori_common.views.run_view.conversations import Conversations
from chidorid.operations.views.records import RecordViews, family_records, mark_inherited
from chidorid.runs.run import Run

_RECORDS_AT_ONCE = 2000


@dataclass(slots=True)
class _Progress:
    conversations: Conversations = field(default_factory=Conversations)
    read: dict[int, tuple[int, bool]] = field(default_factory=dict)  # By seq, how each prompt stood when it was read.
    after_seq: int = 0  # The calls up to here are from before a `continue_with`, and can no longer change.


class RunConversations:
    """Reads a prompt only when it is new or has changed. What it keeps goes when the run leaves memory."""

    def __init__(self, records: RecordViews) -> None:
        self._records = records
        self._progress: WeakKeyDictionary[Run, _Progress] = WeakKeyDictionary()

    async def of(self, run: Run) -> Conversations:
        progress = self._progress.setdefault(run, _Progress())
        await run.journal.synced()
        settled = next(iter(run.ledger.records), 1) - 1
        for count, (member, record) in enumerate(family_records(run, progress.after_seq, with_earlier=True), 1):
            if record.begin.function == "prompt":
                stands = min(record.positions[-1], member.journal.committed_position), record.set_aside
                if progress.read.get(record.seq) != stands and (view := self._records.of(member, record, brief=False)):
                    mark_inherited(run, [view])
                    progress.conversations.add(view)
                    progress.read[record.seq] = stands
                    await asyncio.sleep(0)  # A prompt can be large, so let other runs go on in between.
            if count % _RECORDS_AT_ONCE == 0:
                await asyncio.sleep(0)
        progress.after_seq = max(progress.after_seq, settled)
        return progress.conversations
