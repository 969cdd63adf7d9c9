"""Figures of timings: sample distributions, and curves against size."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from vkkit.plot.style import GREY, MARKERS, SERIES, legend, new_figure, tidy
from vkkit.results.tables import duration

if TYPE_CHECKING:
    from vkkit.timing.timing import Measurement, Timing

Series = dict[str, Sequence["Measurement"]]


def timing_labels(timings: Sequence[Timing]) -> list[str]:
    """Name each timing by what sets it apart from the others."""
    facts = [(t.kernel.name, t.device.name, t.device.backend, t.mode) for t in timings]
    varying = [i for i in range(4) if len({fact[i] for fact in facts}) > 1] or [0]
    labels = [", ".join(fact[i] for i in varying) for fact in facts]
    return [f"{label} ({i + 1})" if labels.count(label) > 1 else label for i, label in enumerate(labels)]


def timing_figure(timings: Sequence[Timing], labels: Sequence[str] | None = None) -> Figure:
    names = ", ".join(dict.fromkeys(timing.kernel.name for timing in timings))
    title = timings[0]._headline()[0] if len(timings) == 1 else names
    figure = new_figure(title, " ".join(dict.fromkeys(timing._footer() for timing in timings)))
    series: Series = {
        label: t.measurements for label, t in zip(labels or timing_labels(timings), timings, strict=True)
    }
    if any(len(measurements) > 1 for measurements in series.values()):
        times, rates = figure.subplots(1, 2)
        curves(times, rates, series)
    else:
        in_order, spread = figure.subplots(1, 2)
        _in_order(in_order, series)
        distributions(spread, series)
    return figure


def _in_order(axes: Any, series: Series) -> None:
    for (label, (found,)), colour in zip(series.items(), itertools.cycle(SERIES)):
        axes.plot(found.samples_us, ".", color=colour, markersize=3, label=label)
        axes.axhline(found.median_us, color=colour, linewidth=0.8)
    tidy(axes, "sample, in order", "time (µs)")


def distributions(axes: Any, series: Series) -> None:
    """Cumulative, so that no choice of bins can hide a second mode. The slowest 1% are cut off."""
    largest = {label: max(measurements, key=lambda m: m.bytes) for label, measurements in series.items()}
    styles = itertools.cycle(["-", "--", "-.", ":"])
    for (label, found), colour, style in zip(largest.items(), itertools.cycle(SERIES), styles):
        axes.ecdf(
            found.samples_us, color=colour, linestyle=style, label=f"{label}: {duration(found.median_us)}"
        )
    low = min(min(found.samples_us) for found in largest.values())
    high = max(float(np.percentile(found.samples_us, 99)) for found in largest.values())
    if low > 0 and high > 20 * low:
        axes.set_xscale("log")
    else:
        margin = max(high - low, high * 0.002, 1e-3) * 0.05
        axes.set_xlim(low - margin, high + margin)
    axes.axhline(0.5, color=GREY, linewidth=0.6)
    tidy(axes, "time (µs)", "share of samples at or below")
    legend(axes, loc="lower right")


def _abscissa(series: Series) -> str | None:
    """The one size that varies, if there is just one and it is a number."""
    everything = [found for measurements in series.values() for found in measurements]
    names = dict.fromkeys(name for found in everything for name in found.sizes)
    varying = [name for name in names if len({repr(found.sizes.get(name)) for found in everything}) > 1]
    numeric = len(varying) == 1 and all(
        isinstance(found.sizes.get(varying[0]), numbers.Real) for found in everything
    )
    return varying[0] if numeric else None


def curves(time_axes: Any, rate_axes: Any, series: Series) -> None:
    size = _abscissa(series)
    for (label, measurements), colour, marker in zip(
        series.items(), itertools.cycle(SERIES), itertools.cycle(MARKERS)
    ):
        points = sorted(
            ((found.sizes[size] if size else found.bytes, found) for found in measurements),
            key=lambda p: p[0],
        )
        points = [(x, found) for x, found in points if x > 0]
        x = [at for at, _ in points]
        quartiles = np.reshape(
            [np.percentile(found.samples_us, [25, 50, 75]) for _, found in points], (-1, 3)
        )
        style = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.2, "label": label}
        time_axes.errorbar(
            x, quartiles[:, 1], np.abs(quartiles[:, ::2] - quartiles[:, 1:2]).T, capsize=2, **style
        )
        rate_axes.plot(x, [found.gb_per_s for _, found in points], **style)
    for axes, quantity in ((time_axes, "median time (µs), with quartiles"), (rate_axes, "bandwidth (GB/s)")):
        axes.set_xscale("log")
        tidy(axes, size or "bytes moved", quantity)
    time_axes.set_yscale("log")
    rate_axes.set_ylim(bottom=0)
    if len(series) > 1:
        legend(time_axes)
