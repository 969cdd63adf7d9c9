"""The figures of surveys and sweeps. Importing this module imports matplotlib."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from vkkit.plot.style import BLUE, GREY, RED, new_figure, tidy, whole_ticks
from vkkit.results.tables import Rows, duration, settings_text

_MOST_ROWS = 80


def survey_figure(title: str, footer: str, rows: Rows) -> Figure:
    """A line for each row, with its speedup or its time if it has one, and its verdict."""
    if rows[_MOST_ROWS:]:
        footer, rows = f"The first {_MOST_ROWS} of {len(rows):,} rows. {footer}", rows[:_MOST_ROWS]
    figure = new_figure(title, footer, width=11, height=max(2.4, 1.6 + 0.24 * len(rows)))
    axes = figure.subplots()
    key = next((key for key in ("speedup", "median_us") if any(row.get(key) for row in rows)), "")
    for y, row in enumerate(rows):
        text, value = row["verdict"], row.get(key)
        if value and key == "speedup":
            low, high = max(row["low"], value / 10), min(row["high"], value * 10)
            axes.errorbar(value, y, xerr=[[value - low], [high - value]], fmt="o", color=BLUE, capsize=3)
            text = f"{value:.3f}x {text}"
        elif value:
            axes.plot(value, y, "o", color=BLUE)
            text = f"{duration(value)} {text}"
        style: dict[str, Any] = {"color": "black" if row["ok"] else RED, "fontsize": 8, "va": "center"}
        text = text if key else f"{text}: {' '.join(row['detail'].split())[:100]}"
        axes.text(
            1.01 if key else 0.01, y, text, transform=axes.get_yaxis_transform(), parse_math=False, **style
        )
    axes.set_yticks(range(len(rows)), _labels(rows), parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    if key == "speedup":
        axes.axvline(1, color=GREY, linewidth=0.9)
        tidy(axes, "speedup over the baseline, with its 99% interval", "")
    elif key:
        axes.set_xscale("log")
        tidy(axes, "median time (µs)", "")
    else:
        tidy(axes, "", "", grid=False)
        axes.set_xticks([])
        axes.spines["bottom"].set_visible(False)
    return figure


def _labels(rows: Rows) -> Sequence[str]:
    def parts(row: Mapping[str, Any]) -> list[str]:
        sizes = settings_text(row.get("sizes", {}))
        return [row["device"][:32], row["backend"], row["host"], row["worker"], sizes, row.get("kernel", "")]

    table = [parts(row) for row in rows]
    varying = [i for i in range(6) if not i or len({line[i] for line in table} - {""}) > 1]
    return [", ".join(filter(None, (line[i] for i in varying)))[:80] for line in table]


def counts_figure(title: str, footer: str, counts: Mapping[str, int]) -> Figure:
    figure = new_figure(title, footer, width=8, height=2.6)
    axes = figure.subplots()
    colours = [{"PASS": BLUE, "SKIP": GREY}.get(status, RED) for status in counts]
    axes.barh(list(counts), list(counts.values()), color=colours)
    whole_ticks(axes.xaxis)
    tidy(axes, "ops", "")
    return figure
