"""Whether a start that names an existing run is for that run's agent."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class AgentIdentity:
    """What is known of an agent. A field is empty where it is not known."""

    name: str  # its file, its function, or the name that workers serve it under
    entry: str = ""  # its file, from the root of its source
    content: str = ""  # the digest of that file
    root: str = ""

    @property
    def is_file(self) -> bool:
        return self.name == self.entry

    def __str__(self) -> str:
        name = self.name if self.is_file or not self.entry else f"{self.name} of {self.entry}"
        return f"{name} in {self.root}" if self.root else name


def is_same_agent(recorded: AgentIdentity, given: AgentIdentity, *, is_replayed: bool) -> bool:
    """Whether `given` may have the run of `recorded`, or its output.

    With `is_replayed`, the caller's code must repeat the run's recorded calls before it may make any. Such code may
    have been renamed or deployed elsewhere meanwhile, so only another file by name is refused.
    """
    has_other_entry = bool(recorded.entry and given.entry) and recorded.entry != given.entry
    if is_replayed:
        return not (has_other_entry and recorded.is_file and given.is_file)
    if has_other_entry:
        return False
    # An edit in place is the same agent, and so is a copy in another folder; but not both at once.
    if recorded.root and given.root and recorded.root != given.root and recorded.content != given.content:
        return False
    # One file may be started both as a file and by its function.
    return recorded.name == given.name or (recorded.entry == given.entry and (recorded.is_file or given.is_file))
