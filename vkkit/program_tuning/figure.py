"""The figure of a tuned program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from vkkit.plot.style import BLUE, GREY, legend, new_figure, tidy
from vkkit.results.tables import duration

_BARS = 20


def shares_figure(title: str, footer: str, rows: Sequence[Mapping[str, Any]]) -> Figure:
    rows = rows[:_BARS]
    figure = new_figure(title, footer, height=1.8 + 0.36 * len(rows))
    axes, places = figure.subplots(), np.arange(len(rows))
    gains = [row["in_program"] if row["patched"] else 1 for row in rows]
    before = np.array([100 * row["share"] for row in rows])
    axes.barh(places - 0.2, before, 0.4, color=GREY, label="as recorded")
    bars = axes.barh(places + 0.2, before / gains, 0.4, color=BLUE, label="with the patch")
    axes.bar_label(bars, [f" {gain:.2f}x" if gain != 1 else "" for gain in gains], fontsize=8)
    names = [
        f"{row['kernel'][:48]}  {list(row['groups'])}  {duration(row['recorded_us'] or 0)}" for row in rows
    ]
    axes.set_yticks(places, names, parse_math=False)
    axes.invert_yaxis()
    tidy(axes, "share of the recorded device time, %", "kernel, workgroups and recorded time")
    axes.grid(False, axis="y")
    legend(axes, "lower right")
    return figure
