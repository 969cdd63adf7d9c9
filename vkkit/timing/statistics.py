"""Intervals that assume nothing about the shape of the noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.99
# A comparison looks at its interval several times, and each look may miss. Twenty looks at this confidence
# still leave CONFIDENCE, and the usual handful keep false verdicts well under 1 in 200.
_CONFIDENCE_OF_A_LOOK = 0.9995
FEWEST_BLOCKS = 12  # with fewer, no interval reaches that confidence
LEAST_CHANGE = 0.005  # a smaller one is not worth a verdict, however sure
SAME_WITHIN = 0.01
Blocks = Sequence[Sequence[float]]  # the samples of one kernel, in each block of a comparison


@lru_cache(maxsize=1024)
def _outside(count: int, confidence: float) -> int:
    """How many samples can be left beyond each end of the interval; -1 if even the whole range is too narrow.

    The number of samples below the true median is binomial with p = 1/2. (SciPy has this too, but
    importing it takes longer than a whole comparison.)
    """
    tail = 0.0
    for below in range(max(0, count // 2 - 5 * math.isqrt(count) - 5), count + 1):  # the rest is under 1e-20
        ways = math.lgamma(count + 1) - math.lgamma(below + 1) - math.lgamma(count - below + 1)
        tail += math.exp(ways - count * math.log(2))
        if 2 * tail > 1 - confidence:
            break
    return below - 1


def median_interval(samples: Sequence[float], confidence: float) -> tuple[float, float]:
    """Order statistics that enclose the median at least that often."""
    outside = _outside(len(samples), confidence)
    if outside < 0:
        return -math.inf, math.inf
    ordered = np.sort(samples)
    return float(ordered[outside]), float(ordered[-1 - outside])


def uncertainty(samples: Sequence[float]) -> float:
    """Half the width of the median's 95% interval, as a share of the median."""
    low, high = median_interval(samples, 0.95)
    return (high - low) / 2 / float(np.median(samples)) if low > 0 else math.inf


class Speedup(NamedTuple):
    """The baseline's time divided by another kernel's, so above 1 is faster.

    Attributes
    ----------
    value : float
        The best estimate.
    low, high : float
        The ends of its 99% confidence interval.

    Examples
    --------
    >>> comparison = vkkit.compare({"old": kernel, "new": kernel}, case, budget=0.05)
    >>> speedup = comparison.cases[0].entries[1].speedup
    >>> speedup.low <= speedup.value <= speedup.high
    True
    """

    value: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """One of "faster", "slower", "same" and "unclear".

        The first two need an interval that excludes 1 and a change of over 0.5%. "same" needs an interval
        that lies within 1% of 1.
        """
        if self.low > 1 and self.value > 1 + LEAST_CHANGE:
            return "faster"
        if self.high < 1 and self.value < 1 - LEAST_CHANGE:
            return "slower"
        return "same" if self.low >= 1 - SAME_WITHIN and self.high <= 1 + SAME_WITHIN else "unclear"


def paired_speedup(baseline: Blocks, other: Blocks) -> Speedup:
    """From blocks in which both were sampled side by side.

    The samples of a block share a pipeline and a moment, and so may all err in the same way. Each block
    therefore counts once, however many samples it has.
    """
    ratios = np.log(np.divide(_block_times(baseline), _block_times(other))).tolist()
    low, high = median_interval(ratios, _CONFIDENCE_OF_A_LOOK)
    return Speedup(math.exp(np.median(ratios)), math.exp(low), math.exp(high))


def _block_times(blocks: Blocks) -> list[float]:
    """The mean of the faster half of each block, since other work can only make a sample longer."""
    halves = (sorted(samples)[: max(1, len(samples) // 2)] for samples in blocks)
    return [max(sum(half) / len(half), 1e-6) for half in halves]


def unpaired_speedup(baseline: Sequence[float], other: Sequence[float], drift: float) -> Speedup:
    """From separate runs, whose medians may differ by the share `drift` for no cause in the kernel."""
    (first_low, first_high), (second_low, second_high) = (
        # A slow kernel has too few samples for an interval. Their range must do, or no regression would show.
        np.clip(median_interval(samples, (1 + CONFIDENCE) / 2), min(samples), max(samples))
        .clip(1e-6)
        .tolist()
        for samples in (baseline, other)
    )
    value = float(np.median(baseline)) / max(float(np.median(other)), 1e-6)
    return Speedup(value, first_low / second_high / (1 + drift), first_high / second_low * (1 + drift))


def settled(baseline: Blocks, other: Blocks) -> bool:
    """Whether more blocks would add little."""
    found = paired_speedup(baseline, other)
    if found.verdict == "unclear":
        return False
    return math.log(found.high / found.low) <= max(LEAST_CHANGE, abs(math.log(found.value)) / 5)
