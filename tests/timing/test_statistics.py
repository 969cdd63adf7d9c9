from collections import Counter

import numpy as np
import pytest

from vkkit.runtime.seam import durations
from vkkit.timing.side_by_side import fair_batches, take_blocks
from vkkit.timing.statistics import FEWEST_BLOCKS, Speedup, median_interval, paired_speedup, unpaired_speedup

NOISES = {
    "normal": lambda rng, n: 1 + 0.01 * rng.normal(size=n),
    "heavy tail": lambda rng, n: 1 + 0.005 * rng.pareto(1.2, n),
    "two modes": lambda rng, n: rng.choice([1, 1.3], n, p=[0.8, 0.2]) + 0.004 * rng.normal(size=n),
    "coarse timer": lambda rng, n: np.round(1 + 0.005 * rng.normal(size=n), 2),
}


def verdicts(noise, slowdown, placement=0.0, repeats=100):
    """Comparisons of up to 45 blocks, which stop as real ones do.

    The machine's speed changes by up to 30% between blocks. Within a block, all samples of a kernel are off
    by one share, which is about `placement`.
    """
    rng = np.random.default_rng(0)
    found = Counter()
    for _ in range(repeats):
        samples = NOISES[noise](rng, (45, 2, 8)) * rng.uniform(1, 1.3, (45, 1, 1)) * [[1], [slowdown]]
        left = (samples * np.exp(placement * rng.normal(size=(45, 2, 1)))).tolist()
        blocks, _ = take_blocks(left.pop, left.__len__)
        found[paired_speedup(*blocks).verdict] += 1
    return found


@pytest.mark.parametrize("noise", NOISES)
def test_equal_kernels_are_the_same(noise):
    found = verdicts(noise, 1)
    assert found["faster"] + found["slower"] == 0 and found["same"] > 95


@pytest.mark.parametrize("noise", NOISES)
def test_two_percent_is_found(noise):
    assert verdicts(noise, 1.02)["slower"] >= 99


def test_what_a_block_has_in_common_is_not_taken_for_a_difference():
    found = verdicts("two modes", 1, placement=0.05, repeats=2000)
    assert found["faster"] + found["slower"] <= 2
    assert verdicts("two modes", 1.25, placement=0.05)["slower"] == 100


def test_sampling_ends_early_only_when_every_contender_is_settled():
    rng = np.random.default_rng(0)
    for last, count, reason in ((lambda: 3, 12, "precision"), (lambda: rng.uniform(0.5, 2), 40, "budget")):
        left = [[[1], [2], [last()]] for _ in range(40)]
        blocks, stopped_by = take_blocks(left.pop, left.__len__)
        assert ([len(taken) for taken in blocks], stopped_by) == ([count] * 3, reason)


def test_equal_kernels_get_one_batch_however_busy_the_machine():
    rng = np.random.default_rng(0)
    for times in rng.choice([30, 60, 3000], (1000, 2, 12), p=[0.1, 0.4, 0.5]).tolist():
        first, second = fair_batches(times, [256, 256])
        assert first == second


def test_only_kernels_that_are_far_apart_get_batches_of_their_own():
    assert fair_batches([[500] * 12, [5] * 12, [8] * 12], [256] * 3) == [1, 32, 32]
    assert fair_batches([[5] * 12, [5] * 12], [256, 4]) == [4, 4]


@pytest.mark.parametrize("count", [8, 30, 1000])
def test_the_interval_covers_the_median_as_often_as_it_says(count):
    samples = np.random.default_rng(0).exponential(size=(2000, count))
    covered = [low <= np.log(2) <= high for low, high in (median_interval(row, 0.95) for row in samples)]
    assert 0.94 <= np.mean(covered) < 0.999


def test_too_few_blocks_decide_nothing_however_many_samples_they_have():
    assert paired_speedup([[2] * 500] * 11, [[1] * 500] * 11).verdict == "unclear"
    assert paired_speedup([[2]] * FEWEST_BLOCKS, [[1]] * FEWEST_BLOCKS).verdict == "faster"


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
