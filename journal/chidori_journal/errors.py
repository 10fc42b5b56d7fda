"""Errors that reach users. Each message gives the cause and the next step; callers match on the type."""


class ChidoriError(Exception):
    """The base of every error that the daemon reports to a client."""


class Invalid(ChidoriError):
    """A request is malformed or past a limit."""


class Unauthenticated(ChidoriError):
    """A request has no token, or one that is unknown."""


class Forbidden(ChidoriError):
    """A token, or the operator's config, does not allow this."""


class NotFound(ChidoriError):
    """A request names a run, or something else, that does not exist."""


class Conflict(ChidoriError):
    """A run id is taken by a run with other input."""


class WrongState(ChidoriError):
    """The run's present state does not allow this request."""


class Busy(ChidoriError):
    """A queue takes no more runs for now, or no more of this key."""


class NoReply(ChidoriError):
    """A run will not reply to an ask, because it has finished or has continued without replying."""


class TimedOut(ChidoriError):
    """What the caller waited for did not happen within the time that it gave."""


class DaemonTooOld(ChidoriError):
    """The client is of a later release than the daemon."""


class SourceChanged(ChidoriError):
    """The agent's source differs from the one that the run was recorded with."""


class LeaseHeld(ChidoriError):
    """Another process holds the run's lease."""


class LeaseLost(ChidoriError):
    """The caller no longer holds the run's lease, and may change nothing."""


class Damaged(ChidoriError):
    """Stored data is missing or fails its checksum."""


class StoreUnavailable(ChidoriError):
    """A commit, a copy or an export failed for a reason that may pass, such as a full disk."""


class BrokenStructure(Damaged):
    """The database's own pages are damaged, so nothing more can be read from it."""
