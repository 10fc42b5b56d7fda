"""Comparing model requests: whether two are equal under the ignore rules, and whether they have the same skeleton.

A skeleton is all of a request but the results of the actions that the model asked for. Each comparison is one of
digests. Those of a segment are kept, so the history that every request repeats is searched for patterns only once.
"""

import re
from collections.abc import Callable
from typing import Any

import orjson

from chidori_journal.model.values import fingerprint
from chidorid.matching import messages
from chidorid.matching.conversation import Conversation, Segment, digest_of, joined
from chidorid.matching.ignore import IgnoreRules
from chidorid.matching.masks import Mask
from chidorid.matching.patterns import IGNORED
from chidorid.matching.replies import Replies

_WORD = re.compile(r"\b[^\W\d]+\b")
_MADE_UP_REPLIES = 4  # A client may add this many exchanges of its own after the model's last reply.


class Comparer:
    """Gives each request its keys. Two requests match in a way if they have the same key of that kind."""

    def __init__(
        self,
        rules: IgnoreRules,
        replies: Replies | None = None,
        *,
        restate: Callable[[bytes], bytes] = lambda stored: stored,
        frees_text: bool = True,
    ) -> None:
        """`restate` gives the placeholders of secrets one spelling. Without `replies`, no result may differ.

        Without `frees_text`, a tool result may differ, but the text after a command may not.
        """
        self._rules = rules
        self._replies = replies or Replies()
        self._restate = restate
        self._frees_text = frees_text
        self._digests: dict[tuple[object, ...], bytes] = {}

    def exact_key(self, request: Conversation) -> bytes:
        return joined([digest_of([request.envelope, request.settings]), *(each.digest for each in request.segments)])

    def equal_key(self, request: Conversation) -> bytes:
        return self._key(request, as_skeleton=False)

    def skeleton_key(self, request: Conversation) -> bytes:
        return self._key(request, as_skeleton=True)

    def are_equal(self, recorded: bytes, issued: bytes) -> bool:
        return self.equal_key(Conversation.parse(recorded)) == self.equal_key(Conversation.parse(issued))

    def may_stand_for(self, recorded: Conversation, issued: Conversation) -> bool:
        """Whether the two have the same skeleton, and each text after a command resembles the recorded one."""
        if self.skeleton_key(recorded) != self.skeleton_key(issued):
            return False
        return all(self._observations_agree(recorded, issued, index) for index in range(len(issued.segments)))

    def last_reply(self, request: Conversation) -> tuple[bytes, int]:
        """Return a key for the recorded reply that a request goes on from, and its seq. Both are empty if none."""
        segments = request.segments
        replies = [index for index, segment in enumerate(segments) if segment.is_reply]
        for index in reversed(replies[-_MADE_UP_REPLIES - 1 :]):
            if seq := self._replies.giver_of(segments[index]):
                return b"%d:%b" % (len(segments), self._segment_key(request, index, as_skeleton=False)), seq
        return b"", 0

    def reconciled(self, recorded: Conversation, issued: Conversation, *, by_skeleton: bool) -> tuple[Any, Any]:
        """Return both args such that they differ only in what keeps them from matching, which suits a diff."""
        old = [[messages.unmarked(message) for message in each.messages] for each in recorded.segments]
        new = [[messages.unmarked(message) for message in each.messages] for each in issued.segments]
        for index in range(min(len(old), len(new))):
            keys = {self._segment_key(each, index, as_skeleton=by_skeleton) for each in (recorded, issued)}
            if len(keys) == 1 and self._observations_agree(recorded, issued, index):
                new[index] = old[index]
            elif by_skeleton:
                new[index] = self._with_results_of(old[index], new[index])
        mask = self._mask(as_skeleton=by_skeleton)
        return mask.reconciled(self._restated(recorded.changed(old).args), self._restated(issued.changed(new).args))

    def _with_results_of(self, recorded: list[Any], issued: list[Any]) -> list[Any]:
        free = {messages.call_id(each): each for each in messages.results(recorded) if self._replies.caller_of(each)}
        return messages.with_results(issued, lambda result: free.get(messages.call_id(result), result))

    def _mask(self, *, as_skeleton: bool) -> Mask:
        return self._rules.skeletons if as_skeleton else self._rules.model_requests

    def _key(self, request: Conversation, *, as_skeleton: bool) -> bytes:
        root = self._mask(as_skeleton=as_skeleton)
        body = root.at("body")
        digests = [self._value_key(request.envelope, root), digest_of(request.field)]
        for name, value in sorted(request.settings.items()):
            if not (mask := body.at(name)).is_ignored:
                unmarked = [messages.unmarked(each) for each in value] if isinstance(value, list) else value
                digests += [digest_of(name), self._value_key(unmarked, mask)]
        if not (history := body.at(request.field)).is_ignored:
            indexes = range(len(request.segments))
            digests += [self._segment_key(request, index, history, as_skeleton=as_skeleton) for index in indexes]
        return joined(digests)

    def _value_key(self, value: Any, mask: Mask) -> bytes:
        key = digest_of(value), mask
        if key not in self._digests:
            self._digests[key] = _value_digest(mask.apply(self._restated(value)))
        return self._digests[key]

    def _segment_key(
        self, request: Conversation, index: int, history: Mask | None = None, *, as_skeleton: bool
    ) -> bytes:
        segment = request.segments[index]
        history = history or self._mask(as_skeleton=as_skeleton).at("body", request.field)
        as_skeleton = as_skeleton and not segment.is_reply
        follows_command = as_skeleton and self._follows_command(request, index)
        key = segment.digest, history, segment.start, as_skeleton, follows_command
        if key not in self._digests:
            form = self._masked(segment, history, without_results=as_skeleton)
            if follows_command and form:
                form[0] = {"role": "user", "blocks": len(messages.blocks(messages.plain(segment.messages[0])))}
            self._digests[key] = _value_digest(form)
        return self._digests[key]

    def _masked(self, segment: Segment, history: Mask, *, without_results: bool) -> list[Any]:
        """Return a segment's compared form. A text that is wholly ignored is left out, so that it may be missing."""

        def is_free(part: Any) -> bool:
            return without_results and bool(messages.call_id(part) and self._replies.caller_of(part))

        form: list[Any] = sorted(map(messages.call_id, filter(is_free, messages.results(segment.messages))))
        for index, message in enumerate(segment.messages, segment.start):
            if is_free(message):
                continue
            emptied = messages.with_results([message], lambda result: IGNORED if is_free(result) else result)[0]
            mask = Mask() if messages.is_reference(message) else history.at(index)
            masked = messages.plain(mask.apply(self._restated(emptied)))
            if messages.blocks(masked) and not segment.is_reply and not messages.call_id(message):
                masked["content"] = [block for block in masked["content"] if not _is_blank(block)]
                if not masked["content"]:
                    continue
            form.append(masked)
        # Tools that run in parallel may report in any order.
        in_order = iter(sorted(messages.results(form), key=messages.call_id))
        return messages.with_results(form, lambda _: next(in_order))

    def _follows_command(self, request: Conversation, index: int) -> bool:
        """Whether a segment opens with the observation of a command that the reply before it had in its text."""
        segment = request.segments[index]
        if not self._frees_text or not index or segment.is_reply or any(messages.results(segment.messages)):
            return False
        is_users = isinstance(segment.messages[0], dict) and segment.messages[0].get("role") == "user"
        return is_users and bool(self._replies.asker_of(request.segments[index - 1]))

    def _observations_agree(self, recorded: Conversation, issued: Conversation, index: int) -> bool:
        old, new = recorded.segments[index], issued.segments[index]
        if old.digest == new.digest or not self._follows_command(issued, index):
            return True
        mask = self._rules.skeletons.at("body", issued.field, new.start)
        return _are_alike(*(messages.text(mask.apply(each.messages[0])) for each in (old, new)))

    def _restated(self, value: Any) -> Any:
        stored = orjson.dumps(value)
        restated = self._restate(stored)
        return value if restated == stored else orjson.loads(restated)


def _value_digest(value: Any) -> bytes:
    return fingerprint(orjson.dumps(value)).encode()


def _is_blank(block: Any) -> bool:
    text = block.get("text") if isinstance(block, dict) else block
    return isinstance(text, str) and IGNORED in text and not text.replace(IGNORED, "").strip()


def _are_alike(recorded: str, issued: str) -> bool:
    """Whether two texts share half of the shorter one's words, leaving out words with digits.

    Nothing marks such a text as a command's output. One that is wholly new may be another instruction instead.
    """
    old, new = set(_WORD.findall(recorded)), set(_WORD.findall(issued))
    return bool(old) == bool(new) and 2 * len(old & new) >= min(len(old), len(new))
