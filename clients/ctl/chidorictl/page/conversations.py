"""Joins a run's prompts into conversations."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate

import orjson

from chidori_common.views import wording
from chidori_common.views.shapes import Json
from chidori_proto.v1.history_pb2 import Record
from chidorictl.page import messages
from chidorictl.page.messages import Message, Request
from chidorictl.page.texts import Texts, readable


@dataclass
class _Place:
    """A turn that a later request may continue from."""

    conversation: Json
    turn: Json
    child_id: str
    system: str

    def is_open_to(self, record: Record) -> bool:
        return self.conversation["turns"][-1] is self.turn and self.child_id == record.child_id


class Conversations:
    """The conversations so far. Each request sends its whole history again, and a turn keeps only what is new."""

    def __init__(self, texts: Texts) -> None:
        self.all: list[Json] = []
        self._texts = texts
        self._places: defaultdict[Hashable, list[_Place]] = defaultdict(list)

    def add(self, record: Record) -> int:
        """Add a prompt as a turn. Return the number of the text that has its settings, without its messages."""
        request = messages.request(orjson.loads(record.args or b"null"))
        identities = [message.identity for message in request.messages]
        histories = list(accumulate(identities, _extended, initial=0))  # The hashes of the first 0, 1, 2... messages.
        turn: Json = {"seq": record.seq}
        place, known = self._find(record, request, identities, histories, turn)

        if place and place.is_open_to(record):
            conversation = place.conversation
        else:
            title = wording.cut(record.label, 100) or "(no text)"
            conversation = {"title": title, "child": record.child_label, "turns": []}
            conversation["continues"] = place.turn["seq"] if place else None
            self.all.append(conversation)
        conversation["turns"].append(turn)
        if request.system != (place.system if place else ""):
            turn["system"] = self._texts.add(request.system or "(none)")
        turn["said"] = [self._shown(message) for message in request.messages[known:]]

        here = _Place(conversation, turn, record.child_id, request.system)
        self._places["asked", histories[-1]].append(here)
        if record.state == "completed":
            reply, reply_id = messages.reply(orjson.loads(record.result or b"null"))
            turn["reply"] = self._shown(reply)
            self._places["answered", _extended(histories[-1], reply.identity)].append(here)
            self._places["exchange", *identities[-1:], reply.identity].append(here)
            self._places["id", reply_id].append(here)
        return self._texts.add(readable(request.settings))

    def _find(
        self, record: Record, request: Request, identities: list[int], histories: list[int], turn: Json
    ) -> tuple[_Place | None, int]:
        """Return the turn that a request follows, and how many of its messages are shown there or earlier."""
        if request.previous_reply_id:
            return self._place(record, "id", request.previous_reply_id), 0
        for known in range(len(identities), 0, -1):
            last = request.messages[known - 1]
            if last.role != "assistant":
                # The agent kept its question, but put other words in place of the reply.
                is_answered = known < len(identities) and request.messages[known].role == "assistant"
                if is_answered and (place := self._place(record, "asked", histories[known])):
                    return place, known
            elif place := self._place(record, "answered", histories[known]):
                self._fill_in_arguments(place.turn, last)
                return place, known
            elif known > 1 and (place := self._place(record, "exchange", *identities[known - 2 : known])):
                turn["edited"] = True  # The earlier history differs, as with a sliding window.
                return place, known
        return None, 0

    def _place(self, record: Record, *key: Hashable) -> _Place | None:
        places = self._places.get(key)
        if not places:
            return None
        return next((place for place in reversed(places) if place.is_open_to(record)), places[-1])

    def _fill_in_arguments(self, turn: Json, copy: Message) -> None:
        """Take a reply's tool arguments from its copy in a later request.

        The record of a reply that streamed through the gateway has only the names of its tools.
        """
        recorded = (part for part in turn["reply"]["parts"] if part["kind"] == "call")
        for part, resent in zip(recorded, (part for part in copy.parts if part.kind == "call"), strict=False):
            part["text"] = part["text"] or self._texts.add(resent.text)

    def _shown(self, message: Message) -> Json:
        parts = [part._asdict() | {"text": self._texts.add(part.text)} for part in message.parts]
        return {"role": message.role, "parts": parts}


def _extended(history: int, identity: int) -> int:
    return hash((history, identity))
