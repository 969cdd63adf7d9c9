"""A tuning's figure: a heat map over two keys, and all candidates in order of time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from vkkit.plot.style import BLUE, RED, colour_bar, new_figure, tidy, time_unit, whole_ticks
from vkkit.results.tables import number

# Each candidate's settings and its median time, which is infinite if it failed. The winner is first.
Times = Sequence[tuple[Mapping[str, Any], float]]
Space = Mapping[str, Sequence[Any]]
_MOST_LABELS = 12  # along one axis of the heat map; with more cells than this, they do not show their times


def tuning_figure(title: str, footer: str, space: Space, times_us: Times, x: str, y: str) -> Figure:
    """`x` and `y` are the keys of the heat map. For each that is "", the most influential key is taken."""
    others = sorted((key for key in space if key not in (x, y)), key=lambda key: -_influence(times_us, key))
    x = x or (others.pop(0) if others else "")
    y = y or (others.pop(0) if others else "")
    figure = new_figure(title, footer, height=4.2)
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    scale, unit = time_unit(times_us[0][1] if times_us[0][1] < math.inf else 0)
    times = [(settings, time / scale) for settings, time in times_us]
    _draw_heat_map(left, space, times, (x, y), unit)
    if others:
        left.set_title(f"the best over {', '.join(map(_key_label, others))}", fontsize=9, parse_math=False)
    ranked = sorted(time for _, time in times if time < math.inf)
    right.plot(range(1, len(ranked) + 1), ranked, ".", color=BLUE)
    whole_ticks(right.xaxis)
    if ranked and ranked[-1] > 10 * ranked[0]:
        right.set_yscale("log")
    failed = f" ({len(times) - len(ranked)} more failed)" if len(ranked) < len(times) else ""
    tidy(right, "candidates, fastest first" + failed, f"median time ({unit})")
    return figure


def _key_label(key: str) -> str:
    return f"constant {key}" if key.isdigit() else key


def _best_times(times: Times, *keys: str) -> dict[tuple[str, ...], float]:
    """The shortest time for each combination of these keys' values, which are given as text."""
    best: dict[tuple[str, ...], float] = {}
    for settings, time in times:
        cell = tuple(str(settings.get(key, "")) for key in keys)
        best[cell] = min(best.get(cell, math.inf), time)
    return best


def _influence(times: Times, key: str) -> float:
    """How many times slower the key's worst value is than its best, each with its best other settings."""
    best = [time for time in _best_times(times, key).values() if time < math.inf]
    return max(best) / min(best) if best else 0


def _draw_heat_map(axes: Any, space: Space, times: Times, keys: tuple[str, str], unit: str) -> None:
    """The best time for each pair of values of the two keys, with a frame around the winner."""
    best = _best_times(times, *keys)
    columns, rows = (
        [value for value in map(str, space.get(key, [""])) if value in tried]
        for key, tried in zip(keys, zip(*best, strict=True), strict=True)
    )
    grid = np.array([[best.get((column, row), math.nan) for column in columns] for row in rows])
    timed = np.ma.masked_invalid(grid)
    low, high = (timed.min(), timed.max() * 1.0001) if timed.count() else (1, 2)
    image = axes.imshow(timed, cmap="viridis_r", norm=LogNorm(low, high), aspect="auto", origin="lower")
    axes.plot(*np.nonzero(np.isinf(grid.T)), "x", color=RED, markersize=7)
    if max(grid.shape) <= _MOST_LABELS:
        for row, column in np.argwhere(np.isfinite(grid)):
            time = grid[row, column]
            colour = "white" if image.norm(time) > 0.45 else "black"
            axes.text(column, row, number(time), ha="center", va="center", fontsize=8, color=colour)
    if timed.count():
        winning_column, winning_row = next(iter(best))
        corner = columns.index(winning_column) - 0.5, rows.index(winning_row) - 0.5
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, linewidth=2, clip_on=False))
    for axis, labels in ((axes.xaxis, columns), (axes.yaxis, rows)):
        step = math.ceil(len(labels) / _MOST_LABELS)
        axis.set_ticks(range(0, len(labels), step), [text[:16] for text in labels[::step]], parse_math=False)
    tidy(axes, _key_label(keys[0]), _key_label(keys[1]), grid=False)
    label = f"median time ({unit}); a cross failed, a blank was not tried"
    colour_bar(image, label, ticks=np.geomspace(low, high, 5), format=lambda time, _: number(time))
