"""Figures of timings: sample distributions, and curves against size."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from vkkit.plot.style import GREY, MARKERS, SERIES, legend, new_figure, tidy, time_unit
from vkkit.results.tables import duration

if TYPE_CHECKING:
    from vkkit.timing.timing import Measurement, Timing

Series = dict[str, Sequence["Measurement"]]


def timing_figure(named: Mapping[str, Timing]) -> Figure:
    timings = list(named.values())
    names = ", ".join(dict.fromkeys(timing.kernel.name for timing in timings))
    title = timings[0]._headline()[0] if len(timings) == 1 else names
    figure = new_figure(title, " ".join(dict.fromkeys(timing._footer() for timing in timings)))
    series: Series = {label: timing.measurements for label, timing in named.items()}
    if any(len(measurements) > 1 for measurements in series.values()):
        times, rates = figure.subplots(1, 2)
        time_curves(times, series)
        _rate_curves(rates, series)
    else:
        in_order, spread = figure.subplots(1, 2)
        _in_order(in_order, series)
        distributions(spread, series)
    return figure


def _in_order(axes: Any, series: Series) -> None:
    scale, unit = time_unit(max(found.median_us for (found,) in series.values()))
    for (label, (found,)), colour in zip(series.items(), itertools.cycle(SERIES)):
        axes.plot(np.divide(found.samples_us, scale), ".", color=colour, markersize=3, label=label)
        axes.axhline(found.median_us / scale, color=colour, linewidth=0.8)
    tidy(axes, "sample, in order", f"time ({unit})")


def distributions(axes: Any, series: Series) -> None:
    """Cumulative, so that no choice of bins can hide a second mode. The slowest 1% are cut off."""
    largest = {
        label: max(measurements, key=lambda m: m.bytes)
        for label, measurements in series.items()
        if measurements
    }
    colours = dict(zip(series, itertools.cycle(SERIES)))
    scale, unit = time_unit(max(found.median_us for found in largest.values()))
    styles = itertools.cycle(["-", "--", "-.", ":"])
    for (label, found), style in zip(largest.items(), styles, strict=False):
        axes.ecdf(
            np.divide(found.samples_us, scale),
            color=colours[label],
            linestyle=style,
            label=f"{label}: {duration(found.median_us)}",
        )
    low = min(min(found.samples_us) for found in largest.values())
    high = max(float(np.percentile(found.samples_us, 99)) for found in largest.values())
    if low > 0 and high > 20 * low:
        axes.set_xscale("log")
    else:
        margin = max(high - low, high * 0.002, 1e-3) * 0.05
        axes.set_xlim((low - margin) / scale, (high + margin) / scale)
    axes.axhline(0.5, color=GREY, linewidth=0.6)
    tidy(axes, f"time ({unit})", "share of samples at or below")
    legend(axes, loc="best")


def _abscissa(series: Series) -> str | None:
    """The one size that varies, if there is just one and it is a number."""
    everything = [found for measurements in series.values() for found in measurements]
    names = dict.fromkeys(name for found in everything for name in found.sizes)
    varying = [name for name in names if len({repr(found.sizes.get(name)) for found in everything}) > 1]
    numeric = len(varying) == 1 and all(
        isinstance(found.sizes.get(varying[0]), numbers.Real) for found in everything
    )
    return varying[0] if numeric else None


def _curves(
    axes: Any, series: Series, quantity: str
) -> Iterator[tuple[list[float], list[Measurement], dict[str, Any]]]:
    """For each series: its abscissae, its measurements in their order, and its style."""
    size = _abscissa(series)
    axes.set_xscale("log")
    tidy(axes, size or "bytes moved", quantity)
    for (label, found), colour, marker in zip(
        series.items(), itertools.cycle(SERIES), itertools.cycle(MARKERS)
    ):
        placed = ((one.sizes[size] if size else one.bytes, one) for one in found)
        points = sorted((point for point in placed if point[0] > 0), key=lambda point: point[0])
        # Cases that differ in several sizes do not lie on one curve.
        style = {
            "color": colour,
            "marker": marker,
            "markersize": 4,
            "linestyle": "-" if size else "",
            "label": label,
        }
        if points:
            yield [x for x, _ in points], [one for _, one in points], style


def time_curves(axes: Any, series: Series) -> None:
    for x, found, style in _curves(axes, series, "median time (µs), with quartiles"):
        low, median, high = np.transpose([np.percentile(one.samples_us, [25, 50, 75]) for one in found])
        axes.errorbar(x, median, [median - low, high - median], capsize=2, linewidth=1.2, **style)
    if axes.has_data():
        axes.set_yscale("log")
        legend(axes, loc="upper left")


def _rate_curves(axes: Any, series: Series) -> None:
    for x, found, style in _curves(axes, series, "bandwidth (GB/s)"):
        axes.plot(x, [one.gb_per_s for one in found], linewidth=1.2, **style)
    axes.set_ylim(bottom=0)
