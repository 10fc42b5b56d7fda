"""Putting the divergence of a gateway request into words, with the ignore rule that would cover it."""

from dataclasses import replace
from typing import Any

import orjson

from chidori_journal.model.divergence import Difference, Divergence
from chidori_journal.model.entries import Differed
from chidori_journal.replay.actions import Diverge
from chidori_journal.replay.ledger import Ledger, Record
from chidori_journal.replay.matching import Call
from chidorid.effects.base import Effects
from chidorid.matching.conversation import Conversation
from chidorid.runs.run import Run
from chidorid.sessions.messages import explain
from chidorid.sessions.turns.replay import MODEL_FUNCTIONS, TurnReplay


def divergence(replay: TurnReplay, effects: Effects, run: Run, ledger: Ledger, diverge: Diverge) -> Divergence:
    """Say how a gateway request differs from its nearest record, leaving out the differences that are allowed."""
    call, record = diverge.call, diverge.record
    assert call
    assert record
    why = ""
    if not replay.is_unused(record.seq) and (taken := _taken(run, ledger, record)):
        why = "this request equals a record that was already given to another request with the same skeleton"
        return Divergence("changed_call", record.seq, why, taken)
    if call.function == "prompt":
        call, record, why = _nearest(replay, ledger, call, record)
    found = explain.divergence(effects, run, Diverge(call, record))
    if call.function != record.begin.function:
        return found
    old, new = _reconciled(replay, call, run.journal.args_of(record), by_skeleton=not why and not replay.is_strict)
    difference = explain.difference_with_rule(replay.rules, "requests", old, new) or found.difference
    return replace(found, summary=why or found.summary, difference=difference)


def _taken(run: Run, ledger: Ledger, record: Record) -> Difference | None:
    """Return how the request that took a record by its skeleton differed from it."""
    position = ledger.differed.get(record.seq)
    return run.journal.entry_of(Differed, position).difference if position else None


def _nearest(replay: TurnReplay, ledger: Ledger, call: Call, record: Record) -> tuple[Call, Record, str]:
    """Return the request and the record to compare. If they have one skeleton, also say why that was not enough."""
    replay.index_now()
    turns = replay.turns
    for other, request in replay.unmatched.values():
        match turns.same_skeleton(request):
            case [one, two]:
                why = f"the request equals no record, and has the skeleton of both seq {one} and seq {two}"
                return other, ledger.records[one], why
            case [one]:
                return other, ledger.records[one], "what follows a command is too unlike the recorded result"
        if seq := turns.same_turn(request):
            return other, ledger.records[seq], ""
    return call, record, ""


def _reconciled(replay: TurnReplay, call: Call, recorded: bytes, *, by_skeleton: bool) -> tuple[bytes, bytes]:
    if call.function not in MODEL_FUNCTIONS:
        return replay.rules.other_requests.reconciled_json(recorded, call.args)
    pair: tuple[Any, Any] = replay.comparer.reconciled(
        Conversation.parse(recorded), Conversation.parse(call.args), by_skeleton=by_skeleton
    )
    return orjson.dumps(pair[0]), orjson.dumps(pair[1])
