"""Reading how long a server has asked its clients to wait."""

import email.utils
import math
import time
from collections.abc import Mapping
from contextlib import suppress


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    """Return the seconds in `Retry-After`, which may hold a date, or in OpenAI's finer `Retry-After-Ms`."""
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(amount := float(headers[name])):
                return amount * unit_s
    with suppress(KeyError, ValueError, OverflowError):
        return email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
