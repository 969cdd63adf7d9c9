"""Charts as plain data. `draw.py` draws them with matplotlib, and the workbench's `chart.jsx` as SVG.

An element's *excess* is its error divided by its tolerance, so it fails above 1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from vkkit.tensor.types import Array

EXCESS = "error / tolerance"
DRAWABLE = 1e300  # larger values overflow the arithmetic of an axis
LEAST_EXCESS = 1e-4  # the bottom of the logarithmic scale
_EXCESS_TOPS = (10, 1e4, 1e8, 1e12)  # only a few, so that the axis rarely moves from one edit to the next
_LEAST_RANGE = 1e-3  # of the values' magnitude
_PASSING_SHARE = 1 / 32  # of the colour range: the most that a difference within the tolerance may take
Range = tuple[float, float]


@dataclass(frozen=True)
class Points:
    """A scatter plot of dots, with a cross for each point that fails."""

    title: str
    x_label: str
    x: Array
    y: Array  # a value that is not finite is drawn at the top
    bad: Array  # true for each point that fails
    x_range: Range
    y_range: Range
    logarithmic: bool = False  # the y axis
    level: float | None = None  # the height of a dashed line
    spread: Array | None = None  # error bars, this far to each side of y; a line then joins the points
    diagonal: bool = False  # x is a reference value and not an index, so the line y = x is drawn
    y_label: str = ""
    kind: str = "points"  # tells the browser which class this is


@dataclass(frozen=True)
class Cells:
    """A heat map in which each cell covers a block of a matrix. Cells that fail are orange."""

    title: str
    values: Array  # a cell fails if its value is not finite
    rows: Array  # the first row of each cell, and then the end of the last cell
    columns: Array  # likewise
    range: Range  # of the colour scale
    errors: bool = False  # the values are excesses: the scale is logarithmic, and a cell above 1 fails
    x_label: str = "column"
    y_label: str = "row"
    kind: str = "cells"


@dataclass(frozen=True)
class Picture:
    """A window of an image, drawn with square texels. Texels that fail, or are not finite, are orange."""

    title: str
    png: str  # in base 64
    rows: tuple[int, int]  # the window's first, and its end
    columns: tuple[int, int]  # likewise
    block: tuple[int, int]  # the rows and columns of texels that each pixel stands for
    range: Range  # the values of black and white, or the ends of the scale of errors
    errors: bool = False
    marks: Array | None = None  # (row, column) of wrong texels, to be drawn large enough to see at any size
    kind: str = "picture"


Chart = Points | Cells | Picture


def finite_range(*arrays: Array, margin: float = 0) -> Range:
    """An axis range that holds all drawable values, widened at each end by the share `margin`."""
    values = np.concatenate([array.ravel() for array in arrays])
    values = values[np.abs(values) < DRAWABLE]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    padding = (high - low) * margin if low < high else abs(low) / 2 or 1
    return low - padding, high + padding


def cell_edges(length: int, step: int) -> Array:
    """The edges of cells of `step` elements along an axis. The last cell may be shorter."""
    return np.array([*range(0, length, step), length])


def padded(values: Array, rows: int, columns: int) -> Array:
    """The matrix padded with zeros to a multiple of `rows` and of `columns`."""
    return np.pad(values, [(0, -values.shape[0] % rows), (0, -values.shape[1] % columns)])


def worst_of_cells(
    excess: Array, most_rows: int, most_columns: int
) -> tuple[tuple[Array, Array], Array, Array]:
    """Divide a matrix into cells. Return each cell's worst (row, column), and the cells' edges."""
    rows, columns = excess.shape
    down, across = -(-rows // most_rows), -(-columns // most_columns)
    picked_rows, picked_columns = [], []
    for top in range(0, rows, down):
        band = excess[top : top + down]
        cells = padded(band.max(axis=0, keepdims=True), 1, across).reshape(-1, across)
        worst = cells.argmax(axis=1) + np.arange(0, columns, across)
        picked_columns.append(worst)
        picked_rows.append(top + band[:, worst].argmax(axis=0))
    picks = np.array(picked_rows), np.array(picked_columns)
    return picks, cell_edges(rows, down), cell_edges(columns, across)


def shared_range(actual: Array, expected: Array, passes: Array) -> tuple[float, float]:
    """One range for the output and the reference. It stays near the latter's, despite wild outputs.

    It is wide enough that rounding errors look alike, even where all the values are nearly equal.
    """
    low, high = finite_range(expected)
    widest_low, widest_high = finite_range(actual, expected)
    low, high = max(widest_low, low - 2 * (high - low)), min(widest_high, high + 2 * (high - low))
    passes = passes & (np.abs(actual) < DRAWABLE) & (np.abs(expected) < DRAWABLE)
    rounding = float(np.abs(actual[passes] - expected[passes]).max(initial=0))
    least = max(rounding / _PASSING_SHARE, _LEAST_RANGE * max(abs(low), abs(high)) * bool(rounding))
    padding = max(0.0, least - (high - low)) / 2
    return low - padding, high + padding


def cell_centres(edges: Array) -> Array:
    """The index in the middle of each cell."""
    return np.asarray((edges[:-1] + edges[1:] - 1) / 2)


def excess_points(title: str, x_label: str, x: Array, excess: Array, x_range: Range) -> Points:
    """The error chart along one axis, with a dashed line at the tolerance."""
    largest = excess[np.isfinite(excess)].max(initial=0)
    y_range = LEAST_EXCESS, next((top for top in _EXCESS_TOPS if top > largest), _EXCESS_TOPS[-1])
    y = excess.astype(np.float64).clip(*y_range)
    return Points(title, x_label, x, y, excess > 1, x_range, y_range, True, level=1, y_label=EXCESS)


def excess_cells(title: str, excess: Array, rows: Array, columns: Array) -> Cells:
    """The error chart over two axes. All failing cells look alike, so their excess is cut off at 2."""
    return Cells(title, excess.clip(LEAST_EXCESS, 2), rows, columns, (LEAST_EXCESS, 1), errors=True)
