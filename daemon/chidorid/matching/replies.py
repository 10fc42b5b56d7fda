"""Telling which actions the model really asked for.

A request may hold replies that its client made up, such as examples in a prompt. What follows those is part of the
question, so it must not be allowed to differ.
"""

import re
from contextlib import suppress

import orjson

from chidorid.matching import messages
from chidorid.matching.conversation import Segment

# Agents that use no tool calls ask for a command in a code fence, in a tag, or after a label.
_COMMAND = re.compile(r"```|<code>|^ *<[A-Za-z_][\w=:-]*[ >]|^<{7} SEARCH|^Action:", re.MULTILINE)
_REASONING = re.compile(r"\A\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_ID = re.compile(r'"(?:id|call_id)"\s*:\s*"([^"\\]+)"')
_WORD = re.compile(r"[\w-]+")
_SHORTEST_QUOTED_ID = 5


class Replies:
    """The replies that a run has on record. Each method returns the seq of the call that gave one, or 0."""

    def __init__(self) -> None:
        self._by_id: dict[str, int] = {}
        self._by_tool: dict[str, int] = {}
        self._by_command: dict[str, int] = {}
        self._by_text: dict[str, int] = {}
        self._askers: dict[bytes, int] = {}

    def add(self, seq: int, result: bytes, deltas: bytes) -> None:
        """Take in a `prompt` record's result, and its deltas if it was streamed."""
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # An imported record may be of any shape.
            reply = orjson.loads(result)
            said = _REASONING.sub("", "".join(block.get("text", "") for block in reply["content"]))
            self._by_text[_squeezed(said)] = seq
            if _COMMAND.search(said):
                self._by_command[_squeezed(said)] = seq
            self._by_tool |= {block["name"]: seq for block in reply["content"] if block["type"] == "tool_call"}
            streamed = "".join(text for kind, text in orjson.loads(deltas or b"[]") if kind == "wire")
            self._by_id |= {_plain_id(found): seq for found in _ID.findall(streamed + reply.get("body", ""))}

    def caller_of(self, result: object) -> int:
        """Return the reply that made the tool call which this is the result of."""
        if isinstance(result, dict) and result.get("role") == "function":
            return self._by_tool.get(messages.call_id(result), 0)
        return self._by_id.get(_plain_id(messages.call_id(result)), 0)

    def asker_of(self, reply: Segment) -> int:
        """Return the reply that this segment repeats, if its text holds a command or quotes a tool call."""
        if reply.digest not in self._askers:
            said = "".join(map(messages.text, reply.messages))
            squeezed = _squeezed(said)
            # A client may add to a reply, as when it closes the tag at which it had the model stop.
            within = (seq for command, seq in self._by_command.items() if command in squeezed)
            ids = (_plain_id(word) for word in _WORD.findall(said) if len(word) >= _SHORTEST_QUOTED_ID)
            quoted = (self._by_id[each] for each in ids if each in self._by_id)
            self._askers[reply.digest] = self._by_command.get(squeezed) or next(within, 0) or next(quoted, 0)
        return self._askers[reply.digest]

    def giver_of(self, reply: Segment) -> int:
        """Return the reply that this segment repeats, whatever it asked for."""
        ids = map(_plain_id, _ID.findall(orjson.dumps(reply.messages).decode()))
        callers = (self._by_id[each] for each in ids if each in self._by_id)
        said = _squeezed("".join(map(messages.text, reply.messages)))
        return next(callers, 0) or self.asker_of(reply) or (self._by_text.get(said, 0) if said else 0)


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _plain_id(call_id: str) -> str:
    """Some clients replace the characters of an id that another provider would refuse."""
    return "".join(filter(str.isalnum, call_id))
