"""The error for something that a run needs of its host, and that this host does not have."""

from chidori_journal.errors import Invalid


class HostLacks(Invalid):
    """The message names what is missing, and the cure. With a shared store, a run that exists waits for that."""
