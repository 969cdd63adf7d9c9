"""Draws the charts of `charts.py` with matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize
from matplotlib.figure import Figure

from vkkit.plot.charts import EXCESS, Cells, Chart, Picture, Points, cell_centres
from vkkit.plot.pictures import WRONG, pixels_of
from vkkit.plot.style import BLUE, GREY, RED, colour_bar, legend, new_figure, tidy, whole_ticks

_BLUES = LinearSegmentedColormap.from_list("passing", colormaps["Blues"](np.linspace(0.03, 0.75, 16)))
_MOST_MARKS = 512  # more failing cells than this are plain to see without marks
_THINNEST = 8  # a picture that is longer than this for its breadth is stretched
# A marker on the edge of the axes is drawn whole, and the layout makes no room for it.
_UNCLIPPED = {"clip_on": False, "in_layout": False, "zorder": 3}


def chart_figure(title: str, footer: str, charts: Sequence[Chart], widths: Sequence[float] = ()) -> Figure:
    """The charts side by side. `widths` are in inches, and 4 each by default."""
    widths = widths or [4] * len(charts)
    figure = new_figure(title, footer, width=max(8, sum(widths)))
    (panels,) = figure.subplots(1, len(charts), squeeze=False, width_ratios=widths)
    for axes, chart in zip(panels, charts, strict=True):
        axes.set_title(chart.title, fontsize=9, parse_math=False)
        if isinstance(chart, Points):
            _draw_points(axes, chart)
        elif isinstance(chart, Picture):
            _draw_picture(axes, chart)
        else:
            _draw_cells(axes, chart)
    return figure


def text_figure(title: str, footer: str, text: str) -> Figure:
    """A figure for a result that has nothing to chart."""
    figure = new_figure(title, footer)
    axes = figure.subplots()
    axes.set_axis_off()
    axes.text(0, 1, text[:600], va="top", wrap=True, fontsize=9, parse_math=False)
    return figure


def _draw_points(axes: Any, chart: Points) -> None:
    axes.set(yscale="log" if chart.logarithmic else "linear", xlim=chart.x_range, ylim=chart.y_range)
    finite = np.isfinite(chart.y)
    y = np.where(finite, chart.y, np.inf).clip(*chart.y_range)
    for chosen, marker, colour, label in (
        (~chart.bad, ".", BLUE, "within tolerance"),
        (chart.bad & finite, "x", RED, "wrong"),
        (chart.bad & ~finite, "^", RED, "NaN, infinite or unwritten"),
    ):
        if chosen.any():
            axes.plot(chart.x[chosen], y[chosen], marker, color=colour, ms=4.5, label=label, **_UNCLIPPED)
    if chart.spread is not None:
        axes.errorbar(chart.x, y, chart.spread, color=GREY, linewidth=0.7)
    if chart.level is not None:
        axes.axhline(chart.level, color=GREY, linewidth=0.8, linestyle="--")
        axes.minorticks_off()
    if chart.diagonal:
        axes.plot(chart.x_range, chart.x_range, color=GREY, linewidth=0.7)
        legend(axes, "lower right")
    else:
        whole_ticks(axes.xaxis)
    tidy(
        axes, chart.x_label, "" if chart.y_label in chart.title else chart.y_label
    )  # no need to say it twice


def _draw_cells(axes: Any, chart: Cells) -> None:
    failing = chart.values > 1 if chart.errors else ~np.isfinite(chart.values)
    # Not an image, because resampling one to fewer pixels could drop a cell.
    mesh = axes.pcolormesh(
        chart.columns - 0.5,
        chart.rows - 0.5,
        np.ma.masked_array(chart.values, failing),
        cmap=(_BLUES.with_extremes(over=RED) if chart.errors else colormaps["viridis"]).with_extremes(
            bad=RED
        ),
        norm=(LogNorm if chart.errors else Normalize)(*chart.range),
        rasterized=True,
    )
    rows, columns = np.nonzero(failing)
    if rows.size <= _MOST_MARKS:  # the last cell can be too thin to see, so each gets a mark of fixed size
        x, y = cell_centres(chart.columns)[columns], cell_centres(chart.rows)[rows]
        axes.plot(x, y, "s", color=RED, markersize=3.5, **_UNCLIPPED)
    axes.set(xlim=chart.columns[[0, -1]] - 0.5, ylim=chart.rows[[-1, 0]] - 0.5)
    whole_ticks(axes.xaxis)
    whole_ticks(axes.yaxis)
    tidy(axes, chart.x_label, chart.y_label, grid=False)
    if chart.errors:
        colour_bar(mesh, f"{EXCESS}; orange fails", extend="max")
    else:
        colour_bar(mesh, "")


def _draw_picture(axes: Any, chart: Picture) -> None:
    pixels, (top, bottom), (left, right) = pixels_of(chart), chart.rows, chart.columns
    height, width = np.multiply(pixels.shape[:2], chart.block)  # the last blocks may reach past the window
    extent = np.array([left, left + width, top + height, top]) - 0.5
    axes.imshow(pixels, extent=extent, interpolation="nearest", aspect="auto")
    axes.set_box_aspect(np.clip((bottom - top) / (right - left), 1 / _THINNEST, _THINNEST))
    if chart.marks is not None:
        axes.plot(*chart.marks.T[::-1], "s", color=np.divide(WRONG, 255), markersize=2, **_UNCLIPPED)
    axes.set(xlim=(left - 0.5, right - 0.5), ylim=(bottom - 0.5, top - 0.5))
    whole_ticks(axes.xaxis)
    whole_ticks(axes.yaxis)
    low, high = chart.range
    key = (
        "deeper blue is nearer to 1; orange fails"
        if chart.errors
        else f"black is {low:.3g}, white {high:.3g}"
    )
    tidy(axes, key, "", grid=False)
