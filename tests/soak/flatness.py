"""The rule that says whether a measure is flat."""

from itertools import combinations
from statistics import median

WARM_UP = 1 / 3  # In this share of the samples, caches and the store may still fill.
FEWEST_SAMPLES = 9


def growth(samples):
    """Return how much a measure has grown from the end of the warm-up to the last sample.

    This is by the Theil-Sen line, whose slope is the median of the slopes between all pairs of samples. So a few
    spikes do not count, and neither does a cache that fills and is emptied in turn.
    """
    if len(samples) < FEWEST_SAMPLES:
        raise ValueError(f"{len(samples)} samples show no trend; it takes {FEWEST_SAMPLES}")
    steady = after_warm_up(samples)
    slopes = (
        (later - earlier) / (end - start) for (start, earlier), (end, later) in combinations(enumerate(steady), 2)
    )
    return median(slopes) * (len(steady) - 1)


def is_flat(samples, allowance):
    return growth(samples) <= allowance


def after_warm_up(samples):
    return samples[round(len(samples) * WARM_UP) :]
