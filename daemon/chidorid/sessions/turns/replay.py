"""Matching one session's gateway requests with their records."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice

import orjson

from chidori_journal.errors import Invalid
from chidori_journal.model.divergence import Difference
from chidori_journal.model.entries import Differed
from chidori_journal.model.values import digest
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.divergence import first_difference
from chidori_journal.replay.ledger import Ledger, Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.effects.base import Effects
from chidorid.matching.comparing import Comparer
from chidorid.matching.conversation import Conversation
from chidorid.matching.ignore import IgnoreRules
from chidorid.matching.replies import Replies
from chidorid.matching.turns import Request, Tolerances, Turns
from chidorid.redaction import guessing
from chidorid.redaction.vault import Vault
from chidorid.runs.run import Run
from chidorid.sessions.messages.intake import Intake

MODEL_FUNCTIONS = ("prompt", "provider_query")

_SLICE_S = 0.02  # Other runs get their turn this often while the records are read.
_LOOK_AHEAD = 16


class TurnReplay:
    """Finds the record of each model request, and puts the recorded history into those that go live.

    While requests repeat their records byte for byte, it reads nothing. After that it reads each record once to index
    it, and once more at most when it is taken.
    """

    def __init__(
        self,
        run: Run,
        ledger: Ledger,
        cursor: Cursor,
        intake: Intake,
        effects: Effects,
        vault: Vault,
        rules: IgnoreRules,
        tolerances: Tolerances,
        *,
        is_strict: bool,
    ) -> None:
        """With `is_strict`, no request takes a record by its skeleton, and nothing is written."""
        self.rules = rules
        self.is_strict = is_strict
        self.is_takeover = False  # Other code is checked, which may have a turn's record on the terms of a resume.
        self.records_differences = True  # A drill matches as a resume does, but must leave the run as it is.
        self.unmatched: dict[int, tuple[Call, Request]] = {}  # By number, these requests have found no record yet.
        self.last_call_at = time.monotonic()
        self._run = run
        self._journal = run.journal
        self._ledger = ledger
        self._cursor = cursor
        self._intake = intake
        self._effects = effects
        self._vault = vault
        self._tolerances = tolerances
        self._records = [record for record in cursor.unclaimed if record.begin.function == "prompt"]
        self._replies = Replies()
        self._ambiguous: set[int] = set()
        self._indexing: Iterator[None] | None = None
        self._is_indexed = False
        self._waiting: list[Callable[[], None]] = []

    @cached_property
    def comparer(self) -> Comparer:
        source = self._run.state.source
        return Comparer(
            self.rules,
            self._replies,
            restate=lambda stored: guessing.without_encodings(self._vault.restate(stored)),
            # Edited code may have reworded what it says after a command, which is no longer the command's result.
            frees_text=not (self.is_takeover or (source.candidate and source.head)),
        )

    @cached_property
    def turns(self) -> Turns:
        return Turns(self.comparer, self._tolerances, self.read, self.is_unused, is_strict=self.is_strict)

    @property
    def progress(self) -> tuple[int, int]:
        """How many of the recorded turns have been asked for again, and how many there are."""
        return sum(record not in self._cursor.unclaimed for record in self._records), len(self._records)

    def read(self, seq: int) -> Conversation:
        return Conversation.parse(self._journal.args_of(self._ledger.records[seq]))

    def defers(self, call: Call, retry: Callable[[], None]) -> bool:
        """Whether the call must wait while the records are read. If so, `retry` is called when they have been."""
        if self._waiting:
            self._waiting.append(retry)
        elif self._needs_index(call) and not self._index(until=time.monotonic() + _SLICE_S):
            self._waiting.append(retry)
            asyncio.get_running_loop().call_soon(self._index_more)
        return bool(self._waiting)

    def prepare(self, call: Call) -> Record | None:
        """Get a checked call ready for the cursor. Return a record only if the call shows that it was wrongly given."""
        self.last_call_at = time.monotonic()
        if self._cursor.unclaimed:
            self._journal.notify_watchers()  # They show the progress, and a replayed call commits nothing.
        self._ignore_in(call)
        if call.function != "prompt":
            return None
        if self._run.state.relations.origin or self.is_takeover:
            call.resembles = partial(self._resembles, issued=call.args)
        if not self._tolerances and not (self._is_indexed and self._cursor.unclaimed.expected(call)):
            return None
        request = self.turns.request(call.args)
        self._rewrite(call, request, request.restored)
        call.find_record = partial(self._find_record, call, request)
        seq = self.turns.wrongly_given(request)
        return self._ledger.records[seq] if seq and not self.turns.has_equal(request) else None

    def match_fork_point(self, call: Call) -> Record | None:
        """If this is the turn that a fork starts at, return the origin's record of it. Call this before `prepare`.

        The command before it has run again, but the fork goes on from the origin's results and files.
        """
        origin = self._run.state.relations.origin
        if origin is None or origin.other_source or self.is_strict or self._ledger.last_seq >= origin.seq:
            return None
        if call.function != "prompt" or self._cursor.unclaimed:
            return None
        run = self._run.relative(origin.run_id)
        record = run.ledger.records.get(origin.seq)
        if record is None or not self._resembles(recorded := run.journal.args_of(record), call.args):
            return None
        request = self.turns.request(call.args)
        self._tolerances.history.learn(request.sent, Conversation.parse(recorded))
        return record

    def try_unmatched_again(self) -> None:
        """Give records to requests that had a choice of two, where another request has since taken one."""
        for call, _ in list(self.unmatched.values()):
            if call.record:  # Lax replay has given it one.
                del self.unmatched[call.number]
            elif call.number in self._ambiguous or not self._cursor.unclaimed.expected(call):
                self._cursor.claim(call)

    def index_now(self) -> None:
        self._index(until=float("inf"))

    def _needs_index(self, call: Call) -> bool:
        if call.function != "prompt" or self._is_indexed:
            return False
        expected = self._cursor.unclaimed.expected(call)
        return expected is not None and (not expected.has_digest(call.digest) or bool(self._tolerances))

    def _index_more(self) -> None:
        if not self._index(until=time.monotonic() + _SLICE_S):
            asyncio.get_running_loop().call_soon(self._index_more)
            return
        waiting, self._waiting = self._waiting, []
        for retry in waiting:
            retry()

    def _index(self, *, until: float) -> bool:
        """Go on reading records until that time, and return whether all have been read."""
        self._indexing = self._indexing or self._index_steps()
        self._is_indexed = all(time.monotonic() < until for _ in self._indexing)
        return self._is_indexed

    def _index_steps(self) -> Iterator[None]:
        journal = self._journal
        for record in list(self._ledger.top_level):
            if record.begin.function == "prompt" and record.phase is Phase.SUCCEEDED:
                deltas = journal.value(record.deltas_position) if record.deltas_position else b""
                self._replies.add(record.seq, journal.value(record.end_position), deltas)
                yield
        for record in self._records:
            if record in self._cursor.unclaimed:
                self.turns.add(record.seq, self.read(record.seq))
            elif not self.is_strict:  # It was repeated exactly, so none of it may be taken for another's result.
                recorded = self.read(record.seq)
                self._tolerances.history.learn(recorded, recorded)
            yield

    def is_unused(self, seq: int) -> bool:
        return self._ledger.records[seq] in self._cursor.unclaimed

    def _find_record(self, call: Call, request: Request) -> Record | None:
        match = self.turns.take(request)
        record = self._ledger.records[match.seq] if match else self._with_guessed_secret(call)
        if record is None and self._cursor.unclaimed.expected(call):
            self.unmatched[call.number] = call, request
            if len(self.turns.same_skeleton(request)) > 1:
                self._ambiguous.add(call.number)
            return None
        self.unmatched.pop(call.number, None)
        if record is None:  # No turn is left on record, so the request will go live.
            self._tolerances.history.learn(request.sent, request.restored)
        elif match and not self.is_strict:
            if match.differs and self.records_differences:
                self._journal.append(Differed(match.seq, self._difference(match.recorded, request)))
            if record.is_open:  # It may be sent again, and must then be what was asked the first time.
                self._rewrite(call, request, self._tolerances.history.as_recorded(request.sent))
        return record

    def _with_guessed_secret(self, call: Call) -> Record | None:
        """Return a record that has a dummy where the call has a secret of its own. Only a verification has dummies."""
        if not self._vault.has_dummies or call.matches is None:
            return None
        prompts = (record for record in self._cursor.unclaimed if record.begin.function == "prompt")
        return next((each for each in islice(prompts, _LOOK_AHEAD) if call.matches(self._journal.args_of(each))), None)

    def _difference(self, recorded: Conversation, request: Request) -> Difference:
        old, new = self.comparer.reconciled(recorded, request.restored, by_skeleton=False)
        found = first_difference(orjson.dumps(old), orjson.dumps(new), "args") or Difference()
        return Difference(found.path, diff=found.diff)

    def _rewrite(self, call: Call, request: Request, wanted: Conversation) -> None:
        if wanted is not request.sent:
            call.args = self._vault.reveal(orjson.dumps(wanted.args))
            call.digest, call.exact_args, call.checked = digest(call.args), b"", None
            with suppress(Invalid):  # The recorded results may take it over a limit, and the session then refuses it.
                self._intake.checked_args(call)
            self._ignore_in(call)

    def _ignore_in(self, call: Call) -> None:
        """Have the call match a record under the rules wherever else it is compared, as with optional records."""
        exactly = call.matches
        by_rules = partial(self._vault.matches, issued=call.args, same=partial(self._is_same, call.function))
        call.matches = lambda recorded: (exactly is not None and exactly(recorded)) or by_rules(recorded)

    def _is_same(self, function: str, recorded: bytes, issued: bytes) -> bool:
        if function not in MODEL_FUNCTIONS:
            pair = self.rules.other_requests.reconciled_json(recorded, issued)
            return self._effects[function].same_args(*pair, record_format=self._run.state.identity.record_format)
        # A client that counts its history's tokens must get the count of the recorded history, which the model sees.
        may_differ = function == "provider_query" and not self.is_strict
        return self.comparer.are_equal(recorded, issued) or (may_differ and self._resembles(recorded, issued))

    def _resembles(self, recorded: bytes, issued: bytes) -> bool:
        self.index_now()
        return self.comparer.may_stand_for(Conversation.parse(recorded), self.turns.request(issued).restored)
