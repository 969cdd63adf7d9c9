"""Charts as plain data. The browser draws them at once and in its theme; matplotlib draws them for export."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from vkkit.tensor.types import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Errors are shown over their tolerance, on a logarithmic scale between these.
EXCESS_RANGE = (1e-4, 1e4)
EXCESS = "error / tolerance"


@dataclass(frozen=True)
class Points:
    title: str
    x_label: str
    x: Array
    y: Array  # one that is not finite is drawn at the top
    bad: Array
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    logarithmic: bool = False
    level: float | None = None  # a dashed line
    spread: Array | None = None  # to each side of y; points that have it are joined
    kind: str = "points"


@dataclass(frozen=True)
class Cells:
    title: str
    values: Array
    rows: Array  # edges, so one more than there are cells
    columns: Array
    range: tuple[float, float]
    errors: bool = False
    kind: str = "cells"


Chart = Points | Cells


def finite_range(*arrays: Array) -> tuple[float, float]:
    values = np.concatenate([array.ravel() for array in arrays])
    values = values[np.abs(values) < 1e300]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    margin = 0 if low < high else abs(low) / 2 or 1
    return low - margin, high + margin


def excess_points(title: str, x_label: str, x: Array, excess: Array, x_range: tuple[float, float]) -> Points:
    top = EXCESS_RANGE[1] if (excess > 10).any() else 10
    shown = excess.astype(np.float64).clip(*EXCESS_RANGE)
    return Points(title, x_label, x, shown, excess > 1, x_range, (EXCESS_RANGE[0], top), True, level=1)


def figure(title: str, footer: str, charts: Sequence[Chart]) -> Figure:
    from vkkit.plot.style import new_figure

    made = new_figure(title, footer, width=max(8, 4 * len(charts)))
    for axes, chart in zip(made.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
        axes.set_title(chart.title, fontsize=9, parse_math=False)
        if isinstance(chart, Points):
            _draw_points(axes, chart)
        else:
            _draw_cells(axes, chart)
    return made


def _draw_points(axes: Any, chart: Points) -> None:
    from matplotlib.ticker import MaxNLocator

    from vkkit.plot.style import BLUE, GREY, RED, tidy

    y = np.nan_to_num(chart.y, nan=chart.y_range[1]).clip(*chart.y_range)
    if chart.spread is not None:
        axes.errorbar(chart.x, y, chart.spread, color=GREY, linewidth=0.7)
    axes.plot(chart.x[~chart.bad], y[~chart.bad], ".", color=BLUE, markersize=5, clip_on=chart.bad.all())
    axes.plot(chart.x[chart.bad], y[chart.bad], "x", color=RED, markersize=5, clip_on=not chart.bad.any())
    if chart.level is not None:
        axes.axhline(chart.level, color=GREY, linewidth=0.8, linestyle="--")
    axes.set(yscale="log" if chart.logarithmic else "linear", xlim=chart.x_range, ylim=chart.y_range)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    tidy(axes, chart.x_label, "")


def _draw_cells(axes: Any, chart: Cells) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import LogNorm, Normalize

    from vkkit.plot.style import RED, tidy

    colours = colormaps["Blues" if chart.errors else "viridis"].with_extremes(bad=RED)
    mesh = axes.pcolormesh(
        chart.columns - 0.5,
        chart.rows - 0.5,
        np.ma.masked_greater(chart.values, 1) if chart.errors else np.ma.masked_invalid(chart.values),
        cmap=colours,
        norm=(LogNorm if chart.errors else Normalize)(*chart.range),
        rasterized=True,
    )
    axes.invert_yaxis()
    axes.locator_params(integer=True, min_n_ticks=1, nbins=5)
    tidy(axes, "column", "row", grid=False)
    axes.figure.colorbar(mesh, ax=axes, pad=0.02).ax.tick_params(labelsize=8)
