"""Telling a launched program what time it is as it gets each outcome."""

from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Ledger, Record
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.languages.clock_files import ClockFile
from chidorid.runs import instants
from chidorid.runs.run import Run
from chidorid.sessions.messages.gateway_client import FIRST_GATEWAY_NUMBER


class ProgramClock:
    """Gives each outcome its instant and seed: in the message for an SDK, and in the clock file for the gateway."""

    def __init__(self, ledger: Ledger, cursor: Cursor, file: ClockFile | None, live_run: Run | None) -> None:
        """`live_run` is None in a verification, which records nothing."""
        self._ledger = ledger
        self._cursor = cursor
        self._file = file
        self._live_run = live_run
        self._epoch = live_run.epoch if live_run else 0

    def stamp(self, outcome: pb.Outcome, record: Record) -> None:
        """Call this before the outcome is sent."""
        start, run = self._ledger.clock_start, self._live_run
        if start is None or not instants.moves_clock(record):
            return
        if run and self._ledger.clock_epoch != self._epoch and self._cursor.has_claimed_all:
            run.journal.fence(self._epoch)
            instants.go_beyond_record(run, record)
        at_ms = record.instant_ms if start.at_ms else 0
        if self._file and outcome.number >= FIRST_GATEWAY_NUMBER:
            self._file.update(seq=record.seq, at_ms=at_ms, seed=record.seed)
            return
        outcome.at_ms = at_ms
        if record.clock:
            outcome.seed = record.seed
