"""Gives a parser many inputs, and reports the shortest one for each way in which it breaks."""

import signal
import traceback
from collections import Counter
from random import Random

from fuzz.mutations import SCALE, SEED

_MOST_CPU_S = 3  # This is processor time, so a busy machine does not use it up.


class TooSlow(BaseException):
    """No parser's `except Exception` catches this."""


def search(count, make, check, refusal=(), says=""):
    """Call `check` on `count` results of `make(random)`. It may return, or raise `refusal` with the text `says`.

    Both must happen, so that inputs which are all too broken, or all too tame, do not pass for a search.
    """
    random, outcomes, faults = Random(SEED), Counter(), {}
    earlier = signal.signal(signal.SIGVTALRM, _interrupt)
    try:
        for _ in range(count * SCALE):
            given = make(random)
            signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_S)
            try:
                check(given)
                outcomes["accepted"] += 1
            except (Exception, TooSlow) as error:
                if isinstance(error, refusal) and says in str(error):
                    outcomes["refused"] += 1
                else:
                    faults.setdefault(_place_of(error), []).append(f"{given!r:.600} gave {error!r:.300}")
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    finally:
        signal.signal(signal.SIGVTALRM, earlier)
    assert not faults, "\n".join(f"{place}: {min(found, key=len)}" for place, found in faults.items())
    assert outcomes["accepted"] and (outcomes["refused"] or not refusal), outcomes


def _interrupt(*_):
    raise TooSlow


def _place_of(error):
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    ours = [frame for frame in frames if "/lib/python" not in frame.filename]
    return f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
