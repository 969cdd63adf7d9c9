"""What `bench` gives."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.errors import UsageError
from vkkit.model.chain import Runnable
from vkkit.results.result import Result
from vkkit.results.tables import duration, number, settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.timing.statistics import uncertainty

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from vkkit.timing.comparison import Comparison

CPU_CAVEAT = "Timed on a CPU driver, which says little about any GPU."


@dataclass(frozen=True)
class Measurement:
    """The samples of one kernel on one case."""

    sizes: dict[str, Any]
    samples_us: tuple[float, ...] = field(repr=False)
    batch: int  # runs in each sample
    stopped_by: str  # "precision" or "budget"
    bytes: float
    flops: float | None = None
    steps_us: dict[str, float] = field(default_factory=dict)  # of a chain
    statistics: dict[str, float] = field(default_factory=dict)  # the driver's: registers, spills and so on

    @property
    def median_us(self) -> float:
        return float(np.median(self.samples_us))

    @property
    def spread_us(self) -> float:
        """The interquartile range."""
        low, high = np.percentile(self.samples_us, [25, 75])
        return float(high - low)

    @property
    def uncertainty(self) -> float:
        """Half the width of the median's 95% interval, as a share of the median."""
        return uncertainty(self.samples_us)

    @property
    def gb_per_s(self) -> float:
        return self.bytes / max(self.median_us, 1e-9) / 1e3

    @property
    def gflop_per_s(self) -> float | None:
        return None if self.flops is None else self.flops / max(self.median_us, 1e-9) / 1e3


def timing_footer(device: DeviceInfo, mode: str) -> str:
    caveats = CPU_CAVEAT * (device.kind == "cpu"), device.abilities.overhead
    return " ".join([f"{device} ({device.driver}), {mode} cache.", *filter(None, caveats)])


@dataclass(frozen=True, repr=False)
class Timing(Result):
    """A kernel's time on one case or several. The figures of `largest` are also attributes of the timing."""

    kernel: Runnable = field(compare=False)
    device: DeviceInfo
    mode: str
    measurements: tuple[Measurement, ...]

    @property
    def largest(self) -> Measurement:
        return max(self.measurements, key=lambda measurement: measurement.bytes)

    @property
    def median_us(self) -> float:
        return self.largest.median_us

    @property
    def samples_us(self) -> tuple[float, ...]:
        return self.largest.samples_us

    @property
    def spread_us(self) -> float:
        return self.largest.spread_us

    @property
    def gb_per_s(self) -> float:
        return self.largest.gb_per_s

    @property
    def gflop_per_s(self) -> float | None:
        return self.largest.gflop_per_s

    @property
    def steps_us(self) -> dict[str, float]:
        return self.largest.steps_us

    @property
    def statistics(self) -> dict[str, float]:
        return self.largest.statistics

    @property
    def stopped_by(self) -> str:
        return self.largest.stopped_by

    def against(self, saved: Timing, *, drift: float | None = None) -> Comparison:
        """Hold this against an earlier timing of the same cases on the same device.

        Separate runs differ for no cause in the kernel. `drift` is the share that is put down to that:
        by default 0.02 on a GPU and 0.25 on a CPU driver.
        """
        from vkkit.timing.comparison import against

        return against(self, saved, drift)

    def plot(self) -> Figure:
        """The samples of one case, or time and bandwidth against size."""
        return plot_timings([self])

    def _headline(self) -> list[str]:
        lines = [f"{self.kernel.name}: {duration(self.median_us)}, {number(self.gb_per_s)} GB/s"]
        if len(self.measurements) > 1:
            lines[0] += f" on the largest of {len(self.measurements)} cases"
        if self.steps_us:
            lines.append(
                "steps: " + ", ".join(f"{name} {duration(us)}" for name, us in self.steps_us.items())
            )
        if self.statistics:
            lines.append("driver: " + settings_text(self.statistics))
        return lines

    def _table(self) -> list[dict[str, Any]]:
        figures = ("median_us", "spread_us", "uncertainty", "gb_per_s", "gflop_per_s", "batch", "stopped_by")
        return [
            {"case": settings_text(found.sizes), "mode": self.mode, "samples": len(found.samples_us)}
            | {name: getattr(found, name) for name in figures}
            for found in self.measurements
        ]

    def _shown(self) -> list[dict[str, Any]]:
        return [
            {
                "case": settings_text(found.sizes),
                "median": duration(found.median_us),
                "known to": f"±{found.uncertainty:.1%}"
                if math.isfinite(found.uncertainty)
                else "too few samples",
                "IQR": duration(found.spread_us),
                "GB/s": found.gb_per_s,
                "GFLOP/s": found.gflop_per_s,
                "samples": f"{len(found.samples_us):,}" + f" of {found.batch} runs" * (found.batch > 1),
                "stopped by": found.stopped_by,
            }
            for found in self.measurements
        ]

    def _footer(self) -> str:
        return timing_footer(self.device, self.mode)


def labelled(given: Timing | Iterable[Timing] | Mapping[str, Timing]) -> dict[str, Timing]:
    """Those that come with no name are named by what sets them apart from the others."""
    listed = (
        given.values() if isinstance(given, Mapping) else given if isinstance(given, Iterable) else [given]
    )
    timings = list(listed)
    if not all(isinstance(timing, Timing) for timing in timings):
        raise UsageError("expected what vkkit.bench gives: a Timing, or a list or dict of them")
    if isinstance(given, Mapping):
        return dict(zip(map(str, given), timings, strict=True))
    facts = [(t.kernel.name, t.device.name, t.device.backend, t.mode) for t in timings]
    varying = [i for i in range(4) if len({fact[i] for fact in facts}) > 1] or [0]
    labels = [", ".join(fact[i] for i in varying) for fact in facts]
    distinct = (f"{label} ({i + 1})" if labels.count(label) > 1 else label for i, label in enumerate(labels))
    return dict(zip(distinct, timings, strict=True))


def plot_timings(timings: Iterable[Timing] | Mapping[str, Timing]) -> Figure:
    """Several timings in one figure. They may come from different machines, through `vkkit.read`."""
    from vkkit.plot.times import timing_figure

    named = labelled(timings)
    if not named:
        raise UsageError("plot_timings needs at least one timing")
    return timing_figure(named)
