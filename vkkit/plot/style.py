"""What all figures share."""

from __future__ import annotations

import io
import textwrap
import threading
from typing import Any

from matplotlib.figure import Figure
from matplotlib.text import Text

# Okabe and Ito's palette, which stays distinct with every common colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#767676",
)
SERIES = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, "#000000")
MARKERS = "osD^vPX"

_drawing = threading.Lock()  # matplotlib's font and mathtext caches are shared between threads


class Plot(Figure):
    """Shows in a notebook with no help from pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png", dpi=100)


def new_figure(title: str, footer: str, width: float = 10, height: float = 3.8) -> Plot:
    figure = Plot(figsize=(width, height), layout="constrained", facecolor="white")
    literal(figure.suptitle(title, fontsize=11, fontweight="bold", x=0.008, ha="left"))
    wrapped = textwrap.fill(footer, int(width * 17))
    literal(figure.supxlabel(wrapped, fontsize=7.5, color=GREY, x=0.008, ha="left"))
    return figure


def literal(*texts: Text) -> None:
    """Users' names may hold dollar signs."""
    for text in texts:
        text.set_parse_math(False)


def tidy(axes: Any, x: str, y: str, grid: bool = True) -> None:
    literal(axes.set_xlabel(x, fontsize=9), axes.set_ylabel(y, fontsize=9))
    axes.tick_params(labelsize=8, which="both")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    if grid:
        axes.grid(color="#e6e6e6", linewidth=0.6)


def time_unit(microseconds: float) -> tuple[float, str]:
    """The microseconds in a unit that suits an axis of such times, and its name."""
    return (1e3, "ms") if microseconds >= 5000 else (1.0, "µs")


def legend(axes: Any, **options: Any) -> None:
    box = axes.legend(fontsize=8, framealpha=0.9, **options)
    box.set_in_layout(False)
    literal(*box.get_texts())


def rendered(figure: Figure, suffix: str, dpi: int = 200) -> bytes:
    data = io.BytesIO()
    with _drawing:
        figure.savefig(data, format=suffix, dpi=dpi)
    return data.getvalue()
