"""A call that the daemon is performing itself, such as a prompt or an HTTP request."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

import orjson

from chidori_common.redaction.placeholders import Rewriter
from chidori_journal.model.retries import RetryPolicy
from chidorid.effects.base import Outcome
from chidorid.effects.context import Meter
from chidorid.persistence.staging import LARGE_ABOVE_BYTES
from chidorid.rate_limits.limiter import Permit
from chidorid.rate_limits.quota import Obstacle
from chidorid.redaction import deltas
from chidorid.redaction.deltas import Delta
from chidorid.redaction.vault import Vault, rewrite_failure


class InFlightCall:
    """What a call has streamed and spent so far. It keeps the exact deltas, and gives out forms without secrets."""

    def __init__(self, vault: Vault, call_number: int, earlier_deltas: bytes) -> None:
        """`earlier_deltas` is what was stored when the call was held between two attempts, or empty."""
        earlier = orjson.loads(vault.reveal(earlier_deltas, call_number)) if earlier_deltas else []
        self.deltas: list[Delta] = [(kind, text) for kind, text in earlier]
        self.attempt_start = len(self.deltas)  # The deltas before this index are those of failed attempts.
        self.meter: Meter = lambda: None
        self.task: asyncio.Task[None] | None = None
        self.retry: RetryPolicy | None = None
        self.permit: Permit | None = None  # This is the share of the shared limits that its request has.
        self.held_by: tuple[Obstacle, int] | None = None  # A further request waits for this, since that time.
        # These are taken now, since the task may outlive the lease in which its call has this number.
        self._concealer = vault.concealer(call_number)
        self._blanker = vault.blanker(call_number)
        self._lasting_secrets = vault.lasting_secrets()

    @property
    def partial_text(self) -> str:
        """The stored form of the text that the present attempt has streamed."""
        return self.stored_text("".join(text for kind, text in self.deltas[self.attempt_start :] if kind == "text"))

    def release_permit(self) -> None:
        if self.permit:
            self.permit.release()

    def blanker(self, also: Iterable[str]) -> Rewriter:
        return Rewriter(Rewriter.blanking(also).replacer.replacements | self._blanker.replacer.replacements)

    def stored_text(self, text: str) -> str:
        return self._concealer.text(text)

    def stored_deltas(self, start: int = 0, *, is_final: bool) -> list[Delta]:
        """Return the stored form of the deltas from `start` on. Unless `is_final`, the last few may be left out."""
        whole = deltas.regroup(self.deltas[start:], self._lasting_secrets.replacer, is_final=is_final)
        return [deltas.rewrite(each, self._concealer.replacer.replace) for each in whole]

    async def stored_outcome(self, outcome: Outcome) -> Outcome:
        """Blank the secrets that the agent must not get, and put placeholders for those that it has."""
        if outcome.failure:
            return replace(outcome, failure=rewrite_failure(outcome.failure, self._stored_json))
        if len(outcome.value) > LARGE_ABOVE_BYTES:
            return replace(outcome, value=await asyncio.to_thread(self._stored_json, outcome.value))
        return replace(outcome, value=self._stored_json(outcome.value))

    def _stored_json(self, exact: bytes) -> bytes:
        return self._concealer.json(self._blanker.json(exact))
