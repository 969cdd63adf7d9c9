"""The colours, frame and axis style that all figures share.

Users' names may hold dollar signs, so every text that can hold one is drawn with `parse_math=False`.
"""

from __future__ import annotations

import io
import textwrap
import threading
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vkkit.forks import delaying_forks

# Okabe and Ito's palette, which stays distinct with every common colour blindness.
BLUE, RED, GREY = "#0072B2", "#D55E00", "#767676"
SERIES = (BLUE, "#E69F00", "#009E73", RED, "#CC79A7", "#56B4E9", "#000000")
_MARKERS = "osD^vPX"

_drawing = threading.Lock()  # matplotlib's font and mathtext caches are shared between threads


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png", dpi=100)


def new_figure(title: str, footer: str, width: float = 10, height: float = 3.8) -> Figure:
    """An empty figure with a title and a footer. Its size is in inches."""
    figure = NotebookFigure(figsize=(width, height), layout="constrained", facecolor="white")
    left: dict[str, Any] = {"x": 0.008, "ha": "left", "parse_math": False}
    figure.suptitle(textwrap.shorten(title, 110, placeholder=" ..."), fontsize=11, fontweight="bold", **left)
    figure.supxlabel(textwrap.fill(footer, int(width * 17)), fontsize=7.5, color=GREY, **left)
    return figure


def series_style(index: int) -> dict[str, Any]:
    """The colour and marker of the series with this index."""
    return {"color": SERIES[index % len(SERIES)], "marker": _MARKERS[index % len(_MARKERS)]}


def tidy(axes: Any, x_label: str, y_label: str, grid: bool = True) -> None:
    """Label the axes and give them the common style."""
    axes.set_xlabel(x_label, fontsize=9, parse_math=False)
    axes.set_ylabel(y_label, fontsize=9, parse_math=False)
    axes.tick_params(labelsize=8, which="both")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    if grid:
        axes.grid(color="#e6e6e6", linewidth=0.6)


def whole_ticks(axis: Any) -> None:
    """Put ticks on whole numbers only, and write them in full."""
    axis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axis.set_major_formatter("{x:,.0f}")


def time_unit(microseconds: float) -> tuple[float, str]:
    """The unit for an axis of times of about this length: its size in microseconds, and its name."""
    return (1e3, "ms") if microseconds >= 5000 else (1.0, "µs")


def legend(axes: Any, loc: str) -> None:
    """Add a legend, if anything on the axes has a label."""
    if axes.get_legend_handles_labels()[0]:
        box = axes.legend(fontsize=8, framealpha=0.9, loc=loc)
        box.set_in_layout(False)
        for text in box.get_texts():
            text.set_parse_math(False)


def colour_bar(heat_map: Any, label: str, **options: Any) -> None:
    """Add the key to a heat map's colours. `options` go to matplotlib's `colorbar`."""
    bar = heat_map.figure.colorbar(heat_map, pad=0.02, **options)
    bar.set_label(label, fontsize=8)
    bar.ax.tick_params(labelsize=8)
    bar.minorticks_off()


def rendered(figure: Figure, suffix: str, dpi: int = 200) -> bytes:
    """The figure as the content of a "png", "svg" or "pdf" file."""
    data = io.BytesIO()
    with delaying_forks(), _drawing:
        figure.savefig(data, format=suffix, dpi=dpi)
    return data.getvalue()
