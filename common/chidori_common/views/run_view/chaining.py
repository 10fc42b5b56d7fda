"""Decides which earlier turn a request to a model goes on from.

No provider's format names a conversation, so the evidence is the history that each request sends again. Agents trim
that history, put retrieved text into it, and retry. When the evidence fits two different conversations equally well,
the request starts a new one, since that is a smaller mistake than showing one person's words in another's chat.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple

from chidori_common.views.run_view.messages import Message, Request

# These bound the work for one request, however many turns have had the same reply.
_MAX_CANDIDATES = 64
_MAX_EDITED_REPLIES = 3
# A reply this long is taken to have been given in only one conversation.
_DISTINCTIVE_CHARACTERS = 40


@dataclass(eq=False)
class Chain:
    """The turns of one conversation, with the identities of all its messages and the blocks of its system prompts."""

    child_id: str
    links: list["Link"] = field(default_factory=list)
    seen: set[int] = field(default_factory=set)
    system: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Link:
    """One turn of a chain."""

    seq: int
    chain: Chain
    place: int
    history: int  # The hash of all the messages of its request.
    system: int
    question: Message | None  # The last of those messages.
    new: list[int]  # The identities of those that follow the last reply.
    reply: Message | None = None
    is_spent: bool = False  # It has ended without a reply that the agent could use.

    @property
    def is_last(self) -> bool:
        """Whether the conversation can go on from here without leaving a later turn behind."""
        links = self.chain.links
        return all(links[place].is_spent for place in range(self.place + 1, len(links)))


class Join(NamedTuple):
    """A request goes on from `link`, and its first `known` messages are history."""

    link: Link
    known: int
    history: Literal["whole", "edited", "retried"] = "whole"


class Chains:
    """The turns so far, indexed by what a later request may repeat of them."""

    def __init__(self) -> None:
        self._links: defaultdict[Hashable, list[Link]] = defaultdict(list)

    def add(self, seq: int, chain: Chain, request: Request) -> Link:
        messages = request.messages
        link = Link(
            seq,
            chain,
            place=len(chain.links),
            history=_histories(messages)[-1],
            system=hash(tuple(request.system)),
            question=messages[-1] if messages else None,
            new=[message.identity for message in messages[_after_last_reply(messages) :]],
        )
        chain.links.append(link)
        chain.seen.update(message.identity for message in messages)
        chain.system.update(request.system)
        self._links["asked", link.history].append(link)
        return link

    def answer(self, link: Link, reply: Message, reply_id: str) -> None:
        link.reply = reply
        link.chain.seen.add(reply.identity)
        self._links["answered", _extended(link.history, reply.identity)].append(link)
        self._links["reply", reply.identity].append(link)
        self._links["id", reply_id].append(link)
        self._links["latest", link.chain.child_id].append(link)

    def find(self, request: Request, child_id: str) -> Join | None:
        """Return the turn that a request follows. If the conversation has gone on since, the request branches off."""
        if request.previous_reply_id:
            return next((Join(link, 0) for link in self._recent("id", request.previous_reply_id)), None)
        branching = None
        for join in self._joins(request, child_id):
            if branching and join.known < branching.known:
                break
            if can_extend(join, child_id):
                return _past_spent_turns(join, request.messages)
            branching = branching or join
        return branching

    def transcript_before(self, request: Request, child_id: str) -> Link | None:
        """Return the turn whose one message this request's one message repeats, with the reply added to it."""
        if len(request.messages) == 1 and len(request.messages[0].parts) == 1:
            text = request.messages[0].text
            for link in self._recent("latest", child_id):
                start, reply = link.question.text if link.question else "", link.reply.text if link.reply else ""
                if start and reply and link.is_last and text.startswith(start) and reply in text[len(start) :]:
                    return link
        return None

    def _joins(self, request: Request, child_id: str) -> Iterator[Join]:
        """Yield the ways in which the request may go on from a turn, the likeliest first."""
        messages, histories = request.messages, _histories(request.messages)
        replies = [known for known in range(len(messages), 0, -1) if messages[known - 1].role == "assistant"]
        asked = self._like(request, "asked", histories[-1])
        yield from (Join(link, len(messages), "retried") for link in asked if link.is_spent and link.is_last)
        # The agent did not like the reply, and asks again. A first turn is never taken for that, since many
        # conversations start alike.
        again = [Join(link, len(messages), "retried") for link in asked if link.reply and link.is_last]
        # Agents also make replies up, such as an "Ok." after each file that they put into the history.
        given = [known for known in replies if ("reply", messages[known - 1].identity) in self._links]
        for known in replies:
            exact = self._like(request, "answered", histories[known])
            yield from (Join(link, known) for link in exact)
            may_be_edited = not exact and known in given[:_MAX_EDITED_REPLIES]
            if may_be_edited and (link := self._most_alike(request, known, child_id)):
                yield Join(link, known, "edited")
            if known in given[:1]:
                yield from again
            if not exact and known > 1:  # The agent kept its question, but put other words in place of the reply.
                yield from (Join(link, known - 1) for link in self._like(request, "asked", histories[known - 1]))
        for known in range(len(messages) - 1, 0, -1) if not replies else ():  # A first turn failed, and more was said.
            yield from (Join(link, known) for link in self._like(request, "asked", histories[known]) if link.is_spent)

    def _most_alike(self, request: Request, known: int, child_id: str) -> Link | None:
        """Return the turn that gave the reply before `known`, if the edited history points to just one."""
        history, system = request.messages[:known], hash(tuple(request.system))
        scores = {
            link: (agreement, link.system == system, link.is_last and link.chain.child_id == child_id)
            for link in self._recent("reply", history[-1].identity)
            if (agreement := _agreement(link, history)) is not None
        }
        top = max(scores.values(), default=None)
        best = [link for link, score in scores.items() if score == top]
        return best[0] if len({link.history for link in best}) == 1 else None

    def _like(self, request: Request, *key: Hashable) -> list[Link]:
        """Return the turns under a key, oldest first, and those with the request's system prompt before the others."""
        system = hash(tuple(request.system))
        return sorted(self._links.get(key, [])[-_MAX_CANDIDATES:], key=lambda link: link.system != system)

    def _recent(self, *key: Hashable) -> list[Link]:
        return self._links.get(key, [])[: -_MAX_CANDIDATES - 1 : -1]


def can_extend(join: Join, child_id: str) -> bool:
    return join.link.is_last and join.link.chain.child_id == child_id


def is_reworded(one: Message | None, other: Message) -> bool:
    """Whether one message is the other with text put around it, as when a question is sent with retrieved text."""
    first, second = one.text if one and one.role == other.role else "", other.text
    return bool(first and second) and (first in second or second in first)


def _agreement(link: Link, history: list[Message]) -> int | None:
    """Count the messages of `history`, which ends in the link's reply, that its conversation has too.

    Return None if the rest of the history says that this is another conversation, which only had the same reply.
    """
    known = [message.identity in link.chain.seen for message in history]
    replies = [place for place, message in enumerate(history) if message.role == "assistant"]
    foreign_exchanges = sum(place > 0 and not known[place] and not known[place - 1] for place in replies)
    if foreign_exchanges >= sum(known[place] for place in replies):
        return None
    has_question = len(history) == 1 or is_reworded(link.question, history[-2])
    is_distinctive = len(history[-1].text) >= _DISTINCTIVE_CHARACTERS and not _is_own_first_exchange(link, history)
    return sum(known) + has_question if sum(known) > 1 or has_question or is_distinctive else None


def _is_own_first_exchange(link: Link, history: list[Message]) -> bool:
    """Whether the history is a whole first exchange of its own, which a stock reply does not tie to this link."""
    return link.place == 0 and len(history) == 2


def _past_spent_turns(join: Join, messages: list[Message]) -> Join:
    """Count as history what a failed turn at the end of the conversation has shown already."""
    last, known = join.link.chain.links[-1], join.known
    following = [message.identity for message in messages[known : known + len(last.new)]]
    if last is not join.link and following == last.new:
        return join._replace(known=known + len(following))
    return join


def _after_last_reply(messages: list[Message]) -> int:
    return next((place for place in range(len(messages), 0, -1) if messages[place - 1].role == "assistant"), 0)


def _histories(messages: list[Message]) -> list[int]:
    """Return the hashes of the first 0, 1, 2... messages."""
    return list(accumulate((message.identity for message in messages), _extended, initial=0))


def _extended(history: int, identity: int) -> int:
    return hash((history, identity))
