from collections import Counter

import numpy as np
import pytest

from vkkit.runtime.seam import durations
from vkkit.timing.statistics import Speedup, median_interval, paired_speedup, settled, unpaired_speedup

NOISES = {
    "normal": lambda rng, n: 1 + 0.01 * rng.normal(size=n),
    "heavy tail": lambda rng, n: 1 + 0.005 * rng.pareto(1.2, n),
    "two modes": lambda rng, n: rng.choice([1, 1.3], n, p=[0.8, 0.2]) + 0.004 * rng.normal(size=n),
    "coarse timer": lambda rng, n: np.round(1 + 0.005 * rng.normal(size=n), 2),
}


def verdicts(noise, slowdown):
    """With a drift of 30% in each run, and stopping as early as a comparison may."""
    rng = np.random.default_rng(0)
    found = Counter()
    for _ in range(200):
        drift = np.linspace(1, 1.3, 300)
        first, second = drift * NOISES[noise](rng, 300), drift * NOISES[noise](rng, 300) * slowdown
        count = next((n for n in (12, 18, 27, 40, 60, 90, 135, 202) if settled(first[:n], second[:n])), 300)
        found[paired_speedup(first[:count], second[:count]).verdict] += 1
    return found


@pytest.mark.parametrize("noise", NOISES)
def test_equal_kernels_are_rarely_told_apart(noise):
    found = verdicts(noise, 1)
    assert found["faster"] + found["slower"] <= 2 and found["same"] > 190


@pytest.mark.parametrize("noise", NOISES)
def test_two_percent_is_found(noise):
    assert verdicts(noise, 1.02)["slower"] >= 198


@pytest.mark.parametrize("count", [8, 30, 1000])
def test_the_interval_covers_the_median_as_often_as_it_says(count):
    samples = np.random.default_rng(0).exponential(size=(2000, count))
    covered = [low <= np.log(2) <= high for low, high in (median_interval(row, 0.95) for row in samples)]
    assert 0.94 <= np.mean(covered) < 0.999


def test_too_few_samples_decide_nothing():
    assert paired_speedup([2] * 7, [1] * 7).verdict == "unclear"
    assert paired_speedup([2] * 8, [1] * 8).verdict == "faster"


@pytest.mark.parametrize(
    ("speedup", "verdict"),
    [
        ((1.02, 1.01, 1.03), "faster"),
        ((0.98, 0.97, 0.99), "slower"),
        ((1.004, 1.003, 1.005), "same"),
        ((1.0, 0.98, 1.005), "unclear"),
        ((1.5, 0.99, 2), "unclear"),
    ],
)
def test_verdicts(speedup, verdict):
    assert Speedup(*speedup).verdict == verdict


def test_separate_runs_must_differ_by_more_than_their_drift():
    assert unpaired_speedup([100] * 50, [101.5] * 50, 0.02).verdict == "unclear"
    assert unpaired_speedup([100] * 50, [103] * 50, 0.02).verdict == "slower"


def test_a_slow_kernels_few_samples_still_show_a_regression():
    assert unpaired_speedup([100, 103, 101], [200, 207, 204], 0.25).verdict == "slower"
    assert unpaired_speedup([100, 190, 101], [200, 207, 204], 0.25).verdict == "unclear"


def test_timestamps_wrap_at_their_valid_bits():
    assert durations([2**36 - 10, 30], 36, 0.5) == [20]
