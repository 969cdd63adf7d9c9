"""Intervals that assume nothing about the shape of the noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np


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
