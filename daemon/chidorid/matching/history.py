"""Giving the model the recorded history after a resume.

A resumed program has run its commands again, and repeats their new results in each later request. The model's replies
were made for the recorded results, and the files were set back to go with those, so those are what it is shown.

Only what the program has sent in place of a recorded part is replaced. Whatever it changes on purpose, as when it
shortens an old result, is passed on.
"""

from collections.abc import Iterator
from typing import Any

from chidorid.matching import messages
from chidorid.matching.conversation import Conversation, Segment, digest_of, joined

# These settings are part of what a provider caches, or choose its cache.
_CACHED_SETTINGS = ("system", "instructions", "tools", "prompt_cache_key")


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


class History:
    """What one process has sent in place of each recorded part of its conversations."""

    def __init__(self) -> None:
        self.has_replacements = False
        # A segment is known by all that precedes it. If the client has rewritten that, as when it compacts, the
        # segment is known by the one before it, and failing that, each tool result by itself.
        self._by_prefix = _Replacements()
        self._by_neighbour = _Replacements()
        self._results = _Replacements()
        self._settings: dict[bytes, Any] = {}

    def as_recorded(self, sent: Conversation) -> Conversation:
        """Return the request with the recorded form of each part that has one, or `sent` itself if none has."""
        if not self.has_replacements:
            return sent
        segments = [self._segment(*each, is_last=each[0] is sent.segments[-1]) for each in _keyed(sent)]
        settings = {name: self._setting(name, sent.body[name]) for name in _CACHED_SETTINGS if name in sent.body}
        is_same = all(new == old.messages for new, old in zip(segments, sent.segments, strict=True))
        if is_same and all(value == sent.body[name] for name, value in settings.items()):
            return sent
        return sent.changed(segments, settings)

    def learn(self, sent: Conversation, recorded: Conversation) -> None:
        """Note that `recorded` is how the journal has `sent`, whether it was matched or has just gone live."""
        if len(sent.segments) == len(recorded.segments):  # They are, unless a rule ignores all the messages.
            for (segment, prefix, neighbour), old in zip(_keyed(sent), recorded.segments, strict=True):
                self._learn_segment(segment, prefix, neighbour, old, is_last=segment is sent.segments[-1])
        for name in _CACHED_SETTINGS:
            if name in sent.body and name in recorded.body and sent.body[name] != recorded.body[name]:
                self._learn_setting(name, _as_list(sent.body[name]), _as_list(recorded.body[name]))

    def _segment(self, segment: Segment, prefix: bytes, neighbour: bytes, *, is_last: bool) -> list[Any]:
        if prefix in self._by_prefix:
            recorded = self._by_prefix.get(prefix)
        elif is_last:
            recorded = None  # It is new, even if the same command has had the same result before.
        elif neighbour in self._by_neighbour:
            recorded = self._by_neighbour.get(neighbour)
        else:
            return messages.with_results(segment.messages, self._result)
        return segment.messages if recorded is None else messages.marked_like(recorded, segment.messages)

    def _result(self, sent: Any) -> Any:
        recorded = self._results.get(digest_of(messages.plain(sent)))
        return sent if recorded is None else messages.marked_like([recorded], [sent])[0]

    def _setting(self, name: str, sent: Any) -> Any:
        parts = _as_list(sent)
        recorded = [self._settings.get(digest_of([name, messages.unmarked(part)]), part) for part in parts]
        marked = messages.marked_like(recorded, parts)
        return marked if isinstance(sent, list) else marked[0]

    def _learn_segment(
        self, sent: Segment, prefix: bytes, neighbour: bytes, recorded: Segment, *, is_last: bool
    ) -> None:
        if self._by_prefix.has(prefix, recorded.digest):
            return
        differs = sent.digest != recorded.digest
        self.has_replacements |= differs
        form = [messages.unmarked(message) for message in recorded.messages] if differs else None
        # A later turn may have an earlier segment in another form, if the recorded client rewrote it.
        self._by_prefix.add(prefix, recorded.digest, form, is_revision=not is_last)
        self._by_neighbour.add(neighbour, recorded.digest, form)
        by_id = {messages.call_id(result): result for result in messages.results(recorded.messages)}
        for result in messages.results(sent.messages):
            old = by_id.get(messages.call_id(result), result)
            key, digest = digest_of(messages.plain(result)), digest_of(messages.plain(old))
            self._results.add(key, digest, None if key == digest else messages.unmarked(old))

    def _learn_setting(self, name: str, sent: list[Any], recorded: list[Any]) -> None:
        for new, old in zip(map(messages.unmarked, sent), map(messages.unmarked, recorded), strict=False):
            if new != old and len(sent) == len(recorded) and type(new) is type(old):
                self._settings[digest_of([name, new])] = old
                self.has_replacements = True


def _keyed(request: Conversation) -> Iterator[tuple[Segment, bytes, bytes]]:
    """Yield each segment with a key for it and all before it, and a key for it and the one before it."""
    prefix = previous = b""
    for segment in request.segments:
        prefix = joined([prefix, segment.digest])
        yield segment, prefix, joined([previous, segment.digest])
        previous = segment.digest


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
