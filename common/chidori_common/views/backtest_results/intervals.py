"""The 95% confidence interval for the mean of paired differences.

Student's interval is too narrow for a backtest. Most differences are often zero, or all are equal, and it then has no
width at all. So one more difference is added on each side, somewhat larger than the largest that was seen. Bonett and
Price adjust paired proportions in much the same way. It takes at least six cases that differ to rule out zero.
"""

from collections.abc import Sequence
from math import fsum, sqrt
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)
_T_FOR_FEW = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}


def interval(differences: Sequence[float], *, scale: float) -> tuple[float, float] | None:
    """Return the bounds, or None for fewer than two cases. `scale` is the size of the values that were compared."""
    if len(differences) < 2:
        return None
    # The fewer cases differ, the less they say about how far another one could.
    moved = sum(each != 0 for each in differences)
    reach = max(map(abs, differences)) + scale / max(1, moved)
    padded = [*differences, reach, -reach]
    centre = fsum(padded) / len(padded)
    variance = fsum((each - centre) * (each - centre) for each in padded) / (len(padded) - 1)
    margin = students_t(len(differences) - 1) * sqrt(variance / len(padded))
    return centre - margin, centre + margin


def students_t(degrees: int) -> float:
    """Return the 97.5th percentile of Student's distribution. From five degrees, a series gives it to within 0.001."""
    if degrees in _T_FOR_FEW:
        return _T_FOR_FEW[degrees]
    z = _Z
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return fsum(term / degrees**power for power, term in enumerate(terms))
