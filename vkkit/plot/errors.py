"""A report's figure: output against reference, and a map of the error."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from vkkit.errors import UsageError
from vkkit.plot.style import BLUE, GREY, RED, legend, literal, new_figure, tidy
from vkkit.results.tables import settings_text

if TYPE_CHECKING:
    from vkkit.checking.accuracy import Accuracy
    from vkkit.checking.report import Report

_FLOOR = 1e-4
_EXCESS = "error / tolerance"
# An unclipped line with no points claims the figure's corner, and the layout would make room for that.
_UNCLIPPED = {"clip_on": False, "in_layout": False}
_DRAWABLE = 1e100  # beyond it, matplotlib's tick arithmetic overflows


def error_figure(report: Report, output: str | None) -> Figure:
    case = report.worst
    if output is not None and output not in case.outputs:
        raise UsageError(f"the report has no output {output!r}. It has: {', '.join(case.outputs)}")
    title = report._headline()[0] + (f" (shown: {settings_text(case.sizes)})" if case.sizes else "")
    figure = new_figure(title, f"{case.device} ({case.device.driver})")
    if not case.outputs:
        axes = figure.subplots()
        axes.set_axis_off()
        literal(axes.text(0, 1, "\n".join(map(str, case.findings))[:600], va="top", wrap=True, fontsize=9))
        return figure
    found = case.outputs[output] if output else max(case.outputs.values(), key=lambda o: (not o.ok, o.excess))
    values, errors = figure.subplots(1, 2, width_ratios=(2, 3))
    _against_reference(values, found)
    (_map if found.error_map.extent[0] > 1 else _line)(errors, found)
    summary = f"{found.wrong:,} wrong" + f", {found.unwritten:,} unwritten" * bool(found.unwritten)
    literal(
        errors.set_title(f"{found.name}: {summary} of {found.size:,}, within {found.tolerance}", fontsize=9)
    )
    return figure


def _against_reference(axes: Any, found: Accuracy) -> None:
    points = np.array([element[1:] for element in (*found.sample, *found.worst)]).reshape(-1, 3)
    drawn = (np.abs(points[:, :2]) < _DRAWABLE).all(axis=1)
    passing = points[:, 2] <= 1
    good, bad, off = points[drawn & passing], points[drawn & ~passing], points[~drawn & ~passing]
    if len(good):
        axes.plot(good[:, 1], good[:, 0], ".", color=BLUE, markersize=4, label="within tolerance")
    if len(bad):
        axes.plot(bad[:, 1], bad[:, 0], "x", color=RED, markersize=5, label="wrong")
    if len(off):
        where = np.where(np.abs(off[:, 1]) < _DRAWABLE, off[:, 1], 0)
        edge = axes.get_xaxis_transform()
        axes.plot(
            where,
            np.full(len(off), 0.98),
            "^",
            color=RED,
            markersize=5,
            transform=edge,
            label="NaN, infinite or unwritten",
        )
    anchor = next((float(x) for x in points[:, 1] if abs(x) < _DRAWABLE), 0.0)
    axes.axline((anchor, anchor), slope=1, color=GREY, linewidth=0.7, zorder=0).set_in_layout(False)
    tidy(axes, "reference", "output")
    axes.set_title(
        "a sample and the worst elements" if len(found.sample) < found.size else "all elements", fontsize=9
    )
    if len(points):
        legend(axes, loc="lower right")


def _whole_numbers(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _line(axes: Any, found: Accuracy) -> None:
    across = found.error_map.cell[1]
    excess = np.array(found.error_map.excess).reshape(-1)
    top = min(max(100.0, 10 * excess[np.isfinite(excess)].max(initial=0)), 1e12)
    shown = np.clip(excess, _FLOOR, top)
    where = np.minimum(np.arange(excess.size) * across + (across - 1) / 2, found.size - 1)
    axes.plot(where[excess <= 1], shown[excess <= 1], ".", color=BLUE, markersize=3, **_UNCLIPPED)
    axes.plot(where[excess > 1], shown[excess > 1], "x", color=RED, markersize=5, **_UNCLIPPED)
    axes.axhline(1, color=GREY, linewidth=0.8, linestyle="--")
    axes.set_yscale("log")
    axes.set_ylim(_FLOOR, top)
    axes.minorticks_off()
    _whole_numbers(axes.xaxis)
    tidy(axes, "index" + f" (each mark is the worst of {across:,} elements)" * (across > 1), _EXCESS)


def _map(axes: Any, found: Accuracy) -> None:
    (rows, columns), (down, across) = found.error_map.extent, found.error_map.cell
    excess = np.array(found.error_map.excess)
    colours = LinearSegmentedColormap.from_list("passing", colormaps["Blues"](np.linspace(0.03, 0.75, 16)))
    # A mesh, not an image: resampling an image to few pixels could drop a cell.
    mesh = axes.pcolormesh(
        np.minimum(np.arange(excess.shape[1] + 1) * across, columns) - 0.5,
        np.minimum(np.arange(excess.shape[0] + 1) * down, rows) - 0.5,
        np.clip(excess, _FLOOR, 2),
        cmap=colours.with_extremes(over=RED),
        norm=LogNorm(_FLOOR, 1),
        rasterized=True,
    )
    bad_rows, bad_columns = np.nonzero(excess > 1)
    if bad_rows.size <= 512:  # a last cell can be a sliver, so failing cells also get a mark of fixed size
        x = np.minimum(bad_columns * across + (across - 1) / 2, columns - 1)
        axes.plot(
            x,
            np.minimum(bad_rows * down + (down - 1) / 2, rows - 1),
            "s",
            color=RED,
            markersize=3.5,
            zorder=3,
            **_UNCLIPPED,
        )
    axes.set_xlim(-0.5, columns - 0.5)
    axes.set_ylim(rows - 0.5, -0.5)
    _whole_numbers(axes.xaxis)
    _whole_numbers(axes.yaxis)
    pooled = f" (each cell is the worst of {down:,} x {across:,} elements)" * (down * across > 1)
    tidy(
        axes, "column" + pooled, "row" if len(found.shape) == 2 else "row, over all leading axes", grid=False
    )
    bar = axes.figure.colorbar(mesh, ax=axes, extend="max", pad=0.02)
    bar.set_label(f"{_EXCESS}; orange fails", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.minorticks_off()
