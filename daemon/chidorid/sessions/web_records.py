"""Finding the record of a proxied request that replay does not wait for.

A rerun may leave out a safe request, a request that was refused, and one that a step has made. So these records are
optional: the cursor does not give them out, and their order is not enforced. But a request is never given an old
response once the program has gone on past the end of the record.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from chidori_journal.errors import Invalid
from chidori_journal.model import values
from chidori_journal.model.entries import RUN_BY_AGENT, End
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Ledger, Phase, Record
from chidori_journal.replay.matching import Call
from chidorid.effects.http_args import HttpArgs
from chidorid.policy.rules import Url
from chidorid.runs.journal import RunJournal
from chidorid.sessions.messages.gateway_client import FIRST_GATEWAY_NUMBER
from chidorid.web import addresses

_FOREGROUND_SILENCE_S, _BACKGROUND_SILENCE_S = 1.5, 120

_Endpoint = tuple[str, Url]  # a method, and a URL without its query


class WebRecords:
    """The `http` records that earlier processes of a run have made. Each is given to this process at most once."""

    def __init__(self, ledger: Ledger, journal: RunJournal, epoch: int, *, is_verifying: bool) -> None:
        self._ledger = ledger
        self._journal = journal
        self._epoch = epoch
        self._is_verifying = is_verifying
        self._taken: set[int] = set()

    def has_any(self, host: str | None, port: int) -> bool:
        """Whether any request went to this port of `host`, or of loopback if that is None."""
        hosts = (url.host for _, url in self._by_endpoint if url.port == port)
        return any(addresses.is_loopback(each) if host is None else each == host for each in hosts)

    def take(self, call: Call, cursor: Cursor) -> Record | None:
        """Return the ended, optional record that answers a checked call, if there is one."""
        alike = self._by_endpoint.get(_endpoint(call.checked), [])
        unused = [each for each in alike if each.begin.optional and not each.is_open and each.seq not in self._taken]
        unused.sort(
            key=lambda each: each.begin.digest != call.digest
        )  # A header that may vary may also tell them apart.
        equal = (each for each in unused if self._is_same(each, call))
        is_replaying = self._is_verifying or not cursor.has_claimed_all
        passed = self._passed_position(cursor) if alike else 0
        skipped = None
        for record in equal:
            if not self._is_left_behind(record, passed, cursor):
                return self._use(record)
            skipped = record
        if is_replaying and any(self._is_same(each, call) for each in alike if each in cursor.unclaimed):
            return None
        if is_replaying and skipped and not skipped.begin.unsafe:  # Requests that overlap may come in another order.
            return self._use(skipped)
        # Telemetry differs each time. If nothing was ever let through to this endpoint, the answer is the same anyway.
        if is_replaying and alike and all(map(self._was_refused, alike)):
            return alike[-1]
        return None

    def replaced_by(self, call: Call, cursor: Cursor) -> Record | None:
        """Return the optional record of an unsafe request that the program should have made in place of this one.

        Nothing later is on record that would hold the new request back, so both would have their effect.
        """
        alike = self._by_endpoint.get(_endpoint(call.checked), [])
        unused = [each for each in alike if each.begin.optional and each.seq not in self._taken and not each.set_aside]
        if not unused or not cursor.has_claimed_all or cursor.has_nested_scope:
            return None
        if rejoined := next((each for each in unused if each.is_open and self._is_same(each, call)), None):
            self._use(rejoined)  # The cursor gives it this record.
            return None
        passed = self._passed_position(cursor)
        sent = (each for each in unused if each.may_have_happened or each.phase is Phase.SUCCEEDED)
        last = (each for each in sent if each.begin.unsafe and (each.is_open or each.end_position > passed))
        return next((each for each in last if cursor.claimant(each) is None), None)

    def unused_like(self, call: Call) -> Record | None:
        """Return the record that an unmatched call was most likely meant to be, for the diff of a divergence."""
        method, url = _endpoint(HttpArgs.read(call.args))
        same_site = (
            (other != url, record.rank, record)
            for (other_method, other), records in self._by_endpoint.items()
            if (other_method, other.host) == (method, url.host)
            for record in records
            if record.seq not in self._taken and record.begin.optional
        )
        return min(same_site, key=lambda each: each[:2], default=(0, 0, None))[2]

    def duration_s(self, record: Record) -> float:
        return (self._journal.entry_of(End, record.end_position).at_ms - record.begin.at_ms) / 1000

    @cached_property
    def _by_endpoint(self) -> dict[_Endpoint, list[Record]]:
        found = defaultdict(list)
        for record in self._ledger.top_level:
            if record.begin.function == "http" and record.begin.epoch != self._epoch and not record.copied:
                with suppress(Invalid):  # An imported record may be of any shape.
                    if (args := HttpArgs.read(self._journal.args_of(record))).proxied:
                        found[_endpoint(args)].append(record)
        return dict(found)

    def _use(self, record: Record) -> Record:
        self._taken.add(record.seq)
        return record

    def _is_same(self, record: Record, call: Call) -> bool:
        if record.begin.digest == call.digest:
            return True
        recorded = self._journal.args_of(record)
        return call.matches(recorded) if call.matches else values.equal(recorded, call.args)

    def _required(self) -> Iterator[Record]:
        return (each for each in self._ledger.top_level if not (each.begin.optional or each.is_note or each.set_aside))

    def _passed_position(self, cursor: Cursor) -> int:
        """Return the position of the latest outcome that the program must have had by now."""
        upcoming = cursor.next_unclaimed
        ends = (each.end_position for each in self._required())
        return max((end for end in ends if upcoming is None or end < upcoming.rank), default=0)

    def _is_left_behind(self, record: Record, passed: int, cursor: Cursor) -> bool:
        """Whether the program has gone on past the place where it made this request the first time."""
        if record.end_position > passed:
            return False
        if not record.begin.unsafe:
            return True
        # An unsafe request is sent again only if another step makes it, after the steps that could have made it ended.
        running = (each for each in self._ledger.open.values() if each.begin.function in RUN_BY_AGENT)
        return cursor.has_nested_scope and not any(each.rank < record.rank for each in running)

    def _was_refused(self, record: Record) -> bool:
        if record.is_open or not record.begin.optional or record.may_have_happened:
            return False
        failure = self._journal.entry_of(End, record.end_position).failure
        was_never_sent = record.begin.unsafe and record.phase in (Phase.CANCELLED, Phase.DROPPED)
        return was_never_sent or (failure is not None and failure.type == "chidori.Denied")


def _endpoint(args: HttpArgs) -> _Endpoint:
    return args.method, addresses.for_policy(addresses.parse(args.url))


def has_optional_effects(ledger: Ledger) -> bool:
    """Whether an unsafe request is optional. To tell its repeat from a new one, we must know when a step is running."""
    return any(each.begin.optional and each.begin.unsafe for each in ledger.top_level)


def silence_before_pause_s(ledger: Ledger, held: list[Record]) -> float:
    """Return how much longer a program must be silent to count as waiting for these calls, if all are proxied requests.

    A request may be a background thread's, such as telemetry. That is likely if the program has since asked a model.
    """
    if not all(
        each.begin.function == "http" and each.begin.number >= FIRST_GATEWAY_NUMBER and each.hold for each in held
    ):
        return 0
    has_gone_on = any(each.begin.function == "prompt" for each in ledger.after(max(each.seq for each in held)))
    return _BACKGROUND_SILENCE_S if has_gone_on else _FOREGROUND_SILENCE_S
