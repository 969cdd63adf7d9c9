"""A comparison's figure: speedups with their intervals, beside what they were made from."""

from __future__ import annotations

import math
import textwrap
from typing import TYPE_CHECKING, Any

from matplotlib.figure import Figure

from vkkit.plot.style import GREY, MARKERS, RED, SERIES, literal, new_figure, tidy
from vkkit.plot.times import Series, distributions, time_curves
from vkkit.results.tables import settings_text

if TYPE_CHECKING:
    from vkkit.timing.comparison import Comparison


def comparison_figure(comparison: Comparison) -> Figure:
    names = [entry.name for entry in comparison.cases[0].entries]
    rows = comparison.rows
    title = textwrap.shorten(comparison._headline()[0], 110, placeholder=" ...")
    figure = new_figure(title, comparison._footer(), height=min(20, max(3.8, 1.6 + 0.24 * len(rows))))
    intervals, samples = figure.subplots(1, 2)
    _intervals(intervals, rows, names, several=len(comparison.cases) > 1)
    series: Series = {
        name: [found for case in comparison.cases if (found := case.entries[i].measurement)]
        for i, name in enumerate(names)
    }
    if any(series.values()):
        (time_curves if len(comparison.cases) > 1 else distributions)(samples, series)
    else:
        samples.set_axis_off()
    return figure


def _intervals(axes: Any, rows: list[dict[str, Any]], names: list[str], several: bool) -> None:
    beside = axes.get_yaxis_transform()
    ends = [0.97, 1.03]
    for y, row in enumerate(rows):
        text = row["verdict"]
        if (speedup := row["speedup"]) is not None:
            i = names.index(row["kernel"])
            low, high = max(row["low"], speedup / 10), min(row["high"], speedup * 10)
            style = {"color": SERIES[i % len(SERIES)], "marker": MARKERS[i % len(MARKERS)], "markersize": 5}
            axes.errorbar(speedup, y, xerr=[[speedup - low], [high - speedup]], capsize=3, **style)
            ends += [low, high]
            text = f"{speedup:.3f}x {text}"
        colour = RED if row["verdict"] == "wrong" else "black"
        axes.text(1.01, y, text, transform=beside, va="center", fontsize=8, color=colour)
    labels = [
        ", ".join(
            filter(
                None, [settings_text(row["sizes"]) * several, row["kernel"] * (len(names) > 2 or not several)]
            )
        )
        for row in rows
    ]
    axes.set_yticks(range(len(rows)), [label[:60] for label in labels])
    literal(*axes.get_yticklabels())
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.axvline(1, color=GREY, linewidth=0.9)
    margin = (max(ends) / min(ends)) ** 0.05
    if math.log10(max(ends) / min(ends)) > 1:
        axes.set_xscale("log")
    axes.set_xlim(min(ends) / margin, max(ends) * margin)
    tidy(axes, f"speedup over {names[0]}, with its 99% interval", "")
