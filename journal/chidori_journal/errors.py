"""Errors that reach users. Each message gives the cause and the next step; callers match on the type."""


class ChidoriError(Exception):
    pass


class Invalid(ChidoriError):
    """A request is malformed or past a limit."""


class Unauthenticated(ChidoriError):
    """A request has no token, or one that is unknown."""


class Forbidden(ChidoriError):
    """A token, or the operator's config, does not allow this."""


class NotFound(ChidoriError):
    pass


class Conflict(ChidoriError):
    """A run id is taken by a run with other input."""


class WrongState(ChidoriError):
    """The run is in no state for this request."""


class SourceChanged(ChidoriError):
    pass


class LeaseHeld(ChidoriError):
    pass


class LeaseLost(ChidoriError):
    pass


class Damaged(ChidoriError):
    """Stored data is missing or fails its checksum."""


class StoreUnavailable(ChidoriError):
    """A commit, a copy or an export failed for a reason that may pass, such as a full disk."""


class BrokenStructure(Damaged):
    """The database's own pages are damaged, so nothing more can be read from it."""
