"""The figure of a recording's profile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from vkkit.plot.style import BLUE, GREY, new_figure, tidy
from vkkit.results.tables import duration, printable

_BARS = 15
_NAME_LENGTH = 48


def _label(row: Mapping[str, Any]) -> str:
    """A long name loses its middle, since variants of one shader differ at the end."""
    name, half = printable(row["kernel"]), _NAME_LENGTH // 2
    name = name if len(name) <= _NAME_LENGTH else f"{name[:half]}…{name[1 - half :]}"
    if row["groups"] is None:
        return f"{name} · other shapes"
    grid = " x ".join(map(str, row["groups"])).removesuffix(" x 1").removesuffix(" x 1")
    return f"{name} · {grid} · {EngFormatter('B', places=0)(row['bytes'])}"


def profile_figure(title: str, footer: str, rows: Sequence[Mapping[str, Any]]) -> Figure:
    """A bar for each of the first rows, and one for all the rest."""
    shown, rest = rows[:_BARS], rows[_BARS:]
    names = [_label(row) for row in shown]
    shares = [100 * row["share"] for row in shown]
    notes = [f" {row['count']:,} x {duration(row['mean_us'])}" if row["mean_us"] else "" for row in shown]
    if rest:
        names.append(f"{len(rest):,} others")
        shares.append(100 * sum(row["share"] for row in rest))
        notes.append(f" {sum(row['count'] for row in rest):,} dispatches")
    figure = new_figure(printable(title), footer, height=1.6 + 0.27 * len(names))
    axes = figure.subplots()
    bars = axes.barh(range(len(names)), shares, color=[BLUE] * len(shown) + [GREY] * bool(rest))
    axes.bar_label(bars, notes, fontsize=8)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.set_xlim(0, max(shares, default=0) * 1.25 or 1)
    tidy(axes, "share of device time, %", "kernel · workgroups · bytes bound")
    axes.grid(False, axis="y")
    return figure
