"""Tokens that open a finished run for a replay. They are not stored, since a replay changes nothing."""

import secrets
from dataclasses import dataclass

from chidori_journal.errors import WrongState
from chidori_journal.lifecycle import Status
from chidorid.runs.run import Run

_KEPT = 10_000


@dataclass(frozen=True, slots=True)
class Replay:
    run_id: str
    lax: bool


class Replays:
    def __init__(self) -> None:
        self._by_token: dict[str, Replay] = {}

    def issue(self, run: Run, *, lax: bool) -> str:
        if run.state.status not in (Status.COMPLETED, Status.FAILED):
            raise WrongState(f"run {run.id} is {run.state.status}; only a completed or failed run can be replayed")
        if len(self._by_token) >= _KEPT:
            del self._by_token[next(iter(self._by_token))]
        token = f"{run.id}:{secrets.token_hex(24)}"
        self._by_token[token] = Replay(run.id, lax)
        return token

    def get(self, token: str) -> Replay | None:
        return self._by_token.get(token)
