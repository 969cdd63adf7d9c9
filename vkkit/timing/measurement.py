"""The timed samples of one kernel on one case, of which timings and comparisons are made."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vkkit.runtime.description import DeviceInfo
from vkkit.timing.statistics import uncertainty

CPU_CAVEAT = "Timed on a CPU driver, which says little about any GPU."


@dataclass(frozen=True)
class Measurement:
    """The timed samples of one kernel on one case.

    Attributes
    ----------
    sizes : dict
        The sizes at which a family made the case.
    samples_us : tuple of float
        The time of one run in each sample, in microseconds, in the order in which they were taken.
    batch : int
        How many runs each sample averages.
    stopped_by : str
        "precision" if sampling ended because the median was known well enough, or "budget".
    bytes : float
        The bytes that one run moves: what `case.work` states, or else those of the tensors.
    flops : float or None
        The floating-point operations of one run, if `case.work` states them.
    steps_us : dict of str to float
        The time of each step of a chain, in microseconds.
    statistics : dict of str to float
        The driver's statistics for the pipeline, such as registers and spills, if it gives any.

    Examples
    --------
    >>> (measurement,) = vkkit.bench(kernel, case, budget=0.02).measurements
    >>> measurement.sizes, measurement.bytes == 2 * 100 * 4
    ({'n': 100}, True)
    """

    sizes: dict[str, Any]
    samples_us: tuple[float, ...] = field(repr=False)
    batch: int
    stopped_by: str
    bytes: float
    flops: float | None = None
    steps_us: dict[str, float] = field(default_factory=dict)
    statistics: dict[str, float] = field(default_factory=dict)
    _ceilings: tuple[str, ...] = field(default=(), repr=False)  # the roofline's that apply, if known

    @property
    def median_us(self) -> float:
        """The median time of one run, in microseconds."""
        return float(np.median(self.samples_us))

    @property
    def spread_us(self) -> float:
        """The interquartile range of the samples, in microseconds."""
        low, high = np.percentile(self.samples_us, [25, 75])
        return float(high - low)

    @property
    def uncertainty(self) -> float:
        """Half the width of the median's 95% interval, as a share of it. Infinite with too few samples."""
        return uncertainty(self.samples_us)

    @property
    def gb_per_s(self) -> float:
        """The bandwidth at the median time, in GB/s."""
        return self.bytes / max(self.median_us, 1e-9) / 1e3

    @property
    def gflop_per_s(self) -> float | None:
        """The throughput at the median time, in GFLOP/s, or None if the case states no `flops`."""
        return None if self.flops is None else self.flops / max(self.median_us, 1e-9) / 1e3


def timing_footer(device: DeviceInfo, mode: str) -> str:
    """The line below a timed result: the device, the cache mode, and what limits the timing's worth."""
    caveats = CPU_CAVEAT if device.kind == "cpu" else "", device.abilities.overhead
    return " ".join([f"{device} ({device.driver}), {mode} cache.", *filter(None, caveats)])
