"""A run's signals, as its journal's entries add up to them."""

from collections.abc import Container

from chidori_journal.model.entries import Consumed, MailEntry, PutBack, Signalled

ACTOR_DOWN = "actor.down"


class Mailbox:
    """The signals that wait for a run, in the order of their arrival, and those that its calls have taken."""

    def __init__(self) -> None:
        self.waiting: dict[int, Signalled] = {}  # by position, rising
        self.keys: set[str] = set()  # the idempotency keys of all signals so far
        self.taken: dict[int, tuple[int, Signalled]] = {}  # by the seq of the call

    def apply(self, entry: MailEntry, position: int) -> None:
        match entry:
            case Signalled():
                self.waiting[position] = entry
                if entry.key:
                    self.keys.add(entry.key)
            case Consumed():
                self.taken[entry.seq] = entry.position, self.waiting.pop(entry.position)
            case PutBack():
                self.waiting = dict(sorted([*self.waiting.items(), self.taken.pop(entry.seq)]))

    def forget(self, name: str) -> None:
        """Drop the waiting signals of this name."""
        self.waiting = {at: each for at, each in self.waiting.items() if each.name != name}

    def first(self, names: Container[str], sender: str = "") -> int | None:
        """Return the position of the oldest waiting signal with one of these names, and this sender if one is given."""
        fitting = (at for at, each in self.waiting.items() if each.name in names and sender in ("", each.sender))
        return next(fitting, None)
