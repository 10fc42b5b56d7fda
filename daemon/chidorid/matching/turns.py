"""Choosing the record that a model request takes on a resume, or in a verification.

1. A request takes the first unused record that it equals, apart from what the rules ignore.
2. Failing that, on a resume, it takes the one unused record with the same skeleton. Records that equal each other, as
   when a client has asked twice, count as one.
3. If a later request equals a record that was given away by its skeleton, the wrong request was given it.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from chidorid.matching.comparing import Comparer
from chidorid.matching.conversation import Conversation
from chidorid.matching.history import History


@dataclass(slots=True)
class Tolerances:
    """What one process has been allowed so far. It outlasts the process's sessions."""

    history: History = field(default_factory=History)
    # By the key of each record that was given away by its skeleton: its seq, and the key of the request that took it.
    given_away: dict[bytes, tuple[int, bytes]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.history.has_replacements or bool(self.given_away)


class Request:
    """A request as the program sent it, and with the history that is known to be on record."""

    def __init__(self, sent: Conversation, history: History) -> None:
        self.sent = sent
        self._history = history

    @cached_property
    def restored(self) -> Conversation:
        return self._history.as_recorded(self.sent)

    @property
    def forms(self) -> list[Conversation]:
        return [self.sent] if self.restored is self.sent else [self.restored, self.sent]


@dataclass(frozen=True, slots=True)
class Match:
    """The record that a request takes. If it was taken by its skeleton, `differs` is set."""

    seq: int
    recorded: Conversation
    differs: bool


@dataclass(frozen=True, slots=True)
class _Keys:
    equal: bytes
    last_reply: bytes
    previous_seq: int  # This call gave the reply that the record goes on from.


class Turns:
    """The recorded model requests of a run, by their keys. It holds digests only, and reads a record when it must."""

    def __init__(
        self,
        comparer: Comparer,
        tolerances: Tolerances,
        read: Callable[[int], Conversation],
        is_unused: Callable[[int], bool],
        *,
        is_strict: bool,
    ) -> None:
        self._comparer = comparer
        self._tolerances = tolerances
        self._read = read
        self._is_unused = is_unused
        self._is_strict = is_strict
        self._keys: dict[int, _Keys] = {}
        self._seqs: defaultdict[tuple[str, bytes], deque[int]] = defaultdict(deque)  # These are by kind of key.

    def add(self, seq: int, recorded: Conversation) -> None:
        """Take in a record. Records are added in the order in which identical requests take them."""
        comparer = self._comparer
        keys = self._keys[seq] = _Keys(comparer.equal_key(recorded), *comparer.last_reply(recorded))
        self._seqs["exact", comparer.exact_key(recorded)].append(seq)
        self._seqs["equal", keys.equal].append(seq)
        self._seqs["reply", keys.last_reply].append(seq)
        if not self._is_strict:
            self._seqs["skeleton", comparer.skeleton_key(recorded)].append(seq)

    def request(self, args: bytes) -> Request:
        return Request(Conversation.parse(args), self._tolerances.history)

    def take(self, request: Request) -> Match | None:
        """Return the request's record, if it has one. The caller must then count that record as used."""
        match = self._equal(request)
        if match is None and not self._is_strict and not self.wrongly_given(request):
            match = self._by_skeleton(request)
        if match and match.differs:
            taker = self._comparer.equal_key(request.sent)
            self._tolerances.given_away[self._keys[match.seq].equal] = match.seq, taker
        if match and not self._is_strict:
            self._tolerances.history.learn(request.sent, match.recorded)
        return match

    def has_equal(self, request: Request) -> bool:
        return any(self._unused("equal", self._comparer.equal_key(form)) for form in request.forms)

    def wrongly_given(self, request: Request) -> int:
        """Return the seq of a record that this request equals, if another request has taken it by its skeleton."""
        if given_away := self._tolerances.given_away:
            keys = [self._comparer.equal_key(form) for form in request.forms]
            for seq, taker in (given_away[key] for key in keys if key in given_away):
                if taker != keys[-1]:  # The request that took the record may be asked again.
                    return seq
        return 0

    def same_skeleton(self, request: Request) -> list[int]:
        """Return the first unused record with the request's skeleton, and the next that differs from that one."""
        seqs = () if self._is_strict else self._unused("skeleton", self._comparer.skeleton_key(request.restored))
        if not seqs:
            return []
        others = (seq for seq in seqs if self._is_unused(seq) and self._keys[seq].equal != self._keys[seqs[0]].equal)
        return [seqs[0], *([other] if (other := next(others, 0)) else ())]

    def same_turn(self, request: Request) -> int:
        """Return an unused record that goes on from the same reply as the request, or 0."""
        key, _ = self._comparer.last_reply(request.sent)
        return next(iter(self._unused("reply", key)), 0) if key else 0

    def continues_a_reply(self, request: Request) -> bool:
        return bool(self._comparer.last_reply(request.sent)[1])

    def previous_seq(self, seq: int) -> int:
        """Return the call whose reply a record goes on from, or 0 if it opens a conversation or is no model request."""
        return self._keys[seq].previous_seq if seq in self._keys else 0

    def _equal(self, request: Request) -> Match | None:
        for kind, key_of in (("exact", self._comparer.exact_key), ("equal", self._comparer.equal_key)):
            for form in request.forms:
                if seqs := self._unused(kind, key_of(form)):
                    is_known = kind == "exact" or self._is_strict
                    return Match(seqs[0], form if is_known else self._read(seqs[0]), differs=False)
        return None

    def _by_skeleton(self, request: Request) -> Match | None:
        seqs = self.same_skeleton(request)
        if len(seqs) != 1:
            return None
        recorded = self._read(seqs[0])
        is_alike = self._comparer.may_stand_for(recorded, request.restored)
        return Match(seqs[0], recorded, differs=True) if is_alike else None

    def _unused(self, kind: str, key: bytes) -> deque[int]:
        """Return the records with a key, from the first that is unused."""
        seqs = self._seqs.get((kind, key), deque())
        while seqs and not self._is_unused(seqs[0]):
            seqs.popleft()
        return seqs
