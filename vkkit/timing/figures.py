"""The figures of timings, comparisons and rooflines. Importing this module imports matplotlib."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from vkkit.plot.style import GREY, RED, legend, new_figure, series_style, tidy, time_unit
from vkkit.results.tables import Rows, duration, number, settings_text
from vkkit.timing.measurement import Measurement

Series = Mapping[str, Sequence[Measurement]]  # for each label in the legend, one measurement of each case
_LINE_STYLES = ("-", "--", "-.", ":")


def timing_figure(title: str, footer: str, series: Series) -> Figure:
    """Time and bandwidth against size. For a single case, its samples in order and their distribution."""
    figure = new_figure(title, footer)
    left, right = figure.subplots(1, 2)
    if any(len(measurements) > 1 for measurements in series.values()):
        _draw_times(left, series)
        for x, measurements, style in _curves(right, series, "bandwidth (GB/s)"):
            right.plot(x, [one.gb_per_s for one in measurements], **style)
        right.set_ylim(bottom=0)
    else:
        _draw_samples(left, [only for (only,) in series.values()])
        _draw_distributions(right, series)
    return figure


def comparison_figure(title: str, footer: str, rows: Rows, series: Series) -> Figure:
    """The speedups in `Comparison.rows`, beside the times that they come from. The baseline's are first."""
    figure = new_figure(title, footer, height=min(20, max(3.8, 1.6 + 0.24 * len(rows))))
    left, right = figure.subplots(1, 2)
    several_cases = len(rows) >= len(series)  # each case has a row for every kernel but the baseline
    _draw_speedups(left, rows, list(series), several_cases)
    if not any(series.values()):
        right.set_axis_off()
    elif several_cases:
        _draw_times(right, series)
    else:
        _draw_distributions(right, series)
    return figure


def roofline_figure(title: str, footer: str, bandwidth: float, peaks: dict[str, float], rows: Rows) -> Figure:
    """The ceilings, in GB/s and GFLOP/s, and those of `Roofline.rows` that have an arithmetic intensity."""
    figure = new_figure(title, footer, width=7.5, height=4.6)
    axes = figure.subplots()
    rows = [row for row in rows if row["flop_per_byte"]]
    ridges = [peak / bandwidth for peak in peaks.values()]
    intensities = [*ridges, *(row["flop_per_byte"] for row in rows)]
    left, right = min(0.1, min(intensities) / 3), 30 * max(*intensities, 1)
    slope = np.array([left, max(ridges)])
    axes.plot(slope, slope * bandwidth, color="black", linewidth=1.2, label=f"copy: {number(bandwidth)} GB/s")
    for (name, peak), line in zip(peaks.items(), ["-", "--", ":"], strict=False):
        label = f"{name}: {number(peak)} GFLOP/s"
        axes.plot([peak / bandwidth, right], [peak, peak], line, color=GREY, linewidth=1.2, label=label)
    for i, kernel in enumerate(dict.fromkeys(row["kernel"] for row in rows)):
        points = [(row["flop_per_byte"], row["gflop_per_s"]) for row in rows if row["kernel"] == kernel]
        axes.plot(*np.transpose(points), linestyle="", label=kernel, **series_style(i))
    axes.set(xscale="log", yscale="log", xlim=(left, right))
    tidy(axes, "arithmetic intensity (FLOP/byte)", "throughput (GFLOP/s)")
    legend(axes, "lower right")
    return figure


def _draw_samples(axes: Any, measurements: Sequence[Measurement]) -> None:
    """Each sample in the order in which it was taken, and a line at the median."""
    scale, unit = time_unit(max(one.median_us for one in measurements))
    for i, one in enumerate(measurements):
        colour = series_style(i)["color"]
        axes.plot(np.divide(one.samples_us, scale), ".", color=colour, markersize=3)
        axes.axhline(one.median_us / scale, color=colour, linewidth=0.8)
    tidy(axes, "sample, in order", f"time ({unit})")


def _draw_distributions(axes: Any, series: Series) -> None:
    """The samples of a single case, without the slowest 1%.

    The distribution is cumulative, because the bins of a histogram could hide a second mode.
    """
    timed = [one for measurements in series.values() for one in measurements]
    scale, unit = time_unit(max(one.median_us for one in timed))
    for i, (name, measurements) in enumerate(series.items()):
        for one in measurements:
            style = {"color": series_style(i)["color"], "linestyle": _LINE_STYLES[i % len(_LINE_STYLES)]}
            axes.ecdf(np.divide(one.samples_us, scale), label=f"{name}: {duration(one.median_us)}", **style)
    low = min(min(one.samples_us) for one in timed)
    high = max(float(np.percentile(one.samples_us, 99)) for one in timed)
    if low > 0 and high > 20 * low:
        axes.set_xscale("log")
    else:
        margin = max(high - low, high * 0.002, 1e-3) * 0.05
        axes.set_xlim((low - margin) / scale, (high + margin) / scale)
    axes.axhline(0.5, color=GREY, linewidth=0.6)
    tidy(axes, f"time ({unit})", "share of samples at or below")
    legend(axes, "best")


def _draw_times(axes: Any, series: Series) -> None:
    """The median time against size, with error bars from quartile to quartile."""
    for x, measurements, style in _curves(axes, series, "median time (µs), with quartiles"):
        low, median, high = np.transpose(
            [np.percentile(one.samples_us, [25, 50, 75]) for one in measurements]
        )
        axes.errorbar(x, median, [median - low, high - median], capsize=2, **style)
        axes.set_yscale("log")
    legend(axes, "upper left")


def _varying_size(series: Series) -> str | None:
    """The name of the size in which the cases differ, if there is exactly one and it is a number."""
    cases = [one.sizes for measurements in series.values() for one in measurements]
    names = {name for sizes in cases for name in sizes}
    varying = [name for name in names if len({repr(sizes.get(name)) for sizes in cases}) > 1]
    if len(varying) == 1 and all(isinstance(sizes.get(varying[0]), numbers.Real) for sizes in cases):
        return varying[0]
    return None


def _curves(axes: Any, series: Series, y_label: str) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """Set up a logarithmic axis of size. Yield each series' sorted x values, measurements and style.

    Cases that differ in several sizes do not lie on one curve. They are placed by bytes, and not joined.
    """
    size = _varying_size(series)
    axes.set_xscale("log")
    tidy(axes, size or "bytes moved", y_label)
    line = {"linestyle": "-" if size else "", "linewidth": 1.2, "markersize": 4}
    for i, (name, measurements) in enumerate(series.items()):
        placed = ((one.sizes[size] if size else one.bytes, one) for one in measurements)
        if points := sorted((point for point in placed if point[0] > 0), key=lambda point: point[0]):
            x, in_order = zip(*points, strict=True)
            yield x, in_order, {"label": name, **line, **series_style(i)}


def _draw_speedups(axes: Any, rows: Rows, names: list[str], several_cases: bool) -> None:
    """One line for each row: the speedup with its interval, and the verdict to the right of the axes."""
    beside = axes.get_yaxis_transform()
    ends, labels = [0.97, 1.03], []
    for y, row in enumerate(rows):
        text = row["verdict"]
        if (speedup := row["speedup"]) is not None:
            low, high = max(row["low"], speedup / 10), min(row["high"], speedup * 10)
            style = series_style(names.index(row["kernel"]))
            axes.errorbar(speedup, y, xerr=[[speedup - low], [high - speedup]], capsize=3, ms=5, **style)
            ends += [low, high]
            text = f"{speedup:.3f}x {text}"
        colour = RED if row["verdict"] == "wrong" else "black"
        axes.text(1.01, y, text, transform=beside, va="center", fontsize=8, color=colour)
        case = settings_text(row["sizes"]) if several_cases else ""
        kernel = row["kernel"] if len(names) > 2 or not several_cases else ""
        labels.append(", ".join(filter(None, [case, kernel]))[:60])
    axes.set_yticks(range(len(rows)), labels, parse_math=False)
    axes.axvline(1, color=GREY, linewidth=0.9)
    ratio = max(ends) / min(ends)
    axes.set_xscale("log" if ratio > 10 else "linear")
    axes.set(xlim=(min(ends) / ratio**0.05, max(ends) * ratio**0.05), ylim=(len(rows) - 0.5, -0.5))
    tidy(axes, f"speedup over {names[0]}, with its 99% interval", "")
