"""A tuning's figure: a heat map over two keys, and all candidates in order of time."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator

from vkkit.errors import UsageError
from vkkit.plot.style import BLUE, RED, literal, new_figure, tidy, time_unit
from vkkit.results.tables import number

if TYPE_CHECKING:
    from vkkit.tuning.tuning import Trial, Tuning

_LABELLED = 12  # cells along an axis, up to which each shows its time


def tuning_figure(tuning: Tuning, x: str | None, y: str | None) -> Figure:
    for key in (x, y):
        if key is not None and key not in tuning.space:
            raise UsageError(f"the space has no key {key!r}. It has: {', '.join(tuning.space)}")
    free = [key for key in tuning.space if key not in (x, y)]
    free.sort(key=lambda key: -_influence(tuning.trials, key))
    x = x or (free.pop(0) if free else None)
    y = y or (free.pop(0) if free else None)
    figure = new_figure(
        textwrap.shorten(tuning._headline()[0], 110, placeholder=" ..."), tuning._footer(), height=4.2
    )
    heat, order = figure.subplots(1, 2, width_ratios=(3, 2))
    scale, unit = time_unit(tuning.trials[0].median_us or 0)
    _heat_map(heat, tuning, x, y, scale, unit)
    literal(heat.set_title(f"the best over {', '.join(map(_title, free))}" if free else "", fontsize=9))
    times = sorted(trial.median_us / scale for trial in tuning.trials if trial.median_us)
    order.plot(range(1, len(times) + 1), times, ".", color=BLUE)
    order.xaxis.set_major_locator(MaxNLocator(integer=True))
    if times and times[-1] > 10 * times[0]:
        order.set_yscale("log")
    failed = len(tuning.trials) - len(times)
    tidy(
        order,
        "candidates, fastest first" + f" ({failed} more failed)" * bool(failed),
        f"median time ({unit})",
    )
    return figure


def _title(key: str) -> str:
    return f"constant {key}" if key.isdigit() else key


def _best_times(trials: Sequence[Trial], *keys: str | None) -> dict[tuple[str, ...], float]:
    """By the values of `keys`; infinite where every trial failed."""
    best: dict[tuple[str, ...], float] = {}
    for trial in trials:
        cell = tuple("" if key is None else str(trial.settings[key]) for key in keys)
        best[cell] = min(best.get(cell, math.inf), trial.median_us or math.inf)
    return best


def _influence(trials: Sequence[Trial], key: str) -> float:
    times = [time for time in _best_times(trials, key).values() if time < math.inf]
    return max(times) / min(times) if times else 0


def _heat_map(axes: Any, tuning: Tuning, x: str | None, y: str | None, scale: float, unit: str) -> None:
    best = _best_times(tuning.trials, x, y)
    columns, rows = (
        [text for text in map(str, tuning.space[key] if key else [""]) if text in tried]
        for i, key in enumerate((x, y))
        for tried in [{cell[i] for cell in best}]
    )
    times = np.array([[best.get((column, row), math.nan) for column in columns] for row in rows]) / scale
    timed = np.ma.masked_invalid(times)
    norm = LogNorm(timed.min(), timed.max() * 1.0001) if timed.count() else LogNorm(1, 2)
    image = axes.imshow(timed, cmap=colormaps["viridis_r"], norm=norm, aspect="auto", origin="lower")
    axes.plot(*np.nonzero(np.isinf(times))[::-1], "x", color=RED, markersize=7)
    if max(times.shape) <= _LABELLED:
        for row, column in zip(*np.nonzero(np.isfinite(times)), strict=True):
            time = times[row, column]
            text = number(time)
            axes.text(
                column,
                row,
                text,
                ha="center",
                va="center",
                fontsize=8,
                color="white" if norm(time) > 0.45 else "black",
            )
    if tuning.ok:
        across, down = (str(tuning.settings[key]) if key else "" for key in (x, y))
        corner = columns.index(across) - 0.5, rows.index(down) - 0.5
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, linewidth=2, clip_on=False))
    for axis, labels in ((axes.xaxis, columns), (axes.yaxis, rows)):
        step = -(-len(labels) // _LABELLED)
        axis.set_ticks(range(0, len(labels), step), [label[:16] for label in labels[::step]])
        literal(*axis.get_ticklabels())
    tidy(axes, _title(x or ""), _title(y or ""), grid=False)
    bar = axes.figure.colorbar(
        image,
        ax=axes,
        pad=0.02,
        ticks=np.geomspace(norm.vmin or 1, norm.vmax or 2, 5),
        format=FuncFormatter(lambda time, _: number(time)),
    )
    bar.set_label(f"median time ({unit}); a cross failed, a blank was not tried", fontsize=8)
    bar.ax.tick_params(labelsize=8)
    bar.minorticks_off()
