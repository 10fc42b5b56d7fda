"""A task that the daemon is performing: what it has streamed and spent so far, and the stored form of its outcome."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import orjson
import structlog

from chidori_common.redaction.placeholders import Rewriter
from chidori_journal.model.entries import AttemptFailed, Charge
from chidori_journal.replay.ledger import Record
from chidorid.clock import now_ms
from chidorid.effects.base import Ending, Meter
from chidorid.persistence.staging import LARGE_ABOVE_BYTES
from chidorid.redaction import deltas
from chidorid.redaction.deltas import Delta
from chidorid.redaction.vault import rewrite_failure

if TYPE_CHECKING:
    from chidorid.runs.run import Run

log = structlog.get_logger(__name__)


class Underway:
    """A task in flight. It implements `Progress`."""

    def __init__(self, run: "Run", record: Record) -> None:
        self.deltas: list[Delta] = []  # as the agent gets them
        self.meter: Meter = lambda: None
        self.task: asyncio.Task[None] | None = None
        self._run = run
        self._record = record
        if record.deltas_position:  # The budget has held the call between two attempts.
            earlier = run.vault.reveal(run.journal.value(record.deltas_position), record.begin.number)
            self.deltas = [(kind, text) for kind, text in orjson.loads(earlier)]
        self._attempt_start = len(self.deltas)
        # These are taken now, since the task may outlive the lease in which its call has this number.
        self._concealer = run.vault.concealer(record.begin.number)
        self._blanker = run.vault.blanker(record.begin.number)
        self._lasting_secrets = run.vault.lasting_secrets()

    @property
    def run(self) -> "Run":
        return self._run

    @property
    def raw_args(self) -> bytes:
        return self._run.vault.reveal(self._run.journal.value(self._record.begin_position))

    @property
    def partial_text(self) -> str:
        """Return the stored form of the text that the present attempt has streamed."""
        return self._concealer.text(
            "".join(text for kind, text in self.deltas[self._attempt_start :] if kind == "text")
        )

    def blanker(self, also: Iterable[str] = ()) -> Rewriter:
        return Rewriter(Rewriter.blanking(also).replacer.replacements | self._blanker.replacer.replacements)

    def stored_deltas(self, start: int = 0, *, is_final: bool) -> list[Delta]:
        """Return the stored form of the deltas from `start` on. Unless `is_final`, the last few may be left out."""
        whole = deltas.regroup(self.deltas[start:], self._lasting_secrets.replacer, is_final=is_final)
        return [deltas.rewrite(each, self._concealer.replacer.replace) for each in whole]

    async def stored_form(self, ending: Ending) -> Ending:
        """Blank the secrets that the agent must not get, and conceal those that it has."""
        if ending.failure:
            return replace(ending, failure=rewrite_failure(ending.failure, self._stored_json))
        if len(ending.value) > LARGE_ABOVE_BYTES:
            return replace(ending, value=await asyncio.to_thread(self._stored_json, ending.value))
        return replace(ending, value=self._stored_json(ending.value))

    def delta(self, kind: str, text: str, /) -> None:
        if text or kind == "reset":
            self.deltas.append((kind, text))
            self._run.journal.notify_watchers()
            if self._run.agent:
                self._run.agent.delta(self._record, kind, text)

    def charge_on_cancel(self, charge: Meter) -> None:
        self.meter = charge

    async def attempt_failed(self, error: str, charge: Charge | None) -> None:
        error = self._concealer.text(error)
        # The error may quote the run's values, which must go when the run is deleted. So only the journal has it.
        log.warning("attempt failed", run=self._run.id, seq=self._record.seq)
        self.meter = lambda: None
        self._run.journal.append(AttemptFailed(self._record.seq, now_ms(), error, charge, self.partial_text))
        if charge:
            self._run.family.charge(charge)
        if len(self.deltas) > self._attempt_start:
            self.delta("reset", "")
            self._attempt_start = len(self.deltas)
        if charge:  # It has used its reserve, so the budget must cover the next attempt anew.
            self._run.calls.hold_if_over_budget(self._record)
        await self._run.journal.synced()

    def _stored_json(self, exact: bytes) -> bytes:
        return self._concealer.json(self._blanker.json(exact))
