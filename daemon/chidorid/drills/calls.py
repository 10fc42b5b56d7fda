"""Naming recorded calls in the report of a drill."""

from chidori_journal.replay.ledger import Record
from chidori_proto.v1.drills_pb2 import DrillCall
from chidorid.effects import summaries
from chidorid.effects.base import Effects
from chidorid.runs.journal import RunJournal


class CallNames:
    """Describes the calls of one run."""

    def __init__(self, effects: Effects, journal: RunJournal) -> None:
        self._effects = effects
        self._journal = journal

    def of(self, record: Record | None) -> DrillCall:
        """None stands for the start of the run."""
        if record is None:
            return DrillCall(description="the start")
        description = summaries.describe(self._effects, record.begin.function, self._journal.args_of(record))
        return DrillCall(seq=record.seq, description=description, site=record.begin.site)

    def in_words(self, record: Record) -> str:
        call = self.of(record)
        return f"seq {call.seq}, {call.description}" + (f" ({call.site})" if call.site else "")
