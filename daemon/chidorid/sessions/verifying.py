"""Tokens that open a run for a replay. They are not stored, since a replay changes nothing."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from chidori_journal.model.lifecycle import Status
from chidori_journal.replay.ledger import Ledger
from chidori_proto.v1.host_call_pb2 import Closed
from chidorid.redaction.vault import Vault
from chidorid.runs.resources.secrets import dummies_of
from chidorid.runs.run import Run
from chidorid.sessions.messages.gateway_client import Guest

_KEPT = 1000


@dataclass(frozen=True, slots=True)
class Replay:
    run_id: str
    ledger: Ledger  # as it was when the replay was asked for: the run may go on meanwhile
    # The agent had not got to its end, so there is nothing to compare after the last record.
    is_open_ended: bool
    vault: Vault
    lax: bool = False
    exact: bool = False
    guest: Guest = field(default_factory=Guest)
    marks: dict[str, int] = field(default_factory=dict)
    ended: Callable[[Closed], object] = lambda closed: None

    @staticmethod
    def of(run: Run, env: Mapping[str, str]) -> "Replay":
        """`env` has the variables that the replaying agent is given. A dummy stands in for any other secret."""
        state = run.state
        has_ending = state.status is Status.COMPLETED or (state.failure and not state.was_cut_short)
        vault = Vault.for_replay(dummies_of(state), env)
        return Replay(run.id, Ledger(run.engine.store.entries(state.number)), not has_ending, vault)


class Replays:
    def __init__(self) -> None:
        self._by_token: dict[str, Replay] = {}

    def issue(self, replay: Replay) -> str:
        if len(self._by_token) >= _KEPT:
            self.revoke(next(iter(self._by_token)))  # Its holder never came to an end.
        token = f"{replay.run_id}:{secrets.token_hex(24)}"
        self._by_token[token] = replay
        replay.vault.learn_token(token)
        return token

    def revoke(self, token: str) -> None:
        self._by_token.pop(token, None)

    def get(self, token: str) -> Replay | None:
        return self._by_token.get(token)
