"""The result of `bench`, and `plot_timings`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from vkkit.errors import UsageError
from vkkit.model.chain import Runnable
from vkkit.results.result import Result
from vkkit.results.tables import duration, number, settings_text
from vkkit.runtime.description import DeviceInfo
from vkkit.timing.comparison import CaseComparison, Comparison, Entry
from vkkit.timing.measurement import Measurement, timing_footer
from vkkit.timing.statistics import unpaired_speedup

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Timing(Result):
    """A kernel's time on one case or several. `vkkit.bench` returns it.

    `median_us` and the other figures are those of the largest case.

    Attributes
    ----------
    kernel : Kernel or Chain
        What was timed.
    device : DeviceInfo
        The device that ran it.
    mode : str
        "warm" if the caches kept their contents between runs, or "cold".
    measurements : tuple of Measurement
        The samples and figures of each case.

    Examples
    --------
    >>> timing = vkkit.bench(kernel, case, budget=0.02)
    >>> timing.mode, timing.largest.sizes, timing.median_us > 0
    ('warm', {'n': 100}, True)
    """

    kernel: Runnable = field(compare=False)
    device: DeviceInfo
    mode: str
    measurements: tuple[Measurement, ...]
    _format = "vkkit.Timing"

    @property
    def largest(self) -> Measurement:
        """The measurement of the case that moves the most bytes."""
        return max(self.measurements, key=lambda measurement: measurement.bytes)

    @property
    def median_us(self) -> float:
        """The median time of one run of the largest case, in microseconds."""
        return self.largest.median_us

    @property
    def samples_us(self) -> tuple[float, ...]:
        """The largest case's time for one run in each sample, in microseconds."""
        return self.largest.samples_us

    @property
    def spread_us(self) -> float:
        """The interquartile range of the largest case's samples, in microseconds."""
        return self.largest.spread_us

    @property
    def gb_per_s(self) -> float:
        """The bandwidth on the largest case, in GB/s."""
        return self.largest.gb_per_s

    @property
    def gflop_per_s(self) -> float | None:
        """The throughput on the largest case, in GFLOP/s, or None if the case states no `flops`."""
        return self.largest.gflop_per_s

    @property
    def steps_us(self) -> dict[str, float]:
        """The time of each step of a chain on the largest case, in microseconds."""
        return self.largest.steps_us

    @property
    def statistics(self) -> dict[str, float]:
        """The driver's statistics for the largest case's pipeline, such as registers and spills."""
        return self.largest.statistics

    @property
    def stopped_by(self) -> str:
        """What ended the sampling of the largest case: "precision" or "budget"."""
        return self.largest.stopped_by

    def against(self, saved: Timing, *, drift: float | None = None) -> Comparison:
        """Compare this timing with an earlier one of the same cases on the same device.

        Parameters
        ----------
        saved : Timing
            The earlier timing, usually from `vkkit.read`.
        drift : float, optional
            The share by which separate runs may differ although the kernel is the same. It widens the
            speedup's interval. By default 0.02 on a GPU and 0.25 on a CPU driver.

        Returns
        -------
        Comparison
            Its baseline is named "saved", and this timing "now".

        Raises
        ------
        UsageError
            If `saved` is not a `Timing`, or is of another device, another mode or other cases.

        Examples
        --------
        >>> vkkit.bench(kernel, case, budget=0.02).save("before.json")
        >>> vkkit.bench(kernel, case, budget=0.02).against(vkkit.read("before.json"))
        Against saved: now: ...
        """
        if not isinstance(saved, Timing):
            raise UsageError(f"a timing can be held against another Timing, not a {type(saved).__name__}")
        here, there = (f"{timing.device}, {timing.mode}" for timing in (self, saved))
        if here != there:
            raise UsageError(
                f"the saved timing is from {there}, and this one from {here}; they do not compare"
            )
        new_cases, old_cases = ([(one.sizes, one.bytes) for one in t.measurements] for t in (self, saved))
        if new_cases != old_cases:
            raise UsageError("the saved timing is of other cases than this one; save it again")
        drift = (0.25 if self.device.kind == "cpu" else 0.02) if drift is None else drift
        cases = []
        for new, old in zip(self.measurements, saved.measurements, strict=True):
            speedup = unpaired_speedup(old.samples_us, new.samples_us, drift)
            cases.append(CaseComparison(new.sizes, (Entry("saved", old, None), Entry("now", new, speedup))))
        return Comparison({"saved": saved.kernel, "now": self.kernel}, self.device, self.mode, tuple(cases))

    def plot(self) -> Figure:
        """Draw time and bandwidth against size, or the samples if there is only one case.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> vkkit.bench(kernel, case, budget=0.02).plot().get_suptitle()
        'scale.comp: ... GB/s'
        """
        return plot_timings([self])

    def _headline(self) -> list[str]:
        lines = [f"{self.kernel.name}: {duration(self.median_us)}, {number(self.gb_per_s)} GB/s"]
        if len(self.measurements) > 1:
            lines[0] += f" on the largest of {len(self.measurements)} cases"
        if self.steps_us:
            steps = (f"{name} {duration(time)}" for name, time in self.steps_us.items())
            lines.append("steps: " + ", ".join(steps))
        if self.statistics:
            lines.append("driver: " + settings_text(self.statistics))
        return lines

    def _table(self) -> list[dict[str, Any]]:
        figures = ("median_us", "spread_us", "uncertainty", "gb_per_s", "gflop_per_s", "batch", "stopped_by")
        return [
            {"case": settings_text(one.sizes), "mode": self.mode, "samples": len(one.samples_us)}
            | {name: getattr(one, name) for name in figures}
            for one in self.measurements
        ]

    def _shown(self) -> list[dict[str, Any]]:
        return [
            {
                "case": settings_text(one.sizes),
                "median": duration(one.median_us),
                "known to": f"±{one.uncertainty:.1%}" if one.uncertainty < math.inf else "too few samples",
                "IQR": duration(one.spread_us),
                "GB/s": one.gb_per_s,
                "GFLOP/s": one.gflop_per_s,
                "samples": f"{len(one.samples_us):,}" + (f" of {one.batch} runs" if one.batch > 1 else ""),
                "stopped by": one.stopped_by,
            }
            for one in self.measurements
        ]

    def _footer(self) -> str:
        return timing_footer(self.device, self.mode)


def labelled(given: Timing | Iterable[Timing] | Mapping[str, Timing]) -> dict[str, Timing]:
    """The timings by label. A mapping's keys are its labels.

    Other timings are labelled with whichever of kernel, device, back end and mode differ among them, and
    are numbered where that is not enough.
    """
    if not isinstance(given, Iterable):
        given = [given]
    timings = list(given.values() if isinstance(given, Mapping) else given)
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
    """Draw several timings in one figure. They may come from different machines, through `vkkit.read`.

    Parameters
    ----------
    timings : list of Timing, or dict of str to Timing
        A dict's keys label the curves. A list's timings are labelled with whichever of kernel, device,
        back end and mode differ among them.

    Returns
    -------
    matplotlib.figure.Figure
        Time and bandwidth against size, or the samples if each timing has only one case.

    Raises
    ------
    UsageError
        If there are no timings, or one of them is not a `Timing`.

    Examples
    --------
    >>> before, after = (vkkit.bench(kernel, case, budget=0.02) for _ in range(2))
    >>> vkkit.plot_timings({"before": before, "after": after}).get_suptitle()
    'scale.comp'
    """
    from vkkit.timing.figures import timing_figure

    named = labelled(timings)
    if not named:
        raise UsageError("plot_timings needs at least one timing")
    first, *others = named.values()
    kernels = ", ".join(dict.fromkeys(timing.kernel.name for timing in named.values()))
    footer = " ".join(dict.fromkeys(timing._footer() for timing in named.values()))
    series = {label: timing.measurements for label, timing in named.items()}
    return timing_figure(kernels if others else first._headline()[0], footer, series)
