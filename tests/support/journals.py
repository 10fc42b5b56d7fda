"""Short ways to write journal entries, for tests of the ledger and the cursor."""

from chidori_journal.model.entries import Begin, End, Failure
from chidori_journal.model.values import digest

FAILURE = Failure("it broke", "Error")


def args_of(label):
    return f'{{"label":"{label}"}}'.encode()


def begin(seq, label="", function="step", *, epoch=1, **fields):
    """Return the begin of a call whose args are `args_of(label)`. The client's number for the call is its seq."""
    return Begin(seq, function, digest(args_of(label)), at_ms=0, epoch=epoch, number=seq, **fields)


def end(seq, **fields):
    return End(seq, at_ms=0, **fields)


def fail(seq, **fields):
    return end(seq, failure=FAILURE, **fields)
