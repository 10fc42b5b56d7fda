"""The order in which waiting runs leave a queue."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable

from chidorid.scheduling.queues.entries import Entry, Target

# The waiting runs of one key and priority. Runs that are alike in all that can hold them back share a list, oldest
# first, so only the head of each list need be looked at.
_Kind = tuple[int, bool, Target]
_Line = dict[_Kind, OrderedDict[str, Entry]]


class Turns:
    """Orders runs by priority, then by key in rotation, then by rank and age.

    A key goes to the back of the rotation each time that it gets a run started. So however many runs one key has, it
    delays another key by one run at most. Finding the next run takes no longer when more runs wait.
    """

    def __init__(self) -> None:
        self._lines: dict[str, dict[int, _Line]] = {}  # by key and priority
        self._rotations: dict[int, OrderedDict[str, None]] = {}  # by priority; a key at a limit is left out
        self._targets: Counter[Target] = Counter()

    @property
    def key_count(self) -> int:
        return len(self._lines) - ("" in self._lines)

    @property
    def targets(self) -> Iterable[Target]:
        return self._targets.keys()

    def add(self, entry: Entry) -> None:
        line = self._lines.setdefault(entry.key, {}).setdefault(entry.priority, {})
        line.setdefault(_kind(entry), OrderedDict())[entry.id] = entry
        self._targets[entry.target] += 1
        self._rotations.setdefault(entry.priority, OrderedDict()).setdefault(entry.key)

    def remove(self, entry: Entry, *, had_turn: bool) -> None:
        lines, kind = self._lines[entry.key], _kind(entry)
        line = lines[entry.priority]
        del line[kind][entry.id]
        if not line[kind]:
            del line[kind]
        self._targets[entry.target] -= 1
        if not self._targets[entry.target]:
            del self._targets[entry.target]
        if not line:
            del lines[entry.priority]
            self._leave_rotation(entry.key, entry.priority)
        elif had_turn and entry.key in self._rotations.get(entry.priority, ()):
            self._rotations[entry.priority].move_to_end(entry.key)
        if not lines:
            del self._lines[entry.key]

    def retry(self, key: str) -> None:
        """Put a key back into the rotation, since it may no longer be at a limit."""
        for priority in self._lines.get(key, ()):
            self._rotations.setdefault(priority, OrderedDict()).setdefault(key)

    def first(self, has_room: Callable[[Target], bool], is_at_limit: Callable[[str], bool]) -> Entry | None:
        """Return the run whose turn it is, among those whose target has room.

        A key whose runs are all held by its limits leaves the rotation, until `retry` or `add` is called for it.
        """
        open_targets = set(filter(has_room, self._targets))
        for priority in sorted(self._rotations, reverse=True) if open_targets else ():
            found, held_keys = None, []
            for key in self._rotations[priority]:
                heads = [next(iter(entries.values())) for entries in self._lines[key][priority].values()]
                if any(head.needs_key for head in heads) and is_at_limit(key):
                    heads = [head for head in heads if not head.needs_key]
                if not heads:
                    held_keys.append(key)
                elif ready := [head for head in heads if head.target in open_targets]:
                    found = min(ready, key=lambda head: (head.rank, head.age))
                    break
            for key in held_keys:
                self._leave_rotation(key, priority)
            if found:
                return found
        return None

    def _leave_rotation(self, key: str, priority: int) -> None:
        if (rotation := self._rotations.get(priority)) is not None:
            rotation.pop(key, None)
            if not rotation:
                del self._rotations[priority]


def _kind(entry: Entry) -> _Kind:
    return entry.rank, entry.needs_key, entry.target
