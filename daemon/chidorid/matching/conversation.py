"""A model request, split into the parts that matching treats differently."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import orjson

from chidorid.matching import messages


def digest_of(value: Any) -> bytes:
    return joined([orjson.dumps(value, option=orjson.OPT_SORT_KEYS)])


def joined(digests: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(digests)).digest()


@dataclass(frozen=True)
class Segment:
    """Consecutive messages from one side: a reply, or all that the client put before or after a reply."""

    start: int  # This is the index of its first message in the request.
    messages: list[Any]
    is_reply: bool

    @cached_property
    def digest(self) -> bytes:
        return digest_of([messages.plain(message) for message in self.messages])


class Conversation:
    """The args of a gateway call, with the messages of its body in segments. An embedding request has no segments."""

    def __init__(self, args: dict[str, Any]) -> None:
        self.args = args
        self.body: dict[str, Any] = args["body"] if isinstance(args.get("body"), dict) else {}
        self.field = next((name for name in ("messages", "input") if isinstance(self.body.get(name), list)), "")
        self.segments: list[Segment] = []
        start = 0
        for is_reply, group in groupby(self.body[self.field] if self.field else (), messages.is_reply):
            self.segments.append(Segment(start, list(group), is_reply))
            start += len(self.segments[-1].messages)

    @staticmethod
    def parse(args: bytes) -> "Conversation":
        fields = orjson.loads(args)
        return Conversation(fields if isinstance(fields, dict) else {})  # An imported record may be of any shape.

    @property
    def settings(self) -> dict[str, Any]:
        """The members of the body other than its messages, such as the model and the tools."""
        return {name: value for name, value in self.body.items() if name != self.field}

    @property
    def envelope(self) -> dict[str, Any]:
        """The args other than the body, such as the path and the headers."""
        return {"headers": {}} | {name: value for name, value in self.args.items() if value is not self.body}

    def changed(self, segments: Iterable[list[Any]], settings: dict[str, Any] | None = None) -> "Conversation":
        """Return the request with other messages, and with other values for some settings. Keys keep their order."""
        history = {self.field: [message for segment in segments for message in segment]} if self.field else {}
        return Conversation(self.args | {"body": self.body | (settings or {}) | history}) if self.body else self
