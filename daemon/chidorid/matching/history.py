"""Giving the model the recorded history after a resume.

A resumed program has run its commands again, and repeats their new results in each later request. The model's replies
were made for the recorded results, and the files were set back to go with those, so those are what it is shown.

Only what the program has sent in place of a recorded part is replaced. Whatever it changes on purpose, as when it
shortens an old result, is passed on. So is a part that may be new, however much it looks like an old one.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from chidorid.matching import messages
from chidorid.matching.conversation import Conversation, Segment, digest_of, joined

# These settings are part of what a provider caches, or choose its cache.
_CACHED_SETTINGS = ("system", "instructions", "tools", "prompt_cache_key")
_SHORTEST_QUOTE = 16  # A shorter result could turn up in another text by chance.
_SHORTEST_SIGN = 6


class _Replacements:
    """Recorded forms by key. A key that has been seen with two forms has none, since neither can be trusted."""

    def __init__(self) -> None:
        self._forms: dict[bytes, tuple[bytes, Any] | None] = {}

    def __contains__(self, key: bytes) -> bool:
        return key in self._forms

    def has(self, key: bytes, digest: bytes) -> bool:
        known = self._forms.get(key)
        return known is not None and known[0] == digest

    def get(self, key: bytes) -> Any:
        """Return the recorded form, or None if the part stays as it is."""
        known = self._forms.get(key)
        return known[1] if known else None

    def add(self, key: bytes, digest: bytes, form: Any, *, is_revision: bool = False) -> None:
        known = self._forms.setdefault(key, (digest, form))
        if known and known[0] != digest:
            self._forms[key] = (digest, form) if is_revision else None


@dataclass(frozen=True, slots=True)
class _Placed:
    """A segment, and where it stands in its request."""

    segment: Segment
    prefix: bytes  # This is a key for the segment together with all that precedes it.
    occurrence: int  # This counts the segments so far that equal it, from 1.
    is_last: bool


@dataclass(frozen=True, slots=True)
class _Quotable:
    """The text of a result that was sent in place of the recorded one, and what would show that a text quotes it."""

    text: str
    signs: tuple[str, ...]  # These are the id of its call, and what the replies before it said.


class History:
    """What one process has sent in place of each recorded part of its conversations."""

    def __init__(self) -> None:
        self.has_replacements = False
        # A segment is known by all that precedes it. If the client has rewritten that, as when it compacts, the
        # segment is known by itself, and failing that, so is each tool result in it.
        self._by_prefix = _Replacements()
        self._segments = _Replacements()
        self._results = _Replacements()
        self._occurrences: Counter[bytes] = Counter()  # No request has had a segment more often than this.
        self._texts = _Replacements()
        self._quotable: dict[bytes, _Quotable] = {}
        self._settings: dict[bytes, Any] = {}

    def as_recorded(self, sent: Conversation) -> Conversation:
        """Return the request with the recorded form of each part that has one, or `sent` itself if none has."""
        if not self.has_replacements:
            return sent
        segments = list(self._recorded_segments(sent))
        settings = {name: self._setting(name, sent.body[name]) for name in _CACHED_SETTINGS if name in sent.body}
        is_same = all(new == old.messages for new, old in zip(segments, sent.segments, strict=True))
        if is_same and all(value == sent.body[name] for name, value in settings.items()):
            return sent
        return sent.changed(segments, settings)

    def learn(self, sent: Conversation, recorded: Conversation) -> None:
        """Note that `recorded` is how the journal has `sent`, whether it was matched or has just gone live."""
        if len(sent.segments) == len(recorded.segments):  # They are, unless a rule ignores all the messages.
            for index, placed in enumerate(_placed(sent)):
                if not self._by_prefix.has(placed.prefix, recorded.segments[index].digest):
                    self._learn_segment(placed, recorded.segments[index], sent.segments[max(0, index - 5) : index])
        for name in _CACHED_SETTINGS:
            if name in sent.body and name in recorded.body and sent.body[name] != recorded.body[name]:
                self._learn_setting(name, _as_list(sent.body[name]), _as_list(recorded.body[name]))

    def _recorded_segments(self, sent: Conversation) -> Iterator[list[Any]]:
        follows_new_reply = False
        for placed in _placed(sent):
            segment, recorded = placed.segment, None
            is_known = placed.occurrence <= self._occurrences[segment.digest]
            follows_new_reply |= segment.is_reply and not is_known
            if placed.prefix in self._by_prefix:
                recorded = self._by_prefix.get(placed.prefix)
            elif not segment.start:
                recorded = self._with_recorded_quotes(segment.messages)
            elif is_known and not placed.is_last and not follows_new_reply:
                recorded = self._segments.get(segment.digest)
            elif not placed.is_last and placed.occurrence == 1:
                recorded = messages.with_results(segment.messages, self._result)
            yield segment.messages if recorded is None else messages.marked_like(recorded, segment.messages)

    def _result(self, sent: Any) -> Any:
        recorded = self._results.get(digest_of(messages.plain(sent)))
        return sent if recorded is None else recorded

    def _with_recorded_quotes(self, opening: list[Any]) -> list[Any]:
        """A client may quote its history in a new conversation, to have it summarized or described."""
        return [messages.with_texts(message, self._requoted) for message in opening]

    def _requoted(self, text: str) -> str:
        """A result that stands alone may be of a new command, so one is replaced only beside a sign of its turn."""
        found = []
        for key, quotable in self._quotable.items():
            for spelt in (str, _escaped) if (old := self._texts.get(key)) else ():
                new = spelt(quotable.text)
                if text.count(new) == 1 and any(spelt(sign) in text for sign in quotable.signs):
                    found.append((text.index(new), len(new), spelt(old)))
        pieces, done = [], 0
        for start, length, old in sorted(found, key=lambda each: (each[0], -each[1])):
            if start >= done:
                pieces += [text[done:start], old]
                done = start + length
        return "".join([*pieces, text[done:]])

    def _setting(self, name: str, sent: Any) -> Any:
        parts = _as_list(sent)
        recorded = [self._settings.get(digest_of([name, messages.unmarked(part)]), part) for part in parts]
        marked = messages.marked_like(recorded, parts)
        return marked if isinstance(sent, list) else marked[0]

    def _learn_segment(self, placed: _Placed, recorded: Segment, before: list[Segment]) -> None:
        sent = placed.segment
        differs = sent.digest != recorded.digest
        self.has_replacements |= differs
        form = [messages.unmarked(message) for message in recorded.messages] if differs else None
        # A later turn may have an earlier segment in another form, if the recorded client rewrote it.
        self._by_prefix.add(placed.prefix, recorded.digest, form, is_revision=not placed.is_last)
        self._segments.add(sent.digest, recorded.digest, form)
        self._occurrences[sent.digest] = max(self._occurrences[sent.digest], placed.occurrence)
        by_id = {messages.call_id(result): result for result in messages.results(recorded.messages)}
        for result in messages.results(sent.messages):
            old = by_id.get(messages.call_id(result), result)
            key, digest = digest_of(messages.plain(result)), digest_of(messages.plain(old))
            self._results.add(key, digest, None if key == digest else messages.unmarked(old))
            self._learn_text(result, old, before)
        if sent.start and not sent.is_reply and not by_id:
            self._learn_text(sent.messages[0], recorded.messages[0], before)

    def _learn_text(self, sent: Any, recorded: Any, before: list[Segment]) -> None:
        new, old = messages.text(sent).strip(), messages.text(recorded).strip()
        if len(new) >= _SHORTEST_QUOTE:
            key = digest_of(new)
            self._texts.add(key, digest_of(old), None if new == old else old)
            if new != old:
                said = (messages.text(each).strip() for reply in before if reply.is_reply for each in reply.messages)
                signs = (sign for sign in (messages.call_id(sent), *said) if len(sign) >= _SHORTEST_SIGN)
                self._quotable[key] = _Quotable(new, tuple(signs))

    def _learn_setting(self, name: str, sent: list[Any], recorded: list[Any]) -> None:
        for new, old in zip(map(messages.unmarked, sent), map(messages.unmarked, recorded), strict=False):
            if new != old and len(sent) == len(recorded) and type(new) is type(old):
                self._settings[digest_of([name, new])] = old
                self.has_replacements = True


def _placed(request: Conversation) -> Iterator[_Placed]:
    prefix, seen = b"", Counter[bytes]()
    for segment in request.segments:
        prefix = joined([prefix, segment.digest])
        seen[segment.digest] += 1
        yield _Placed(segment, prefix, seen[segment.digest], is_last=segment is request.segments[-1])


def _escaped(text: str) -> str:
    return orjson.dumps(text).decode()[1:-1]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
