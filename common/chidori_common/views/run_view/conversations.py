"""Joins a run's prompts into conversations. Each request sends its history again, and a turn keeps only what is new."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from chidori_common.views import shapes, wording
from chidori_common.views.run_view import messages, objects
from chidori_common.views.run_view.chaining import Chain, Chains, Join, Link, can_extend, is_reworded
from chidori_common.views.run_view.messages import Message, Part, Request
from chidori_proto.v1.common_pb2 import TokenUsage
from chidori_proto.v1.history_pb2 import Record

_TITLE_CHARACTERS = 100


@dataclass
class Conversation:
    """The turns of one conversation. A turn that changes is replaced, so a reader may keep the one that it has."""

    id: int
    title: str
    child_label: str
    continues: int | None
    turns: list[objects.Turn] = field(default_factory=list)
    charges: dict[int, Record] = field(default_factory=dict)  # By seq. Each has only the fields about its cost.

    def put(self, place: int, turn: objects.Turn, record: Record) -> None:
        self.turns[place : place + 1] = [turn]
        if record.HasField("usage"):
            cost_usd = record.cost_usd if record.HasField("cost_usd") else None
            self.charges[record.seq] = Record(usage=record.usage, cost_usd=cost_usd, inherited=record.inherited)
        vars(self).pop("summary", None)

    @cached_property
    def summary(self) -> objects.Conversation:
        charges = self.charges.values()
        known = float(sum(charge.cost_usd for charge in charges))
        usages: list[TokenUsage] = [charge.usage for charge in charges]
        return {
            "id": self.id,
            "title": self.title,
            "child_label": self.child_label,
            "continues": self.continues,
            "turns": len(self.turns),
            "last_seq": self.turns[-1]["call"]["seq"],
            "token_usage": shapes.token_usage(*usages),
            "cost_usd": known if all(charge.HasField("cost_usd") for charge in charges) else None,
            "known_cost_usd": known,
            "inherited_cost_usd": float(sum(charge.cost_usd for charge in charges if charge.inherited)),
        }


class Conversations:
    """The conversations of a run so far."""

    def __init__(self) -> None:
        self.by_id: dict[int, Conversation] = {}
        self._chains = Chains()
        self._links: dict[int, Link] = {}

    def add(self, record: Record) -> None:
        """Add a prompt, with its args and result, or update its turn. Other calls are ignored."""
        link = self._links.get(record.seq)
        if link is None:
            if (request := messages.request_of(record)) is None:
                return
            link = self._links[record.seq] = self._begin(record, request)
        turn = self._turn_at(link).copy()
        turn["call"] = shapes.brief_record(record)
        turn["error"] = wording.error(record.failure) or None
        link.is_spent = record.state in ("failed", "cancelled") or record.set_aside
        if record.state == "completed" and link.reply is None:
            reply, reply_id = messages.reply_of(record)
            self._chains.answer(link, reply, reply_id)
            turn["reply"] = _shown([reply], None)[0]
        self._conversation_of(link).put(link.place, turn, record)

    def turn(self, seq: int) -> objects.Turn | None:
        link = self._links.get(seq)
        return self._turn_at(link) if link else None

    def _begin(self, record: Record, request: Request) -> Link:
        join, said = self._chains.find(request, record.child_id), request.messages
        if join:
            said = said[join.known :]
        elif before := self._chains.transcript_before(request, record.child_id):
            assert before.question
            join = Join(before, 0)
            said = [Message(said[0].role, [Part("text", said[0].text.removeprefix(before.question.text))])]
        history = request.messages[: join.known] if join else []
        earlier = join.link.chain if join else Chain(record.child_id)
        chain = earlier if join is None or can_extend(join, record.child_id) else Chain(record.child_id)
        # Some agents end each request with the same reminder.
        said = [each for each in said if each.role != "system" or each.identity not in earlier.seen]
        if not chain.links:
            title = wording.cut(_title(said) or record.label, _TITLE_CHARACTERS) or "(no text)"
            self.by_id[record.seq] = Conversation(
                record.seq, title, record.child_label, join.link.seq if join else None
            )
        last_reply = history[-1] if history else join.link.reply if join else None
        turn: objects.Turn = {
            "call": shapes.brief_record(record),
            "conversation": chain.links[0].seq if chain.links else record.seq,
            "history": join.history if join else "whole",
            "system": [block for block in request.system if block not in earlier.system],
            "inserted": _shown(_inserted(history, join.link), None) if join else [],
            "said": _shown(said, last_reply),
            "reply": None,
            "error": None,
        }
        if join and history:
            self._add_reasoning(join.link, history[-1])
        link = self._chains.add(record.seq, chain, request)
        self._conversation_of(link).put(link.place, turn, record)
        return link

    def _add_reasoning(self, link: Link, copy: Message) -> None:
        """Take a reply's reasoning from its copy in the next request. A streamed reply's own record lacks it."""
        turn = self._turn_at(link).copy()
        thoughts = Message("assistant", [part for part in copy.parts if part.kind == "reasoning"])
        reply = turn["reply"]
        if reply and thoughts.parts and all(part["kind"] != "reasoning" for part in reply["parts"]):
            turn["reply"] = {"role": "assistant", "parts": _shown([thoughts], None)[0]["parts"] + reply["parts"]}
            self._conversation_of(link).turns[link.place] = turn

    def _conversation_of(self, link: Link) -> Conversation:
        return self.by_id[link.chain.links[0].seq]

    def _turn_at(self, link: Link) -> objects.Turn:
        return self._conversation_of(link).turns[link.place]


def _inserted(history: list[Message], link: Link) -> list[Message]:
    """Return the messages that the conversation has not shown, but for its last question without the retrieved text."""
    unseen = (message for message in history if message.identity not in link.chain.seen)
    asked = len(link.question.text) if link.question else 0
    return [each for each in unseen if not (is_reworded(link.question, each) and len(each.text) <= asked)]


def _title(said: list[Message]) -> str:
    """Return the user's last words. Clients put their own notes first, and within tags."""
    texts = [part.text for message in said if message.role == "user" for part in message.parts if part.kind == "text"]
    return next((text for text in reversed(texts) if not text.lstrip().startswith("<")), "")


def _shown(said: Iterable[Message], last_reply: Message | None) -> list[objects.Message]:
    """Convert messages, and tie each result to a call of the reply before it: by id, or else by their order."""
    shown: list[objects.Message] = []
    results = 0
    for message in said:
        if message.role == "assistant":
            last_reply, results = message, 0
        calls, parts = last_reply.calls if last_reply else [], list[objects.Part]()
        for part in message.parts:
            place = None
            if part.kind in ("result", "error"):
                by_id = (at for at, call in enumerate(calls) if call.call_id and call.call_id == part.call_id)
                place = next(by_id, results if results < len(calls) else None)
                results += 1
            name = part.name if place is None else calls[place].name
            parts.append({"kind": part.kind, "text": part.text, "name": name, "call": place})
        shown.append({"role": message.role, "parts": parts})
    return shown
