"""The soak's rule catches a leak, and nothing else."""

from random import Random

import pytest

from soak.flatness import growth, is_flat

CYCLES = range(60)


def noisy(samples, noise):
    random = Random(1)
    return [sample + random.uniform(-noise, noise) for sample in samples]


@pytest.mark.parametrize(
    "samples",
    [
        noisy([100] * 60, 3),
        [min(cycle * 50, 900) for cycle in CYCLES],
        [100 + 500 * (cycle in (30, 55, 59)) for cycle in CYCLES],
        [100 + 40 * (cycle % 5) for cycle in CYCLES],
        [500 - cycle for cycle in CYCLES],
    ],
    ids=["noise", "a cache that fills early", "spikes", "a buffer that is emptied in turn", "a fall"],
)
def test_what_stays_bounded_is_flat(samples):
    assert is_flat(samples, allowance=2)


@pytest.mark.parametrize(
    "samples",
    [
        [20 + cycle // 8 for cycle in CYCLES],
        noisy([100 + cycle / 4 for cycle in CYCLES], 6),
        [100 + 40 * (cycle % 5) + cycle / 2 for cycle in CYCLES],
        [100 + max(cycle - 40, 0) for cycle in CYCLES],
        [100 + cycle - 90 * (cycle == 59) for cycle in CYCLES],
    ],
    ids=[
        "one in eight cycles",
        "less than the noise",
        "under a buffer",
        "one that begins late",
        "a last sample that is low",
    ],
)
def test_a_leak_is_not_flat(samples):
    assert not is_flat(samples, allowance=2)


def test_the_growth_is_that_since_the_warm_up():
    assert growth([3 * cycle for cycle in CYCLES]) == 3 * 39


def test_a_few_samples_prove_nothing():
    with pytest.raises(ValueError, match="no trend"):
        is_flat([1, 1, 1], allowance=2)
