"""A run's signals: a fold over its entries."""

from collections.abc import Container

from chidori_journal.model.entries import Consumed, MailEntry, PutBack, Signalled

ACTOR_DOWN = "actor.down"


class Mailbox:
    def __init__(self) -> None:
        self.waiting: dict[int, Signalled] = {}  # by position, rising
        self.keys: set[str] = set()
        self.taken: dict[int, tuple[int, Signalled]] = {}  # by the seq of the call

    def apply(self, entry: MailEntry, position: int) -> None:
        match entry:
            case Signalled():
                self.waiting[position] = entry
                self.keys |= {entry.key} - {""}
            case Consumed():
                self.taken[entry.seq] = entry.position, self.waiting.pop(entry.position)
            case PutBack():
                self.waiting = dict(sorted([*self.waiting.items(), self.taken.pop(entry.seq)]))

    def forget(self, name: str) -> None:
        self.waiting = {at: each for at, each in self.waiting.items() if each.name != name}

    def first(self, names: Container[str], sender: str = "") -> int | None:
        """The position of the oldest that fits."""
        fitting = (at for at, each in self.waiting.items() if each.name in names and sender in ("", each.sender))
        return next(fitting, None)
